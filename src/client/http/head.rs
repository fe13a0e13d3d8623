//! The request line and headers, built once and reused by every call that has the same ones.

use std::convert::Infallible;

use awc::body::{MessageBody, SizedStream};
use awc::{Client, FrozenClientRequest, SendClientRequest};
use bytes::Bytes;
use futures_util::stream;

use super::{HeaderName, HeaderValue, HttpError, Method, Request, Target};

/// awc copies a body into a buffer of this size, which grows to fit and lasts as long as the reply.
const BUFFER_BYTES: usize = 8 * 1024;
/// Larger slices are no faster, and make awc allocate memory that has to be paged in.
const LARGEST_SLICE: usize = 128 * 1024;
/// The text that awc adds to a head, without the digits of the content length.
const ADDED: &str = "  HTTP/1.1\r\ncontent-length: \r\ndate: Thu, 01 Jan 1970 00:00:00 GMT\r\n\r\n";

pub(super) struct RequestHead {
    url: Box<str>,
    headers: Vec<(HeaderName, HeaderValue)>,
    frozen: FrozenClientRequest,
}

impl RequestHead {
    pub(super) fn new(
        client: &Client,
        request: &Request<'_>,
        to: &Target,
    ) -> Result<Self, HttpError> {
        let headers = Vec::from_iter(to.headers().iter().chain(request.headers).cloned());
        let mut call = client.request(request.method.clone(), to.uri()).no_decompress();
        for (name, value) in headers.iter().cloned() {
            call.headers_mut().insert(name, value);
        }
        let frozen = call.freeze().map_err(|_| HttpError::Url("it has no host"))?;
        Ok(Self { url: to.url().as_str().into(), headers, frozen })
    }

    pub(super) fn matches(&self, request: &Request<'_>, to: &Target) -> bool {
        *self.frozen.get_method() == request.method
            && *self.url == *to.url().as_str()
            && self.headers.iter().eq(to.headers().iter().chain(request.headers))
    }

    pub(super) fn send(&self, body: Bytes, long_lived: bool) -> SendClientRequest {
        let (first, later) = match long_lived {
            true => (BUFFER_BYTES.saturating_sub(self.length(body.len())).max(1), BUFFER_BYTES),
            false => (LARGEST_SLICE, LARGEST_SLICE),
        };
        match body.len() {
            0 if self.frozen.get_method() != Method::POST => self.frozen.send(),
            size if size <= first => self.frozen.send_body(body),
            _ => self.frozen.send_body(sliced(body, first, later)),
        }
    }

    /// The size of the head on the wire. It is used to fill awc's buffer without growing it, so a
    /// wrong value only wastes memory.
    pub(super) fn length(&self, body_bytes: usize) -> usize {
        let path = self.frozen.get_uri().path_and_query().map_or(0, |path| path.as_str().len());
        let line =
            |(name, value): (&HeaderName, &HeaderValue)| name.as_str().len() + value.len() + 4;
        let digits = body_bytes.checked_ilog10().unwrap_or_default() as usize + 1;
        let headers: usize = self.frozen.headers().iter().map(line).sum();
        self.frozen.get_method().as_str().len() + path + headers + digits + ADDED.len()
    }
}

fn sliced(mut body: Bytes, first: usize, later: usize) -> impl MessageBody {
    let size = body.len();
    let lengths = std::iter::once(first).chain(std::iter::repeat(later));
    let slices = lengths.map_while(move |length| {
        (!body.is_empty()).then(|| Ok::<_, Infallible>(body.split_to(length.min(body.len()))))
    });
    SizedStream::new(size as u64, stream::iter(slices))
}
