//! A catalog that the embedding application brings, as an [`iceberg::Catalog`].
//!
//! That trait takes only commits that iceberg's own `Transaction` has built, so a change of ours is restated as a fast
//! append with properties and expiries. A `Transaction` would follow the table wherever it has moved, and so is shown
//! only the version that our change was checked against.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use iceberg::spec::{DataFile, Manifest, Operation, Snapshot, TableMetadata};
use iceberg::table::Table as IcebergTable;
use iceberg::transaction::{ApplyTransactionAction, Transaction, UpdatePropertiesAction};
use iceberg::{
    Catalog, ErrorKind, Namespace, NamespaceIdent, TableCommit, TableCreation, TableIdent, TableUpdate,
};

use super::managed::{Base, Loaded, Managed, Sent, identifier, levels, sorted};
use super::{Namespaces, Swap};
use crate::metadata::summary;
use crate::storage::timeout::Timeout;
use crate::{Error, Result, TableName};

const ONLY_APPENDS: &str = "is in a catalog that the application supplies, through which rows can only be added; \
                            make this change with another engine, or reach the catalog through its REST endpoint";

pub(crate) struct HostsCatalog {
    /// What messages call it.
    title: String,
    catalog: Arc<dyn Catalog>,
    timeout: Timeout,
}

impl HostsCatalog {
    pub(crate) fn new(database: &str, catalog: Arc<dyn Catalog>, timeout: Timeout) -> Self {
        Self { title: format!("the catalog of database {database}"), catalog, timeout }
    }

    /// `None` if what it asks about does not exist.
    async fn read<T, F>(&self, request: impl Fn() -> F) -> Result<Option<T>>
    where
        F: Future<Output = iceberg::Result<T>>,
    {
        let attempt = || async {
            match request().await {
                Err(error) if is_absence(&error) => Ok(None),
                reply => reply.map(Some).map_err(|error| self.failure(error)),
            }
        };
        self.timeout.repeated(&self.title, attempt).await
    }

    async fn send<T>(&self, request: impl Future<Output = iceberg::Result<T>>) -> Result<Sent<T>> {
        use ErrorKind::{CatalogCommitConflicts, NamespaceAlreadyExists, TableAlreadyExists};
        match self.timeout.once(&self.title, async { Ok(request.await) }).await {
            Ok(Ok(reply)) => Ok(Sent::Landed(reply)),
            Ok(Err(error)) => match error.kind() {
                CatalogCommitConflicts | NamespaceAlreadyExists | TableAlreadyExists => {
                    Ok(Sent::Setback(Swap::Refused))
                }
                _ if is_absence(&error) => Ok(Sent::Setback(Swap::Refused)),
                ErrorKind::Unexpected => Ok(Sent::Setback(Swap::Unanswered(self.failure(error)))),
                _ => Err(self.failure(error)),
            },
            Err(timed_out) => Ok(Sent::Setback(Swap::Unanswered(timed_out))),
        }
    }

    fn failure(&self, error: iceberg::Error) -> Error {
        match error.kind() {
            ErrorKind::Unexpected => Error::retryable(&self.title, error),
            _ => Error::storage(&self.title, error),
        }
    }

    async fn table(&self, name: &TableName) -> Result<Option<IcebergTable>> {
        let name = identifier(name)?;
        match self.read(|| self.catalog.load_table(&name)).await {
            // Not every catalog gives a missing table its own kind of error.
            Err(_) if matches!(self.read(|| self.catalog.table_exists(&name)).await, Ok(Some(false))) => {
                Ok(None)
            }
            other => other,
        }
    }
}

#[async_trait]
impl Namespaces for HostsCatalog {
    async fn namespaces(&self) -> Result<Vec<String>> {
        let all = self.read(|| self.catalog.list_namespaces(None)).await?;
        Ok(sorted(all.iter().flatten().map(ToString::to_string)))
    }

    async fn has_namespace(&self, namespace: &str) -> Result<bool> {
        let namespace = levels(namespace)?;
        Ok(self.read(|| self.catalog.namespace_exists(&namespace)).await? == Some(true))
    }

    async fn create_namespace(&self, namespace: &str) -> Result<bool> {
        if self.has_namespace(namespace).await? {
            return Ok(false);
        }
        self.send(self.catalog.create_namespace(&levels(namespace)?, HashMap::new()))
            .await?
            .into_swap()
            .answer()
    }

    async fn drop_namespace(&self, namespace: &str) -> Result<bool> {
        // Some catalogs would drop the tables with it.
        if !self.tables(namespace).await?.is_empty() {
            return Ok(false);
        }
        self.send(self.catalog.drop_namespace(&levels(namespace)?)).await?.into_swap().answer()
    }

    async fn tables(&self, namespace: &str) -> Result<Vec<String>> {
        let namespace = levels(namespace)?;
        let all = self.read(|| self.catalog.list_tables(&namespace)).await?;
        Ok(sorted(all.into_iter().flatten().map(|table| table.name)))
    }
}

#[async_trait]
impl Managed for HostsCatalog {
    async fn load(&self, table: &TableName) -> Result<Option<Loaded>> {
        Ok(self.table(table).await?.as_ref().map(loaded))
    }

    async fn create(&self, table: &TableName, metadata: &TableMetadata) -> Result<Swap> {
        let creation = TableCreation::builder()
            .name(table.name.clone())
            .schema(metadata.current_schema().as_ref().clone())
            .partition_spec(metadata.default_partition_spec().as_ref().clone().into_unbound())
            .properties(metadata.properties().clone())
            .build();
        Ok(self.send(self.catalog.create_table(&levels(&table.namespace)?, creation)).await?.into_swap())
    }

    async fn remove(&self, table: &TableName) -> Result<Swap> {
        Ok(self.send(self.catalog.drop_table(&identifier(table)?)).await?.into_swap())
    }

    async fn update(
        &self,
        base: &Base<'_>,
        updates: Vec<TableUpdate>,
        files: &[(String, Bytes)],
    ) -> Result<Sent<Loaded>> {
        let state = |metadata: &TableMetadata| {
            (metadata.uuid(), metadata.current_snapshot_id(), metadata.last_sequence_number())
        };
        let table = self.table(base.name).await?;
        let Some(table) = table.filter(|table| state(table.metadata()) == state(base.metadata)) else {
            return Ok(Sent::Setback(Swap::Refused));
        };
        let transaction = restate(base, &table, updates, files)?;
        // The append writes manifests of its own.
        let files: Vec<_> = files
            .iter()
            .filter(|(location, _)| location.starts_with(&base.segment_folder))
            .cloned()
            .collect();
        base.storage.write_all(&files).await?;

        let pinned = Pinned { catalog: self.catalog.as_ref(), table, has_sent: AtomicBool::new(false) };
        match self.send(Box::pin(transaction.commit(&pinned))).await? {
            Sent::Setback(Swap::Unanswered(error)) if !pinned.has_sent.load(Ordering::Acquire) => Err(error),
            sent => Ok(sent.read(|table| Ok(loaded(&table)))),
        }
    }

    fn only_appends(&self) -> bool {
        true
    }
}

fn restate(
    base: &Base<'_>,
    table: &IcebergTable,
    updates: Vec<TableUpdate>,
    files: &[(String, Bytes)],
) -> Result<Transaction> {
    let mut transaction = Transaction::new(table);
    for update in updates {
        transaction = match update {
            TableUpdate::AddSnapshot { snapshot } if snapshot.summary().operation == Operation::Append => {
                transaction
                    .fast_append()
                    .with_check_duplicate(false)
                    .add_data_files(inserted_files(&snapshot, files)?)
                    .set_snapshot_properties(summary::restated(&snapshot))
                    .apply(transaction)?
            }
            // Only these: iceberg would also expire by age, and knows of no stream or view.
            TableUpdate::RemoveSnapshots { snapshot_ids } => transaction
                .expire_snapshots()
                .expire_snapshot_ids(snapshot_ids)
                .expire_older_than_ms(i64::MIN)
                .apply(transaction)?,
            // The append and the expiry make these themselves.
            TableUpdate::SetSnapshotRef { .. }
            | TableUpdate::RemoveStatistics { .. }
            | TableUpdate::RemovePartitionStatistics { .. } => transaction,
            TableUpdate::SetProperties { updates } => updates
                .into_iter()
                .fold(transaction.update_table_properties(), |action, (key, value)| action.set(key, value))
                .apply(transaction)?,
            TableUpdate::RemoveProperties { removals } => removals
                .into_iter()
                .fold(transaction.update_table_properties(), UpdatePropertiesAction::remove)
                .apply(transaction)?,
            _ => return Err(Error::Unsupported(base.name.clone(), ONLY_APPENDS.to_owned())),
        };
    }
    Ok(transaction)
}

fn inserted_files(snapshot: &Snapshot, files: &[(String, Bytes)]) -> Result<Vec<DataFile>> {
    let (manifests, mut inserted) = (summary::inserted_manifests(snapshot), Vec::new());
    for (_, manifest) in files.iter().filter(|(location, _)| manifests.values().any(|it| it == location)) {
        inserted
            .extend(Manifest::parse_avro(manifest)?.entries().iter().map(|entry| entry.data_file.clone()));
    }
    Ok(inserted)
}

fn loaded(table: &IcebergTable) -> Loaded {
    Loaded {
        location: table.metadata_location().unwrap_or_default().to_owned(),
        metadata: table.metadata().clone().into(),
    }
}

fn is_absence(error: &iceberg::Error) -> bool {
    matches!(error.kind(), ErrorKind::TableNotFound | ErrorKind::NamespaceNotFound)
}

/// The catalog as one `Transaction` sees it: the table never moves, and a conflict is final.
#[derive(Debug)]
struct Pinned<'a> {
    catalog: &'a dyn Catalog,
    table: IcebergTable,
    has_sent: AtomicBool,
}

#[async_trait]
impl Catalog for Pinned<'_> {
    async fn load_table(&self, _: &TableIdent) -> iceberg::Result<IcebergTable> {
        Ok(self.table.clone())
    }

    async fn update_table(&self, commit: TableCommit) -> iceberg::Result<IcebergTable> {
        self.has_sent.store(true, Ordering::Release);
        self.catalog.update_table(commit).await.map_err(|error| error.with_retryable(false))
    }

    async fn list_namespaces(&self, parent: Option<&NamespaceIdent>) -> iceberg::Result<Vec<NamespaceIdent>> {
        self.catalog.list_namespaces(parent).await
    }

    async fn create_namespace(
        &self,
        namespace: &NamespaceIdent,
        properties: HashMap<String, String>,
    ) -> iceberg::Result<Namespace> {
        self.catalog.create_namespace(namespace, properties).await
    }

    async fn get_namespace(&self, namespace: &NamespaceIdent) -> iceberg::Result<Namespace> {
        self.catalog.get_namespace(namespace).await
    }

    async fn namespace_exists(&self, namespace: &NamespaceIdent) -> iceberg::Result<bool> {
        self.catalog.namespace_exists(namespace).await
    }

    async fn update_namespace(
        &self,
        namespace: &NamespaceIdent,
        properties: HashMap<String, String>,
    ) -> iceberg::Result<()> {
        self.catalog.update_namespace(namespace, properties).await
    }

    async fn drop_namespace(&self, namespace: &NamespaceIdent) -> iceberg::Result<()> {
        self.catalog.drop_namespace(namespace).await
    }

    async fn list_tables(&self, namespace: &NamespaceIdent) -> iceberg::Result<Vec<TableIdent>> {
        self.catalog.list_tables(namespace).await
    }

    async fn create_table(
        &self,
        namespace: &NamespaceIdent,
        creation: TableCreation,
    ) -> iceberg::Result<IcebergTable> {
        self.catalog.create_table(namespace, creation).await
    }

    async fn drop_table(&self, table: &TableIdent) -> iceberg::Result<()> {
        self.catalog.drop_table(table).await
    }

    async fn purge_table(&self, table: &TableIdent) -> iceberg::Result<()> {
        self.catalog.purge_table(table).await
    }

    async fn table_exists(&self, table: &TableIdent) -> iceberg::Result<bool> {
        self.catalog.table_exists(table).await
    }

    async fn rename_table(&self, from: &TableIdent, to: &TableIdent) -> iceberg::Result<()> {
        self.catalog.rename_table(from, to).await
    }

    async fn register_table(&self, table: &TableIdent, location: String) -> iceberg::Result<IcebergTable> {
        self.catalog.register_table(table, location).await
    }
}
