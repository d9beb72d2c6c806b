//! Keeps one key that `object_store` cannot express, such as `a//b`, from failing the whole listing of an S3 bucket.
//!
//! Such a key is listed with U+FFFD in place of each bad part. Nothing can be read under that name.

use std::borrow::Cow;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

#[derive(Debug)]
pub(super) struct LenientListings;

impl HttpConnector for LenientListings {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Lenient(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct Lenient(HttpClient);

#[async_trait]
impl HttpService for Lenient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_listing = request.uri().query().is_some_and(|query| query.contains("list-type=2"));
        let response = self.0.execute(request).await?;
        if !is_listing || !response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = body.bytes().await?;
        let elements = String::from_utf8_lossy(&body);
        let mended = elements.split_inclusive("<Key>").map(|text| match text.split_once("</Key>") {
            Some((key, rest)) => Cow::from(format!("{}</Key>{rest}", expressible(key))),
            None => text.into(),
        });
        Ok(HttpResponse::from_parts(head, mended.collect::<String>().into()))
    }
}

/// `key` is XML text, in which a control character is a reference. A slash at its end marks a folder.
fn expressible(key: &str) -> String {
    let is_control = |reference: &str| {
        let number = reference.split(';').next().unwrap_or_default();
        let code =
            number.strip_prefix('x').map_or_else(|| number.parse(), |hex| u32::from_str_radix(hex, 16));
        code.is_ok_and(|code| code < 0x20 || code == 0x7F)
    };
    let is_bad = |part: &str| {
        matches!(part, "" | "." | "..")
            || part.contains(|char: char| char.is_ascii_control())
            || part.split("&#").skip(1).any(is_control)
    };
    let (path, end) = key.strip_suffix('/').map_or((key, ""), |folder| (folder, "/"));
    path.split('/').map(|part| if is_bad(part) { "\u{FFFD}" } else { part }).collect::<Vec<_>>().join("/")
        + end
}
