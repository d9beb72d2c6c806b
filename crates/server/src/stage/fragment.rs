//! The part of a staged file that an append names: NDJSON, compressed with zstd and then encrypted.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use aes::Aes256;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use ctr::Ctr128BE;
use ctr::cipher::{KeyIvInit, StreamCipher};
use serde::Deserialize;

use super::Staged;
use crate::auth::PipeKey;
use crate::body::Metered;
use crate::refusal::{Refusal, Result};

/// The protocol's name for AES-256 in counter mode.
pub(crate) const ENCRYPTION: &str = "AES-CTR-128.1";

#[derive(Clone, Deserialize)]
pub(crate) struct Fragment {
    pub(super) file_path: String,
    file_etag: Option<String>,
    #[serde(rename = "fragment_start_byte_offset")]
    pub(super) start: u64,
    #[serde(rename = "fragment_length_bytes")]
    pub(super) length: u64,
    #[serde(rename = "fragment_length_uncompressed_bytes")]
    claimed_bytes: Option<usize>,
    #[serde(rename = "fragment_end_offset_token")]
    pub(crate) end_offset: Option<String>,
    iv_base64: String,
    encryption_version: Option<String>,
}

/// A fragment that lies within its file.
pub(crate) struct Located {
    fragment: Fragment,
    file: Arc<Staged>,
    iv: [u8; 16],
}

struct Decrypted<R> {
    reader: R,
    cipher: Ctr128BE<Aes256>,
}

impl Fragment {
    pub(super) fn within(&self, file: &Arc<Staged>) -> Result<Located> {
        let problem = if self.file_etag.as_ref().is_some_and(|etag| etag.trim_matches('"') != file.etag) {
            "has another file_etag than the file that is staged"
        } else if self.start.checked_add(self.length).is_none_or(|end| end > file.length) {
            "reaches past the end of the file"
        } else if self.encryption_version.as_ref().is_some_and(|version| version != ENCRYPTION) {
            "has another encryption_version than :pipe-info gave"
        } else if let Some(iv) = STANDARD.decode(&self.iv_base64).ok().and_then(|iv| iv.try_into().ok()) {
            return Ok(Located { fragment: self.clone(), file: Arc::clone(file), iv });
        } else {
            "has an iv_base64 that is not 16 bytes in Base64"
        };
        Err(self.refusal(problem))
    }

    fn refusal(&self, problem: &str) -> Refusal {
        Refusal::invalid(format_args!("the fragment of {:?} {problem}", self.file_path))
    }
}

impl Located {
    /// What the client says that the text's length is. It only sizes a buffer.
    pub(crate) fn claimed_bytes(&self) -> usize {
        self.fragment.claimed_bytes.unwrap_or(0)
    }

    /// Adds its text, and a line break to keep that apart from the next.
    pub(crate) fn read_into(&self, text: &mut Metered, key: &PipeKey) -> Result<()> {
        let mut file = self.file.content.lock();
        file.seek(SeekFrom::Start(self.fragment.start)).map_err(Refusal::internal)?;
        let cipher = Ctr128BE::new(key.into(), &self.iv.into());
        let decrypted = Decrypted { reader: Read::take(&*file, self.fragment.length), cipher };
        text.fill(zstd::Decoder::new(decrypted).map_err(Refusal::internal)?, |error| {
            self.fragment.refusal(&format!("is not zstd that was encrypted with this pipe's key: {error}"))
        })?;
        text.extend(b"\n")
    }
}

impl<R: Read> Read for Decrypted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.reader.read(buffer)?;
        self.cipher.apply_keystream(&mut buffer[..read]);
        Ok(read)
    }
}
