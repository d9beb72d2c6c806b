//! RSA keys, made by the `openssl` program once for each run, and the JWTs that Snowflake's clients sign with them.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::SystemTime;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

pub(crate) static ALICE: LazyLock<KeyPair> = LazyLock::new(KeyPair::generate);
pub(crate) static BOB: LazyLock<KeyPair> = LazyLock::new(KeyPair::generate);

pub(crate) struct KeyPair {
    pub(crate) private: Vec<u8>,
    pub(crate) public: Vec<u8>,
    fingerprint: String,
}

impl KeyPair {
    fn generate() -> Self {
        let private = openssl(&["genpkey", "-algorithm", "RSA", "-pkeyopt", "rsa_keygen_bits:2048"], &[]);
        let der = openssl(&["rsa", "-pubout", "-outform", "DER"], &private);
        let fingerprint = STANDARD.encode(digest(&SHA256, &der));
        Self { public: openssl(&["rsa", "-pubout"], &private), private, fingerprint }
    }

    /// The times are seconds from now.
    pub(crate) fn claims(&self, user: &str, issued: i64, expires: i64) -> Value {
        let (sub, now) = (format!("ACCOUNT.{user}"), now());
        let iss = format!("{sub}.SHA256:{}", self.fingerprint);
        json!({ "iss": iss, "sub": sub, "iat": now + issued, "exp": now + expires })
    }

    pub(crate) fn sign(&self, claims: &Value) -> String {
        let key = EncodingKey::from_rsa_pem(&self.private).unwrap();
        jsonwebtoken::encode(&Header::new(Algorithm::RS256), claims, &key).unwrap()
    }

    pub(crate) fn jwt(&self, user: &str) -> String {
        self.sign(&self.claims(user, 0, 3000))
    }
}

pub(crate) fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}

fn openssl(arguments: &[&str], input: &[u8]) -> Vec<u8> {
    let mut command = Command::new("openssl");
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child =
        command.spawn().unwrap_or_else(|error| panic!("these tests need the openssl program: {error}"));
    child.stdin.take().unwrap().write_all(input).unwrap();
    let ended = child.wait_with_output().unwrap();
    assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    ended.stdout
}
