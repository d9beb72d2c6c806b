//! The options that say how to sign in, which a database and a Kafka source share. No error repeats a secret.

use std::sync::Arc;

use datafusion_pipes_source::Secret;
use datafusion_pipes_table::{OAuthClient, Reveal, SignIn};
use url::Url;

use super::Options;
use crate::{Error, Result};

impl<'a> Options<'a> {
    /// A token, or a client's credentials and where to exchange them for one; anonymous with neither.
    pub(crate) fn bearer(
        &mut self,
        default_server: Option<Url>,
        default_scope: Option<&str>,
    ) -> Result<SignIn> {
        const SERVER: &str = "oauth2_server_uri";
        match (self.text("token"), self.text("client_id"), self.text("client_secret")) {
            (None, None, None) => Ok(SignIn::Anonymous),
            (Some(token), None, None) => Ok(SignIn::Token(secret("token", token)?)),
            (None, Some(id), Some(client_secret)) => Ok(SignIn::OAuth(Box::new(OAuthClient {
                server: match default_server.filter(|_| self.text(SERVER).is_none()) {
                    Some(server) => server,
                    None => address(SERVER, self.required(SERVER)?)?,
                },
                id: id.to_owned(),
                secret: secret("client_secret", client_secret)?,
                scope: self.text("scope").or(default_scope).map(str::to_owned),
            }))),
            _ => Err(Error::invalid_input("give either token, or both client_id and client_secret")),
        }
    }

    /// The signature of the process's AWS identity, for `service`.
    pub(crate) fn signature(&mut self, service: &str, default_region: Option<&str>) -> Result<SignIn> {
        let region = self.aws_name("signing_region")?.or(default_region).map(str::to_owned);
        Ok(SignIn::SigV4 { service: service.to_owned(), region })
    }

    /// The name of a service or a region, which goes into headers and host names.
    pub(crate) fn aws_name(&mut self, option: &'a str) -> Result<Option<&'a str>> {
        match self.text(option) {
            Some(name) if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') => {
                Err(Error::invalid_input(format!("{option} takes letters, digits and '-'")))
            }
            name => Ok(name),
        }
    }
}

fn secret(option: &str, reference: &str) -> Result<Reveal> {
    let secret = Secret::parse(reference).ok_or_else(|| Error::invalid_input(Secret::refusal(option)))?;
    Ok(Arc::new(move || secret.reveal().map_err(|error| error.to_string())))
}

pub(crate) fn address(option: &str, text: &str) -> Result<Url> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && !url.authority().contains('@')
            && url.query().or(url.fragment()).is_none()
    };
    Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
        Error::invalid_input(format!("{option} takes an http or https URL with no user, password or query"))
    })
}
