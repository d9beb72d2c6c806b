//! A server's certificate.

use std::fmt::{self, Debug, Formatter};
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::Error;

/// A certificate and its key, for TLS 1.2 and 1.3.
#[derive(Clone)]
pub struct Tls(pub(super) TlsAcceptor);

impl Tls {
    /// Takes the server's certificate, followed by any that lead to its authority, and its private key.
    pub fn from_pem(certificates: &[u8], key: &[u8]) -> Result<Self, Error> {
        // A parser's error may quote the line at fault, which must not happen to a key.
        let chain = CertificateDer::pem_slice_iter(certificates).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        let chain = chain.ok_or_else(|| Error::new("the TLS certificate is not a CERTIFICATE in PEM"))?;
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| Error::new("the TLS key is not a PRIVATE KEY in PEM, without a passphrase"))?;
        #[expect(
            deprecated,
            reason = "it lacks post-quantum key exchange, but is the one that object_store links"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let mut config = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| Error::new(format!("the TLS certificate and key cannot be used: {error}")))?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Self(Arc::new(config).into()))
    }
}

impl Debug for Tls {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}
