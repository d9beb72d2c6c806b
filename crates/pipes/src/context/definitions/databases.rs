//! The REST catalogs that a warehouse reaches. Their options are stored as written, so a secret must be a reference.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion_pipes_source::Secret;
use datafusion_pipes_table::{RestOptions, Reveal, SignIn};
use serde::{Deserialize, Serialize};
use url::Url;
use uuid::Uuid;

use crate::context::Options;
use crate::{Error, Result};

const DEFAULT_SCOPE: &str = "catalog";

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
        let rest = RestOptions {
            uri: address("uri", options.required("uri")?)?,
            warehouse: options.text("warehouse").map(str::to_owned),
            prefix,
            sign_in: sign_in(&mut options)?,
            vended_credentials: vends.unwrap_or(true),
        };
        options.finish("this database")?;
        Ok(rest)
    }
}

fn sign_in(options: &mut Options) -> Result<SignIn> {
    match (options.text("token"), options.text("client_id"), options.text("client_secret")) {
        (None, None, None) => Ok(SignIn::Anonymous),
        (Some(token), None, None) => Ok(SignIn::Token(secret("token", token)?)),
        (None, Some(client_id), Some(client_secret)) => Ok(SignIn::OAuth {
            server: options
                .text("oauth2_server_uri")
                .map(|uri| address("oauth2_server_uri", uri))
                .transpose()?,
            client_id: client_id.to_owned(),
            client_secret: secret("client_secret", client_secret)?,
            scope: options.text("scope").unwrap_or(DEFAULT_SCOPE).to_owned(),
        }),
        _ => Err(Error::invalid_input("give either token, or both client_id and client_secret")),
    }
}

fn secret(option: &str, reference: &str) -> Result<Reveal> {
    let secret = Secret::parse(reference).ok_or_else(|| Error::invalid_input(Secret::refusal(option)))?;
    Ok(Arc::new(move || Ok(secret.reveal()?)))
}

fn address(option: &str, text: &str) -> Result<Url> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && !url.authority().contains('@')
            && url.query().or(url.fragment()).is_none()
    };
    Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
        Error::invalid_input(format!("{option} takes an http or https URL with no user, password or query"))
    })
}
