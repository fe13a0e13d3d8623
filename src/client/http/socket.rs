//! The connection that awc is given: TCP or TLS, with interim (1xx) replies taken out.
//!
//! awc takes a `103 Early Hints` for the final reply and pools the connection, and the next call
//! then reads this one's answer. So it is never shown one.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use actix_rt::net::{ActixStream, Ready};
use bytes::{Buf as _, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

const MAX_HEAD_BYTES: usize = 32 * 1024;
const MAX_HEADERS: usize = 96;

#[derive(Debug)]
pub(super) enum Transport {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

trait Duplex: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

impl Transport {
    fn io(&mut self) -> Pin<&mut dyn Duplex> {
        match self {
            Self::Plain(tcp) => Pin::new(tcp),
            Self::Tls(tls) => Pin::new(tls),
        }
    }

    fn tcp(&self) -> &TcpStream {
        match self {
            Self::Plain(tcp) => tcp,
            Self::Tls(tls) => tls.get_ref().0,
        }
    }
}

#[derive(Debug)]
pub(super) struct Socket {
    transport: Transport,
    /// A request has gone out, and the head of its final reply has not been seen.
    awaiting_head: bool,
    /// Read, but not yet passed on.
    held: BytesMut,
}

impl Socket {
    pub(super) fn new(transport: Transport) -> Self {
        Self { transport, awaiting_head: false, held: BytesMut::new() }
    }

    fn skip_interim_heads(&mut self) -> io::Result<()> {
        while let Some(head) = ResponseHead::parse(&self.held)? {
            match head.status {
                101 => return Err(invalid("the server switched protocols unasked")),
                100..200 => self.held.advance(head.length),
                _ => {
                    self.awaiting_head = false;
                    break;
                }
            }
        }
        Ok(())
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.awaiting_head {
            let start = buf.filled().len();
            ready!(self.transport.io().poll_read(cx, buf))?;
            let fresh = &buf.filled()[start..];
            if fresh.is_empty() {
                return Poll::Ready(Ok(()));
            }
            if self.held.is_empty() && is_plainly_final(fresh) {
                self.awaiting_head = false;
                return Poll::Ready(Ok(()));
            }
            self.held.extend_from_slice(fresh);
            buf.set_filled(start);
            self.skip_interim_heads()?;
        }
        if self.held.is_empty() {
            return self.transport.io().poll_read(cx, buf);
        }
        let size = self.held.len().min(buf.remaining());
        buf.put_slice(&self.held.split_to(size));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        // awc writes a whole request before it reads, so the next byte in starts a head.
        self.awaiting_head = true;
        self.transport.io().poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.transport.io().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.transport.io().poll_shutdown(cx)
    }
}

impl ActixStream for Socket {
    fn poll_read_ready(&self, cx: &mut Context<'_>) -> Poll<io::Result<Ready>> {
        ActixStream::poll_read_ready(self.transport.tcp(), cx)
    }

    fn poll_write_ready(&self, cx: &mut Context<'_>) -> Poll<io::Result<Ready>> {
        ActixStream::poll_write_ready(self.transport.tcp(), cx)
    }
}

/// Whether `bytes` start with a status of 2xx to 5xx. Nearly every reply does, and it then needs no
/// parsing or copying here.
fn is_plainly_final(bytes: &[u8]) -> bool {
    matches!(bytes.strip_prefix(b"HTTP/1."), Some([_, b' ', b'2'..=b'5', ..]))
}

/// The status line and headers of a reply.
pub(super) struct ResponseHead {
    pub(super) status: u16,
    length: usize,
}

impl ResponseHead {
    /// The head that `bytes` start with, or `None` while it is incomplete.
    pub(super) fn parse(bytes: &[u8]) -> io::Result<Option<Self>> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut headers);
        match head.parse(bytes) {
            Ok(httparse::Status::Complete(length)) => {
                Ok(head.code.map(|status| Self { status, length }))
            }
            Ok(httparse::Status::Partial) if bytes.len() <= MAX_HEAD_BYTES => Ok(None),
            Ok(_) => Err(invalid(&format!("its head is larger than {MAX_HEAD_BYTES} bytes"))),
            Err(error) => Err(invalid(&format!("it is not HTTP/1.1 ({error})"))),
        }
    }
}

fn invalid(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
