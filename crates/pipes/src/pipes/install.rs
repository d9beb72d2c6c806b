//! Opens a warehouse, and installs it on the host's session.

use std::sync::Arc;

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use datafusion::prelude::SessionContext;
use datafusion_pipes_exec::table::{ErrorTablePlanner, Lake};
use datafusion_pipes_streaming::query::register_all;
use datafusion_pipes_table::{CacheMemory, Stores, Warehouse, WarehouseOptions};
use parking_lot::RwLock;

use super::PipesBuilder;
use crate::context::definitions::DefinitionStore;
use crate::context::{Context, HostStores, is_left_over};
use crate::followers::DefinedRelations;
use crate::followers::views::Views;
use crate::{Error, Result};

/// The cache of table metadata takes at most the limit of the host's memory pool divided by this.
const POOL_PER_CACHE: usize = 8;

pub(super) async fn install(host: &SessionContext, options: &PipesBuilder) -> Result<(Context, Arc<Views>)> {
    let PipesBuilder {
        warehouse: location,
        memory,
        catalog_name,
        commit_interval,
        opening,
        databases,
        connectors,
    } = options;
    check_names_are_free(host, catalog_name, databases.keys())?;
    let stores: Arc<dyn Stores> = Arc::new(HostStores::new(host.runtime_env(), memory.clone()));
    let opening = with_cache_in(&host.runtime_env().memory_pool, opening.clone());
    let warehouse = Warehouse::open_with(location, Arc::clone(&stores), &opening).await?;
    for (name, catalog) in databases {
        warehouse.attach(name, Arc::clone(catalog));
    }
    let definition_store = Arc::new(DefinitionStore::new(&warehouse, catalog_name));
    let views = Arc::new(Views::new(&warehouse, Arc::clone(&definition_store), host, *commit_interval));
    let context = Context {
        lake: Lake::new(warehouse.clone(), catalog_name, Arc::new(DefinedRelations(Arc::clone(&views)))),
        definition_store,
        warehouse,
        given_databases: databases.keys().cloned().collect(),
        connectors: Arc::new(connectors.clone()),
        commit_interval: *commit_interval,
        stores,
        host: host.clone(),
        session: RwLock::default(),
    };
    context.lake.refresh().await?;

    // The host is touched last, so that a failure leaves it as it was. Another install may have won meanwhile.
    check_names_are_free(host, catalog_name, databases.keys())?;
    register_all(host)?;
    let is_running =
        |name: &String| host.catalog(name).is_some_and(|it| it.is::<Lake>() && !is_left_over(it.as_ref()));
    let is_first = !host.catalog_names().iter().any(is_running);
    host.register_catalog(catalog_name, Arc::new(context.lake.clone()));
    if host.table_function(ErrorTablePlanner::NAME).is_err() {
        host.register_relation_planner(Arc::new(ErrorTablePlanner { lake: context.lake.clone(), is_first }))?;
    }
    context.find_databases().await;
    Ok((context, views))
}

fn with_cache_in(pool: &Arc<dyn MemoryPool>, mut options: WarehouseOptions) -> WarehouseOptions {
    if let MemoryLimit::Finite(limit) = pool.memory_limit() {
        options.cache_bytes = options.cache_bytes.min(limit / POOL_PER_CACHE);
    }
    options.cache_memory =
        Some(Arc::new(CacheReservation(MemoryConsumer::new("MetadataCache").register(pool))));
    options
}

struct CacheReservation(MemoryReservation);

impl CacheMemory for CacheReservation {
    fn try_resize(&self, bytes: usize) -> bool {
        self.0.try_resize(bytes).is_ok()
    }
}

fn check_names_are_free<'a>(
    host: &SessionContext,
    catalog: &str,
    mut databases: impl Iterator<Item = &'a String>,
) -> Result<()> {
    let holder = |name: &str| host.catalog(name).filter(|holder| !is_left_over(holder.as_ref()));
    let refusal = match holder(catalog) {
        None => match databases.find(|name| *name == catalog || holder(name).is_some()) {
            None => return Ok(()),
            Some(name) => {
                format!("the name {name} is taken by a catalog of this session; give the database another")
            }
        },
        Some(holder) if holder.is::<Lake>() => format!(
            "pipes are already installed on this session as {catalog}; clone that Pipes, shut it down, or give this one \
             another catalog_name"
        ),
        Some(_) => format!(
            "this session already has a catalog called {catalog}; give the warehouse another catalog_name"
        ),
    };
    Err(Error::invalid_input(refusal))
}
