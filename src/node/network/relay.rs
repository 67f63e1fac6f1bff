//! Lets pods reach an apiserver that listens on loopback alone.
//!
//! The daemon must start without the node, so the apiserver cannot listen on the gateway itself.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;

use anyhow::Context;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::supervise::Ready;

const MOST_CONNECTIONS: usize = 2048;

/// Passes bytes on as they are, so TLS ends at the apiserver.
pub async fn relay(from: SocketAddr, to: SocketAddr, ready: Ready) -> anyhow::Result<Infallible> {
    let listener = TcpListener::bind(from).await;
    let listener = listener.with_context(|| format!("cannot listen on {from}"))?;
    ready.signal();
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => {
                let (client, _) = accepted?;
                connections.spawn(pass_on(client, to));
            }
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn pass_on(mut client: TcpStream, to: SocketAddr) -> io::Result<()> {
    let mut server = TcpStream::connect(to).await?;
    for stream in [&client, &server] {
        stream.set_nodelay(true)?;
    }
    // A pod that is deleted closes nothing.
    rustix::net::sockopt::set_socket_keepalive(&client, true)?;
    let ((mut requests, mut to_client), (mut answers, mut to_server)) =
        (client.split(), server.split());
    let pass_requests = async {
        tokio::io::copy(&mut requests, &mut to_server).await?;
        to_server.shutdown().await?;
        std::future::pending().await
    };
    // The apiserver has the last word. A client that never closes must not keep its place.
    tokio::select! {
        failed = pass_requests => failed,
        passed = tokio::io::copy(&mut answers, &mut to_client) => passed.map(drop),
    }
}
