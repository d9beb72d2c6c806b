//! A password, a key or a token, known only by where to find it.

use std::fmt;

use crate::{Error, Result};

/// `env:NAME` or `file:PATH`. It is safe to store and to print.
#[derive(Clone, Debug)]
pub enum Secret {
    /// The name of an environment variable.
    Variable(String),
    /// The path of a file.
    File(String),
}

impl Secret {
    /// The reference that `text` is, if it is one.
    pub fn parse(text: &str) -> Option<Self> {
        let is_variable = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match text.split_once(':').filter(|(_, name)| !name.is_empty())? {
            ("env", name) if is_variable(name) => Some(Self::Variable(name.to_owned())),
            ("file", path) => Some(Self::File(path.to_owned())),
            _ => None,
        }
    }

    /// Why `option` cannot be given as it is.
    pub fn refusal(option: &str) -> String {
        format!(
            "{option} is a secret, and secrets are never stored; say where to find it, as 'env:VARIABLE' or 'file:/path'"
        )
    }

    /// Reads the secret as it is now, without the line ending of a file.
    pub fn reveal(&self) -> Result<String> {
        let read = match self {
            // The error for a value that is not Unicode would quote it.
            Self::Variable(name) => {
                std::env::var(name).map_err(|_| "this process has no such variable".to_owned())
            }
            Self::File(path) => std::fs::read_to_string(path)
                .map(|text| text.trim_end_matches(['\r', '\n']).to_owned())
                .map_err(|error| error.to_string()),
        };
        read.and_then(|secret| if secret.is_empty() { Err("it is empty".to_owned()) } else { Ok(secret) })
            .map_err(|why| Error::Options(format!("cannot read the secret {self}: {why}")))
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable(name) => write!(f, "env:{name}"),
            Self::File(path) => write!(f, "file:{path}"),
        }
    }
}
