//! The tokens and keys that a server hands out.
//!
//! Clients keep these through a restart, and never ask again after a 401. So they all follow from the warehouse's
//! secret, and any server of that warehouse takes them.
//!
//! Readers of the warehouse can see that secret. It is therefore not enough to make a token: each one also holds
//! a [`Proof`] of a user's credential, which stops being one when that credential is removed.

use std::time::Duration;

use datafusion_pipes::Pipes;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use ring::hmac;
use ring::rand::{SystemRandom, generate};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{expired, not_accepted, now};
use crate::Error;
use crate::names::PipeName;
use crate::refusal::{Refusal, Result};

pub(crate) const TOKEN_LIFETIME: Duration = Duration::from_hours(1);

// The audiences, each with the version of its claims.
const SCOPED: &str = "ingest.1";
const STAGE: &str = "stage.1";

/// Encrypts a pipe's staged files.
pub(crate) type PipeKey = [u8; 32];

pub(crate) struct Signer {
    encoding: EncodingKey,
    decoding: DecodingKey,
    pipe_keys: hmac::Key,
}

/// Shows that the holder of a token once had a credential.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Proof {
    /// The server asked for none.
    None,
    /// The mark of a bearer token.
    Token(String),
    /// A JWT of a user's key pair, which may have expired since.
    Jwt(String),
}

/// Leave to upload files for one pipe, into one folder of the stage.
#[derive(Serialize, Deserialize)]
pub(crate) struct StageGrant {
    pub(crate) pipe: String,
    pub(crate) folder: String,
    pub(crate) proof: Proof,
}

#[derive(Serialize, Deserialize)]
struct Claims<T> {
    aud: String,
    iat: u64,
    exp: u64,
    grant: T,
}

impl Signer {
    pub(crate) async fn of(pipes: &Pipes) -> Result<Self, Error> {
        let random = generate(&SystemRandom::new())
            .map_err(|_| Error::new("the system gives no random numbers to make a secret from"))?;
        let secret = pipes.shared_secret(random.expose()).await.map_err(Error::new)?;
        let secret = hmac::Key::new(hmac::HMAC_SHA256, &secret);
        let (tokens, pipe_keys) = (hmac::sign(&secret, b"tokens"), hmac::sign(&secret, b"pipe keys"));
        Ok(Self {
            encoding: EncodingKey::from_secret(tokens.as_ref()),
            decoding: DecodingKey::from_secret(tokens.as_ref()),
            pipe_keys: hmac::Key::new(hmac::HMAC_SHA256, pipe_keys.as_ref()),
        })
    }

    pub(crate) fn pipe_key(&self, pipe: &PipeName) -> PipeKey {
        let mut key = PipeKey::default();
        key.copy_from_slice(hmac::sign(&self.pipe_keys, pipe.as_str().as_bytes()).as_ref());
        key
    }

    pub(crate) fn scoped(&self, proof: &Proof) -> Result<String> {
        self.sign(SCOPED, proof)
    }

    pub(super) fn read_scoped(&self, token: &str) -> Result<Proof> {
        self.read(SCOPED, token)
    }

    pub(crate) fn stage_token(&self, grant: &StageGrant) -> Result<String> {
        self.sign(STAGE, grant)
    }

    pub(super) fn read_stage_token(&self, token: &str) -> Result<StageGrant> {
        self.read(STAGE, token)
    }

    fn sign(&self, audience: &str, grant: impl Serialize) -> Result<String> {
        let iat = now().as_secs();
        let claims = Claims { aud: audience.to_owned(), iat, exp: iat + TOKEN_LIFETIME.as_secs(), grant };
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.encoding)
            .map_err(Refusal::internal)
    }

    /// A token holds for a minute past its `exp`, for a request that was on its way.
    fn read<T: DeserializeOwned>(&self, audience: &str, token: &str) -> Result<T> {
        let mut validation = Validation::new(Algorithm::HS256);
        validation.set_audience(&[audience]);
        match jsonwebtoken::decode::<Claims<T>>(token, &self.decoding, &validation) {
            Ok(token) => Ok(token.claims.grant),
            Err(error) if *error.kind() == ErrorKind::ExpiredSignature => Err(expired()),
            Err(_) => Err(not_accepted()),
        }
    }
}
