//! The encodings in which BINARY is read from text and printed.

use std::str::FromStr;

use base64::Engine;
use base64::engine::DecodePaddingMode;
use base64::engine::general_purpose::{GeneralPurpose, GeneralPurposeConfig};

use crate::message::quoted;

/// Writes padding, and reads text with or without it.
pub(crate) const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// An encoding of bytes as text.
#[derive(Debug, Clone, Copy)]
pub enum BinaryFormat {
    /// Two digits for each byte, printed in upper case. Casts use this one.
    Hex,
    /// Padded Base64.
    Base64,
    /// The bytes are the text.
    Utf8,
}

impl FromStr for BinaryFormat {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_uppercase().as_str() {
            "HEX" => Ok(Self::Hex),
            "BASE64" => Ok(Self::Base64),
            "UTF-8" | "UTF8" => Ok(Self::Utf8),
            _ => Err(format!("{} is not a binary format; use 'HEX', 'BASE64' or 'UTF-8'", quoted(name))),
        }
    }
}

impl BinaryFormat {
    /// Prints `bytes`, which fails if they are not UTF-8 and should be.
    pub fn write(self, out: &mut String, bytes: &[u8]) -> Result<(), &'static str> {
        match self {
            Self::Hex => out.push_str(&hex::encode_upper(bytes)),
            Self::Base64 => BASE64.encode_string(bytes, out),
            Self::Utf8 => out.push_str(str::from_utf8(bytes).map_err(|_| "it is not UTF-8")?),
        }
        Ok(())
    }

    /// Reads `text`.
    pub fn parse(self, text: &str) -> Result<Vec<u8>, &'static str> {
        match self {
            Self::Hex => hex::decode(text)
                .map_err(|_| "it is not hexadecimal; for other text, use TO_BINARY(x, 'UTF-8') or 'BASE64'"),
            Self::Base64 => BASE64
                .decode(text)
                .ok()
                .filter(|_| text.len().is_multiple_of(4))
                .ok_or("it is not padded Base64"),
            Self::Utf8 => Ok(text.as_bytes().to_vec()),
        }
    }
}
