//! The users and tokens that a server knows.

use std::fmt::{self, Debug, Formatter};
use std::net::SocketAddr;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use ring::digest::{SHA256, digest};
use ring::hmac;
use subtle::ConstantTimeEq;

use super::Proof;
use super::key_pair::{Jwt, User};
use crate::Error;
use crate::refusal::Result;

/// Who may use a server.
///
/// With neither users nor tokens, any program that can connect may append, so [`Server::listen`] then takes only
/// a loopback address. Without an admin token, nobody can run SQL.
///
/// [`Server::listen`]: crate::Server::listen
#[derive(Clone, Default)]
#[must_use]
pub struct Credentials {
    users: Vec<User>,
    tokens: Vec<Token>,
    admins: Vec<Token>,
}

/// What is kept of a bearer token.
#[derive(Clone)]
struct Token {
    hash: Vec<u8>,
    /// Stands for it in a scoped token, and is of no use as the token itself.
    mark: String,
}

impl Credentials {
    /// Lets in a producer whose JWTs are signed with the RSA key of this `PUBLIC KEY`. A user may have several.
    pub fn user(mut self, name: &str, public_key_pem: &[u8]) -> Result<Self, Error> {
        self.users.push(User::new(name, public_key_pem)?);
        Ok(self)
    }

    /// Lets in a producer that sends this bearer token.
    pub fn token(mut self, token: &str) -> Result<Self, Error> {
        self.tokens.push(Token::new(token)?);
        Ok(self)
    }

    /// Lets whoever sends this bearer token run SQL, and do all that a producer may.
    pub fn admin_token(mut self, token: &str) -> Result<Self, Error> {
        self.admins.push(Token::new(token)?);
        Ok(self)
    }

    pub(crate) fn check_may_listen_on(&self, address: SocketAddr) -> Result<(), Error> {
        if self.guard_producers() || address.ip().to_canonical().is_loopback() {
            return Ok(());
        }
        Err(Error::new(format_args!(
            "{address} is not a loopback address, so anyone who reaches it could write to the tables; \
             give producers credentials, or listen on 127.0.0.1"
        )))
    }

    pub(crate) fn check_admins_differ(&self) -> Result<(), Error> {
        if self.admins.iter().any(|admin| self.tokens.iter().any(|token| token.hash == admin.hash)) {
            let message = "an admin token is also a producer's, who could then run SQL; give each its own";
            return Err(Error::new(message));
        }
        Ok(())
    }

    pub(crate) fn guard_producers(&self) -> bool {
        !self.users.is_empty() || !self.tokens.is_empty()
    }

    pub(super) fn has_admins(&self) -> bool {
        !self.admins.is_empty()
    }

    pub(super) fn is_admin(&self, given: &str) -> bool {
        find(self.admins.iter(), given).is_some()
    }

    /// The proof that `given` is a credential, or `None` if it is neither a known token nor a key pair's JWT.
    pub(super) fn check(&self, given: &str) -> Result<Option<Proof>> {
        if let Some(token) = find(self.all_tokens(), given) {
            return Ok(Some(Proof::Token(token.mark.clone())));
        }
        let Some(jwt) = Jwt::parse(given) else { return Ok(None) };
        if !self.has_signed(&jwt) {
            return Err(super::not_accepted());
        }
        jwt.check_is_current().map(|()| Some(Proof::Jwt(given.to_owned())))
    }

    /// Whether the credential for which a scoped token was given is still one of these.
    pub(super) fn still_hold(&self, proof: &Proof) -> bool {
        match proof {
            Proof::None => false,
            Proof::Token(mark) => {
                self.all_tokens().any(|token| token.mark.as_bytes().ct_eq(mark.as_bytes()).into())
            }
            Proof::Jwt(jwt) => Jwt::parse(jwt).is_some_and(|jwt| self.has_signed(&jwt)),
        }
    }

    fn has_signed(&self, jwt: &Jwt) -> bool {
        self.users.iter().any(|user| user.has_signed(jwt))
    }

    fn all_tokens(&self) -> impl Iterator<Item = &Token> {
        self.tokens.iter().chain(&self.admins)
    }
}

impl Token {
    fn new(token: &str) -> Result<Self, Error> {
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            let message = "a token is one word of printable ASCII; `openssl rand -hex 32` makes a good one";
            return Err(Error::new(message));
        }
        let mark = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes()), b"scoped token");
        Ok(Self { hash: digest(&SHA256, token.as_bytes()).as_ref().to_vec(), mark: STANDARD.encode(mark) })
    }
}

/// Hashes are compared, so that the time taken tells nothing of a token, not even its length.
fn find<'a>(mut tokens: impl Iterator<Item = &'a Token>, given: &str) -> Option<&'a Token> {
    let given = digest(&SHA256, given.as_bytes());
    tokens.find(|token| token.hash.ct_eq(given.as_ref()).into())
}

impl Debug for Credentials {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("users", &self.users.len())
            .field("tokens", &self.tokens.len())
            .field("admins", &self.admins.len())
            .finish()
    }
}
