//! A stretch of network between a store and its server, which a test can cut.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use url::Url;

use crate::store::Store;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Traffic {
    Flows,
    /// The server gets what is sent, and its replies are lost.
    OneWay,
    Cut,
}

pub(super) struct Gate {
    url: Url,
    traffic: watch::Sender<Traffic>,
}

impl Gate {
    /// It runs on the caller's runtime, which needs a second thread since opening a store blocks.
    pub(super) async fn to(server: &Url) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let target = server.socket_addrs(|| Some(5432)).unwrap();
        let mut url = server.clone();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let (traffic, state) = watch::channel(Traffic::Flows);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let server = TcpStream::connect(&*target).await.unwrap();
                tokio::spawn(carry(client, server, state.clone()));
            }
        });
        Self { url, traffic }
    }

    pub(super) fn open(&self) -> Store {
        Store::postgres(self.url.as_str()).unwrap()
    }

    pub(super) fn set(&self, traffic: Traffic) {
        self.traffic.send_replace(traffic);
    }
}

async fn carry(mut client: TcpStream, mut server: TcpStream, mut state: watch::Receiver<Traffic>) {
    [&client, &server].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
    let (mut requests, mut to_client) = client.split();
    let (mut replies, mut to_server) = server.split();
    let current = state.clone();
    let reply = async {
        let mut buffer = [0; 8192];
        while let Ok(length @ 1..) = replies.read(&mut buffer).await {
            let flows = *current.borrow() == Traffic::Flows;
            if flows && to_client.write_all(&buffer[..length]).await.is_err() {
                return;
            }
        }
    };
    tokio::select! {
        biased;
        _ = state.wait_for(|traffic| *traffic == Traffic::Cut) => {}
        _ = tokio::io::copy(&mut requests, &mut to_server) => {}
        () = reply => {}
    }
}
