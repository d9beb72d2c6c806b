//! Hashes, and text encodings of bytes. Text is hashed and encoded as its UTF-8 bytes.

use base64::Engine;
use datafusion::common::Result;
use datafusion::functions::string;
use datafusion::logical_expr::{Expr, cast};
use sha2::Digest;

use crate::builtin::{Builtin, Call};
use crate::format::binary::BASE64;
use crate::kernel::quoted;
use crate::types::SqlType;

pub(super) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["md5", "md5_hex"],
        syntax: "MD5(s)",
        summary: "The MD5 digest of text or a BINARY, as lower-case hex text.",
        plan: |call| call.arity(1..=1).and_then(|()| digest::<md5::Md5>(&call)),
    },
    Builtin {
        names: &["sha1", "sha1_hex"],
        syntax: "SHA1(s)",
        summary: "The SHA-1 digest, as lower-case hex text.",
        plan: |call| call.arity(1..=1).and_then(|()| digest::<sha1::Sha1>(&call)),
    },
    Builtin {
        names: &["sha2", "sha2_hex"],
        syntax: "SHA2(s [, bits])",
        summary: "The SHA-2 digest of 224, 256 (the default), 384 or 512 bits, as lower-case hex text.",
        plan: |call| {
            call.arity(1..=2)?;
            match call.constant_integer(1)?.unwrap_or(256) {
                224 => digest::<sha2::Sha224>(&call),
                256 => digest::<sha2::Sha256>(&call),
                384 => digest::<sha2::Sha384>(&call),
                512 => digest::<sha2::Sha512>(&call),
                other => Err(call.error(format!("a digest has 224, 256, 384 or 512 bits, not {other}"))),
            }
        },
    },
    Builtin {
        names: &["base64_encode"],
        syntax: "BASE64_ENCODE(s)",
        summary: "Text or a BINARY in padded Base64.",
        plan: |call| {
            call.arity(1..=1)?;
            let kernel = call.kernel(SqlType::TEXT, [bytes(&call)?]);
            Ok(kernel.write(|out: &mut String, bytes: &[u8]| BASE64.encode_string(bytes, out)))
        },
    },
    Builtin {
        names: &["base64_decode_string", "try_base64_decode_string"],
        syntax: "BASE64_DECODE_STRING(s)",
        summary: "The text that `s` encodes. The `TRY_` form gives NULL for bad Base64 or bytes that are \
                  not UTF-8.",
        plan: |call| decode(&call, "Base64", |text| BASE64.decode(text).ok()),
    },
    Builtin {
        names: &["hex_encode"],
        syntax: "HEX_ENCODE(s [, case])",
        summary: "Text or a BINARY in upper-case hex, or in lower case if `case` is 0.",
        plan: |call| {
            call.arity(1..=2)?;
            let kernel = call.kernel(SqlType::TEXT, [bytes(&call)?, call.integer_or(1, 1)?]);
            Ok(kernel.map(|bytes: &[u8], case: i64| match case {
                0 => Ok(hex::encode(bytes)),
                1 => Ok(hex::encode_upper(bytes)),
                _ => Err(format!("the case of HEX_ENCODE must be 0 or 1, not {case}")),
            }))
        },
    },
    Builtin {
        names: &["hex_decode_string", "try_hex_decode_string"],
        syntax: "HEX_DECODE_STRING(s)",
        summary: "The text that hex digits of either case encode. The `TRY_` form gives NULL in place of an \
                  error.",
        plan: |call| decode(&call, "hex", |text| hex::decode(text).ok()),
    },
    Builtin {
        names: &["uuid_string"],
        syntax: "UUID_STRING()",
        summary: "A random version 4 UUID for each row.",
        plan: |call| Ok(cast(string::uuid().call(call.exactly([])?), SqlType::TEXT.arrow_type())),
    },
];

/// The first argument as BINARY or text, either of which a kernel can read as bytes.
fn bytes(call: &Call) -> Result<Expr> {
    match call.typed(0)?.sql_type() {
        Some(SqlType::Binary) => call.arg(0, &SqlType::Binary),
        _ => call.text(0),
    }
}

fn digest<D: Digest + 'static>(call: &Call) -> Result<Expr> {
    let kernel = call.kernel(SqlType::TEXT, [bytes(call)?]).with(8 * <D as Digest>::output_size());
    Ok(kernel.map(|bytes: &[u8]| Ok(hex::encode(D::digest(bytes)))))
}

fn decode(call: &Call, encoding: &'static str, decoder: fn(&str) -> Option<Vec<u8>>) -> Result<Expr> {
    let kernel = call.kernel(SqlType::TEXT, call.exactly([SqlType::TEXT])?);
    Ok(kernel.null_on_failure(call.name.starts_with("try_")).map(move |text: &str| {
        let bytes = decoder(text).ok_or_else(|| format!("{} is not valid {encoding}", quoted(text)))?;
        String::from_utf8(bytes).map_err(|_| format!("{} does not encode UTF-8 text", quoted(text)))
    }))
}
