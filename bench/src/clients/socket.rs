//! The floor under every client: ready bytes out, and bytes in up to the last chunk.

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Mutex;

use crate::meter::Operation;
use crate::trial::Trial;

pub async fn stream(trial: &'static Trial) -> Result<Operation> {
    let turns = [("system", &trial.texts.system), ("user", &trial.texts.prompt)];
    let messages = turns.map(|(role, content)| json!({ "role": role, "content": content }));
    let body = json!({ "messages": messages, "stream": true }).to_string();
    let shape = trial.shape.to_segment();
    let length = body.len();
    let request = format!(
        "POST /{shape}/chat/completions HTTP/1.1\r\ncontent-length: {length}\r\n\r\n{body}"
    );
    let mut connections = Vec::new();
    for _ in 0..trial.workload.callers {
        let socket = TcpStream::connect(("127.0.0.1", trial.port)).await?;
        connections.push(Mutex::new((socket, Vec::new())));
    }
    Ok(Operation::new((request, connections), |(request, connections), caller| async move {
        let (socket, reply) = &mut *connections[caller].lock().await;
        socket.write_all(request.as_bytes()).await?;
        reply.clear();
        while !reply.ends_with(b"[DONE]\n\n\r\n0\r\n\r\n") {
            ensure!(socket.read_buf(reply).await? > 0, "the stream was cut");
            ensure!(!reply.starts_with(b"HTTP/1.1 4"), "the mock refused the request");
        }
        Ok(())
    }))
}
