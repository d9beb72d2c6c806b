//! A random value that all the processes of a warehouse share.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures::future::BoxFuture;
use serde_json::{Value, json};

use crate::{Error, ErrorKind, Pipes, Result};

const DOCUMENT: &str = "secret";
const VERSION: u64 = 1;

impl Pipes {
    /// The warehouse's own secret, with which servers sign what must outlive them. If it has none yet,
    /// `random` becomes that.
    ///
    /// Whoever can read the warehouse can read it, so never pass a user's secret.
    pub fn shared_secret(&self, random: [u8; 32]) -> BoxFuture<'_, Result<[u8; 32]>> {
        Box::pin(async move {
            let document = self.engine.warehouse.document(DOCUMENT);
            loop {
                if let Some((_, stored)) = document.read().await? {
                    return decode(&stored);
                }
                let content = json!({ "version": VERSION, "secret": STANDARD.encode(random) });
                // Whoever wins, the next read tells.
                _ = document.write(None, content.to_string().into()).await?;
            }
        })
    }
}

fn decode(stored: &[u8]) -> Result<[u8; 32]> {
    let stored: Value = serde_json::from_slice(stored).unwrap_or_default();
    let problem = match stored["version"].as_u64() {
        Some(version) if version != VERSION => {
            format!("has version {version}, and this release knows {VERSION}; use the release that wrote it")
        }
        _ => match stored["secret"].as_str().and_then(|text| STANDARD.decode(text).ok()?.try_into().ok()) {
            Some(secret) => return Ok(secret),
            None => format!("is damaged; delete the folder documents/{DOCUMENT}, and a new one is made"),
        },
    };
    Err(Error::new(ErrorKind::Other, format!("the warehouse's secret {problem}")))
}
