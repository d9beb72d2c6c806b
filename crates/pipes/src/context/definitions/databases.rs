//! The REST catalogs that a warehouse reaches. Their options are stored as written, so a secret must be a reference.

use std::collections::BTreeMap;

use datafusion_pipes_table::{RestOptions, SignIn};
use serde::{Deserialize, Serialize};
use url::Url;
use uuid::Uuid;

use crate::context::Options;
use crate::context::sign_in::address;
use crate::{Error, Result};

const DEFAULT_SCOPE: &str = "catalog";
/// As in Iceberg's other clients: that of a catalog behind API Gateway.
const DEFAULT_SERVICE: &str = "execute-api";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DatabaseDefinition {
    /// New after each `OR REPLACE`.
    pub(crate) id: Uuid,
    pub(crate) options: BTreeMap<String, String>,
    pub(crate) created_on_ms: i64,
}

impl DatabaseDefinition {
    /// No error repeats a value that may be a secret.
    pub(crate) fn rest_options(&self) -> Result<RestOptions> {
        let mut options = Options::new(&self.options);
        options.required_choice("catalog", &[("rest", ())])?;
        let prefix = options.text("prefix").map(str::to_owned);
        if prefix.as_ref().is_some_and(|prefix| prefix.contains(['?', '#'])) {
            return Err(Error::invalid_input(
                "prefix is part of a URL's path, so percent-encode its ? and #",
            ));
        }
        let vends = options.choice("vended_credentials", &[("true", true), ("false", false)])?;
        let uri = address("uri", options.required("uri")?)?;
        let rest = RestOptions {
            warehouse: options.text("warehouse").map(str::to_owned),
            prefix,
            sign_in: sign_in(&mut options, &uri)?,
            uri,
            vended_credentials: vends.unwrap_or(true),
        };
        options.finish("this database")?;
        Ok(rest)
    }
}

fn sign_in(options: &mut Options, uri: &Url) -> Result<SignIn> {
    let own_server = address("uri", &format!("{}/v1/oauth/tokens", uri.as_str().trim_end_matches('/')))?;
    let bearer = options.bearer(Some(own_server), Some(DEFAULT_SCOPE))?;
    if options.choice("sigv4", &[("true", true), ("false", false)])? != Some(true) {
        return Ok(bearer);
    }
    if !matches!(bearer, SignIn::Anonymous) {
        return Err(Error::invalid_input("sigv4 takes the place of token, client_id and client_secret"));
    }
    let service = options.aws_name("signing_name")?.or_else(|| service_of(uri));
    options.signature(service.unwrap_or(DEFAULT_SERVICE), region_of(uri))
}

/// AWS's own endpoints are called `<service>.<region>.amazonaws.com`.
fn service_of(uri: &Url) -> Option<&str> {
    uri.host_str()?.split('.').next().filter(|name| matches!(*name, "glue" | "s3tables"))
}

fn region_of(uri: &Url) -> Option<&str> {
    service_of(uri)
        .and_then(|_| uri.host_str()?.split_once(".amazonaws.")?.0.split_once('.'))
        .map(|(_, region)| region)
}
