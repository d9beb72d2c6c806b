//! The catalogs as our statements see them: the host's, the warehouse's other databases, and a `lake` whose current
//! schema falls back to the host's default schema for the names that it lacks.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, CatalogProviderList, SchemaProvider, TableProvider};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion_pipes_exec::table::Lake;

#[derive(Debug)]
pub(super) struct Catalogs {
    host: Arc<dyn CatalogProviderList>,
    lake: Arc<LakeWithFallback>,
}

impl Catalogs {
    pub(super) fn new(host: &SessionState, lake: Lake, current_schema: &str) -> Self {
        let defaults = &host.config_options().catalog;
        let fallback =
            host.catalog_list().catalog(&defaults.default_catalog).filter(|catalog| !catalog.is::<Lake>());
        Self {
            host: Arc::clone(host.catalog_list()),
            lake: Arc::new(LakeWithFallback {
                lake,
                current_schema: current_schema.to_owned(),
                fallback: fallback.and_then(|catalog| catalog.schema(&defaults.default_schema)),
            }),
        }
    }
}

impl CatalogProviderList for Catalogs {
    fn register_catalog(
        &self,
        name: String,
        catalog: Arc<dyn CatalogProvider>,
    ) -> Option<Arc<dyn CatalogProvider>> {
        self.host.register_catalog(name, catalog)
    }

    fn catalog_names(&self) -> Vec<String> {
        self.host.catalog_names()
    }

    fn catalog(&self, name: &str) -> Option<Arc<dyn CatalogProvider>> {
        let lake = &self.lake.lake;
        match name {
            _ if name == lake.name() => Some(Arc::clone(&self.lake) as _),
            _ if lake.warehouse().databases().iter().any(|database| database == name) => {
                Some(Arc::new(lake.in_database(Some(name))))
            }
            _ => self.host.catalog(name),
        }
    }
}

#[derive(Debug)]
struct LakeWithFallback {
    lake: Lake,
    current_schema: String,
    fallback: Option<Arc<dyn SchemaProvider>>,
}

impl CatalogProvider for LakeWithFallback {
    fn schema_names(&self) -> Vec<String> {
        self.lake.schema_names()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        let own = self.lake.schema(name)?;
        Some(match &self.fallback {
            Some(fallback) if name == self.current_schema => {
                Arc::new(SchemaWithFallback { own, fallback: Arc::clone(fallback) })
            }
            _ => own,
        })
    }
}

#[derive(Debug)]
struct SchemaWithFallback {
    own: Arc<dyn SchemaProvider>,
    fallback: Arc<dyn SchemaProvider>,
}

#[async_trait]
impl SchemaProvider for SchemaWithFallback {
    fn table_names(&self) -> Vec<String> {
        self.own.table_names()
    }

    fn table_exist(&self, name: &str) -> bool {
        self.own.table_exist(name) || self.fallback.table_exist(name)
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        match self.own.table(name).await? {
            Some(table) => Ok(Some(table)),
            None => self.fallback.table(name).await,
        }
    }
}
