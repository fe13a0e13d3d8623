//! Conditional requests, so that asking again for what has not changed moves almost nothing.

use actix_web::body::{BoxBody, MessageBody};
use actix_web::http::header::{self, EntityTag, IfNoneMatch, TryIntoHeaderValue};
use actix_web::http::{Method, StatusCode};
use actix_web::{HttpMessage, HttpRequest, HttpResponse};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};

const TAG_BYTES: usize = 15;

/// Tags the reply to a `GET`, and makes it a 304 if the client has it already. The tag is a digest
/// of the body, so every worker gives the same one.
pub fn unless_unchanged(request: &HttpRequest, reply: HttpResponse) -> HttpResponse {
    if request.method() != Method::GET || reply.status() != StatusCode::OK {
        return reply;
    }
    let (mut head, body) = reply.into_parts();
    let body = match body.try_into_bytes() {
        Ok(whole) => whole,
        Err(stream) => return head.set_body(stream),
    };
    let digest = BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(&body)[..TAG_BYTES]);
    let tag = EntityTag::new_strong(digest);
    // A proxy that compresses a reply makes its tag weak.
    let is_known = match request.get_header::<IfNoneMatch>() {
        Some(IfNoneMatch::Items(known)) => known.iter().any(|known| known.weak_eq(&tag)),
        Some(IfNoneMatch::Any) => true,
        None => false,
    };
    if let Ok(tag) = tag.try_into_value() {
        head.headers_mut().insert(header::ETAG, tag);
    }
    if is_known {
        *head.status_mut() = StatusCode::NOT_MODIFIED;
        head.headers_mut().remove(header::CONTENT_TYPE);
        return head.map_into_boxed_body();
    }
    head.set_body(BoxBody::new(body))
}
