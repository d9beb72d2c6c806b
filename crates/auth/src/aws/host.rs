//! The files, requests, programs and hashes that reqsign asks of its host. Its own adapters would bring second copies of
//! crates that we have.

use std::process::Command;
use std::time::Duration;

use bytes::Bytes;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, OsEnv, Result, Sleep};
use ring::{digest, hmac};

/// Off AWS, nothing answers at the address of a machine's role.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct Host;

impl Host {
    pub(super) fn context() -> Context {
        let context = Context::new().with_env(OsEnv).with_file_read(Self).with_http_send(Self);
        context.with_command_execute(Self).with_sleep(Self).with_crypto(Self)
    }
}

fn failed(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::unexpected(error.to_string()).with_source(error)
}

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        std::fs::read(path).map_err(failed)
    }
}

impl HttpSend for Host {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let exchange = async {
            let client = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT);
            let client = client.redirect(reqwest::redirect::Policy::none()).build()?;
            let response = client.execute(request.try_into()?).await?;
            let mut reply = http::Response::new(Bytes::new());
            (*reply.status_mut(), *reply.headers_mut()) = (response.status(), response.headers().clone());
            *reply.body_mut() = response.bytes().await?;
            Ok(reply)
        };
        // The URL may hold a web identity's token.
        exchange.await.map_err(|error: reqwest::Error| failed(error.without_url()).set_retryable(true))
    }
}

impl CommandExecute for Host {
    async fn command_execute(&self, program: &str, arguments: &[&str]) -> Result<CommandOutput> {
        let mut command = Command::new(program);
        command.args(arguments);
        let output =
            tokio::task::spawn_blocking(move || command.output()).await.map_err(failed)?.map_err(failed)?;
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: output.stderr,
        })
    }
}

impl Sleep for Host {
    async fn sleep(&self, duration: Duration) -> Result<()> {
        tokio::time::sleep(duration).await;
        Ok(())
    }
}

impl CryptoProvider for Host {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input).as_ref().try_into().map_err(failed)
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        digest::digest(&digest::SHA256, input).as_ref().try_into().map_err(failed)
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key);
        hmac::sign(&key, input).as_ref().try_into().map_err(failed)
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input).as_ref().try_into().map_err(failed)
    }
}
