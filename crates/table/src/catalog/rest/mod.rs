//! An Iceberg REST catalog. iceberg's own client neither renews a token nor sends updates that it did not build.

mod client;
mod turn;
mod vended;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use iceberg::spec::{MAIN_BRANCH, TableMetadata};
use iceberg::{TableRequirement, TableUpdate};
use iceberg_catalog_rest::{
    CommitTableRequest, CreateTableRequest, ListNamespaceResponse, ListTablesResponse, StorageCredential,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout_at};

use self::client::{Client, Reply};
use self::turn::Turn;
use self::vended::Leases;
use super::managed::{Base, Loaded, Managed, Sent, identifier, levels, sorted};
use super::{Namespaces, RestOptions, Swap};
use crate::metadata::file::Metadata;
use crate::storage::Storage;
use crate::stored::to_json;
use crate::{Error, Result, TableName};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(crate) struct RestCatalog {
    client: Client,
    leases: Leases,
}

/// The reply to a load or a commit.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Described {
    metadata_location: Option<String>,
    metadata: Box<RawValue>,
    config: Option<HashMap<String, String>>,
    storage_credentials: Option<Vec<StorageCredential>>,
}

impl Described {
    fn loaded(&self, table: &TableName) -> Result<Loaded> {
        let metadata = Metadata::parse(&format!("table {table}"), self.metadata.get().as_bytes())?;
        Ok(Loaded { location: self.metadata_location.clone().unwrap_or_default(), metadata })
    }
}

impl RestCatalog {
    /// Sends nothing yet.
    pub(crate) fn new(options: RestOptions, storage: &Storage) -> Result<Arc<Self>> {
        let vends = options.vended_credentials;
        let client = Client::new(options, storage.timeout)?;
        Ok(Arc::new_cyclic(|catalog| Self {
            client,
            leases: Leases::new(Weak::clone(catalog), storage, vends),
        }))
    }

    /// The names on every page of a listing.
    async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        split: fn(T) -> (Vec<String>, Option<String>),
    ) -> Result<Vec<String>> {
        let (mut names, mut token) = (Vec::new(), None::<String>);
        loop {
            let query: Vec<_> = token.iter().map(|token| ("pageToken", token.as_str())).collect();
            let (page, next) = split(self.client.get(path, &query).await?.parse()?);
            names.extend(page);
            match next.filter(|next| !next.is_empty() && Some(next) != token.as_ref()) {
                Some(next) => token = Some(next),
                None => return Ok(sorted(names)),
            }
        }
    }

    async fn send(&self, method: Method, path: &str, body: Option<String>) -> Result<Sent<Reply>> {
        Self::outcome(self.client.change(method, path, body).await)
    }

    fn outcome(reply: Result<Reply>) -> Result<Sent<Reply>> {
        match reply.and_then(Reply::unless_outage) {
            Ok(reply) if reply.status().is_success() => Ok(Sent::Landed(reply)),
            Ok(reply) if reply.status() == StatusCode::CONFLICT || reply.is_absence() => {
                Ok(Sent::Setback(Swap::Refused))
            }
            Ok(reply) => Err(reply.failure()),
            Err(error) if error.is_retryable() => Ok(Sent::Setback(Swap::Unanswered(error))),
            Err(error) => Err(error),
        }
    }

    async fn commit(&self, base: &Base<'_>, request: String) -> Result<Sent<Reply>> {
        let path = table_path(base.name)?;
        let sending = self.client.change(Method::POST, &path, Some(request));
        self.client.wait_until_welcome().await?;
        if !turn::is_needed(base.location) {
            return Self::outcome(sending.await);
        }
        let Some(turn) = Turn::take(base).await?.filter(|turn| Instant::now() < turn.end) else {
            return Ok(Sent::Setback(Swap::Refused));
        };
        let late = |_| Error::retryable(self.client.location(), "no reply before this writer's turn ended");
        let reply = timeout_at(turn.end, sending).await.map_err(late).flatten();
        let is_over = reply.as_ref().map_or_else(|error| !error.is_retryable(), Reply::is_final);
        let sent = Self::outcome(reply);
        if is_over {
            turn.end(base, matches!(sent, Ok(Sent::Landed(_)))).await;
        }
        sent
    }
}

#[async_trait]
impl Namespaces for RestCatalog {
    async fn namespaces(&self) -> Result<Vec<String>> {
        self.list("namespaces", |page: ListNamespaceResponse| {
            (page.namespaces.iter().map(ToString::to_string).collect(), page.next_page_token)
        })
        .await
    }

    async fn has_namespace(&self, namespace: &str) -> Result<bool> {
        let reply = self.client.get(&namespace_path(namespace)?, &[]).await?;
        if reply.is_absence() { Ok(false) } else { reply.parse::<serde::de::IgnoredAny>().map(|_| true) }
    }

    async fn create_namespace(&self, namespace: &str) -> Result<bool> {
        let request = serde_json::json!({ "namespace": levels(namespace)?, "properties": {} });
        self.send(Method::POST, "namespaces", Some(request.to_string())).await?.into_swap().answer()
    }

    async fn drop_namespace(&self, namespace: &str) -> Result<bool> {
        self.send(Method::DELETE, &namespace_path(namespace)?, None).await?.into_swap().answer()
    }

    async fn tables(&self, namespace: &str) -> Result<Vec<String>> {
        self.list(&format!("{}/tables", namespace_path(namespace)?), |page: ListTablesResponse| {
            (page.identifiers.into_iter().map(|table| table.name).collect(), page.next_page_token)
        })
        .await
    }
}

#[async_trait]
impl Managed for RestCatalog {
    async fn load(&self, table: &TableName) -> Result<Option<Loaded>> {
        let reply = self.client.get(&table_path(table)?, &[]).await?;
        if reply.is_absence() {
            return Ok(None);
        }
        let described: Described = reply.parse()?;
        let (loaded, mut settings) =
            (described.loaded(table)?, self.client.configuration().await?.settings.clone());
        settings.extend(described.config.into_iter().flatten());
        let offers = described.storage_credentials.unwrap_or_default();
        self.leases.renew(table, &loaded.metadata, &settings, offers)?;
        Ok(Some(loaded))
    }

    async fn create(&self, table: &TableName, metadata: &TableMetadata) -> Result<Swap> {
        let spec = metadata.default_partition_spec();
        let mut properties = metadata.properties().clone();
        properties.insert("format-version".to_owned(), (metadata.format_version() as u8).to_string());
        let request = CreateTableRequest {
            name: table.name.clone(),
            location: None,
            schema: metadata.current_schema().as_ref().clone(),
            partition_spec: (!spec.fields().is_empty()).then(|| spec.as_ref().clone().into_unbound()),
            write_order: None,
            stage_create: Some(false),
            properties,
        };
        let path = format!("{}/tables", namespace_path(&table.namespace)?);
        Ok(self.send(Method::POST, &path, Some(to_json(&request)?)).await?.into_swap())
    }

    async fn remove(&self, table: &TableName) -> Result<Swap> {
        Ok(self.send(Method::DELETE, &table_path(table)?, None).await?.into_swap())
    }

    async fn update(
        &self,
        base: &Base<'_>,
        updates: Vec<TableUpdate>,
        files: &[(String, Bytes)],
    ) -> Result<Sent<Loaded>> {
        base.storage.write_all(files).await?;
        let identifier = Some(identifier(base.name)?);
        let updates = updates.into_iter().flat_map(one_snapshot_each).collect();
        let request = CommitTableRequest { identifier, requirements: unchanged(base.metadata), updates };
        match self.commit(base, to_json(&request)?).await {
            Ok(sent) => Ok(sent.read(|reply| reply.parse::<Described>()?.loaded(base.name))),
            // A commit to another branch takes our sequence number, which some catalogs call a bad request.
            Err(Error::Invalid(_))
                if self.load(base.name).await?.is_none_or(|now| now.location != base.location) =>
            {
                Ok(Sent::Setback(Swap::Refused))
            }
            Err(error) => Err(error),
        }
    }
}

/// Catalogs on Iceberg's Java library up to 1.8 fail on a removal of several snapshots.
fn one_snapshot_each(update: TableUpdate) -> Vec<TableUpdate> {
    match update {
        TableUpdate::RemoveSnapshots { snapshot_ids } => snapshot_ids
            .into_iter()
            .map(|id| TableUpdate::RemoveSnapshots { snapshot_ids: vec![id] })
            .collect(),
        other => vec![other],
    }
}

fn unchanged(base: &TableMetadata) -> Vec<TableRequirement> {
    vec![
        TableRequirement::UuidMatch { uuid: base.uuid() },
        TableRequirement::RefSnapshotIdMatch {
            r#ref: MAIN_BRANCH.to_owned(),
            snapshot_id: base.current_snapshot_id(),
        },
        TableRequirement::CurrentSchemaIdMatch { current_schema_id: base.current_schema_id() },
        TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id: base.last_column_id() },
        TableRequirement::DefaultSpecIdMatch { default_spec_id: base.default_partition_spec_id() },
    ]
}

fn namespace_path(namespace: &str) -> Result<String> {
    Ok(format!("namespaces/{}", utf8_percent_encode(&levels(namespace)?.to_url_string(), ESCAPED)))
}

fn table_path(table: &TableName) -> Result<String> {
    // However they are escaped, these would lead the request to another path.
    if matches!(table.name.as_str(), "" | "." | "..") {
        return Err(Error::Invalid(format!("a table in a REST catalog cannot be called '{}'", table.name)));
    }
    Ok(format!("{}/tables/{}", namespace_path(&table.namespace)?, utf8_percent_encode(&table.name, ESCAPED)))
}
