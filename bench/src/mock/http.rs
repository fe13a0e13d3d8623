//! Just enough HTTP/1.1 to cost less than any client.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const LAST_CHUNK: &str = "0\r\n\r\n";
const LONGEST_PAUSE: Duration = Duration::from_millis(10);
const READ_BYTES: usize = 4096;
/// Every reply names the MCP session, though only that to `initialize` has to.
const HEADERS: &str = "mcp-session-id: bench\r\n";

pub struct Request<'a> {
    pub method: &'a str,
    pub path: &'a str,
    pub body: &'a [u8],
}

/// A response, as the writes that send it.
pub struct Reply {
    writes: Vec<String>,
    pace: Duration,
    stalls: bool,
    /// Whether a random pause comes before it.
    is_late: bool,
}

impl Reply {
    pub fn json(status: &str, body: &str) -> Self {
        let head = format!("HTTP/1.1 {status}\r\n{HEADERS}content-type: application/json");
        Self::whole(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()))
    }

    pub fn error(status: &str, message: &str) -> Self {
        Self::json(status, &json!({ "error": { "message": message } }).to_string())
    }

    /// An HTTP chunk for each event: a write for each if there is a `pace`, and else one for all.
    pub fn stream(content_type: &str, events: &[impl AsRef<str>], pace: Duration) -> Self {
        let mut writes = chunked(content_type, events);
        writes.push(LAST_CHUNK.into());
        if pace.is_zero() {
            Self::whole(writes.concat())
        } else {
            Self { writes, pace, stalls: false, is_late: false }
        }
    }

    /// The start of a stream whose end never comes.
    pub fn stalled(content_type: &str, events: &[String]) -> Self {
        Self { stalls: true, ..Self::whole(chunked(content_type, events).concat()) }
    }

    pub fn late_if(self, is_late: bool) -> Self {
        Self { is_late, ..self }
    }

    fn whole(response: String) -> Self {
        Self { writes: vec![response], pace: Duration::ZERO, stalls: false, is_late: false }
    }

    async fn send(&self, socket: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
        if self.is_late {
            tokio::time::sleep(LONGEST_PAUSE.mul_f64(fastrand::f64())).await;
        }
        let mut beat = (!self.pace.is_zero()).then(|| tokio::time::interval(self.pace));
        for write in &self.writes {
            if let Some(beat) = &mut beat {
                beat.tick().await;
            }
            socket.write_all(write.as_bytes()).await?;
            socket.flush().await?;
        }
        Ok(())
    }
}

fn chunked(content_type: &str, events: &[impl AsRef<str>]) -> Vec<String> {
    let head = format!(
        "HTTP/1.1 200 OK\r\n{HEADERS}content-type: {content_type}\r\ntransfer-encoding: chunked\r\n\r\n"
    );
    let chunks = events
        .iter()
        .map(AsRef::as_ref)
        .map(|event: &str| format!("{:x}\r\n{event}\r\n", event.len()));
    [head].into_iter().chain(chunks).collect()
}

/// Answers a connection's requests until it closes. What `answer` refuses gets status 400.
pub async fn converse(
    mut socket: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(&Request<'_>) -> Result<Rc<Reply>>,
) -> Result<()> {
    let mut buffer = Vec::new();
    loop {
        buffer.reserve(READ_BYTES);
        if socket.read_buf(&mut buffer).await? == 0 {
            return Ok(());
        }
        let Some(request) = parse(&buffer)? else { continue };
        let refuse = |why| Rc::new(Reply::error("400 Bad Request", &format!("the mock: {why}")));
        let reply = answer(&request).unwrap_or_else(refuse);
        buffer.clear();
        if reply.stalls {
            buffer.shrink_to_fit();
        }
        reply.send(&mut socket).await?;
    }
}

/// `None` until all of the request is there.
fn parse(bytes: &[u8]) -> Result<Option<Request<'_>>> {
    let mut headers = [httparse::EMPTY_HEADER; 48];
    let mut head = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(start) = head.parse(bytes)? else { return Ok(None) };
    let header = |name| head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
    ensure!(header("transfer-encoding").is_none(), "a request needs a content-length");
    let length = header("content-length").map_or(Ok("0"), |header| str::from_utf8(header.value))?;
    let (method, path) = head.method.zip(head.path).context("no request line")?;
    let body = bytes[start..].get(..length.parse()?);
    Ok(body.map(|body| Request { method, path, body }))
}
