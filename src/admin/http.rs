//! The metrics port. It only ever asks the loop for its status, so it can change nothing.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{accept_all, metrics, turns};
use crate::config::Config;
use crate::object::Diagnostic;
use crate::status::{Board, Handle, Notice, Reply, Request};

const LOOP_PATIENCE: Duration = Duration::from_secs(5);
const CONNECTION_LIFE: Duration = Duration::from_secs(10);
/// An address may appear only once the network is up.
const BIND_RETRY: Duration = Duration::from_secs(10);

/// Listens wherever the config says at the time.
pub async fn serve(mut config: watch::Receiver<Arc<Config>>, daemon: &Handle, board: &Board) {
    loop {
        let address = config.borrow().metrics.listen;
        let moved = async {
            config
                .wait_for(|config| config.metrics.listen != address)
                .await
                .is_ok()
        };
        tokio::select! {
            () = listen(address, daemon, board) => {}
            moved = moved => if !moved { return },
        }
    }
}

async fn listen(address: Option<SocketAddr>, daemon: &Handle, board: &Board) {
    board.notice("metrics", None);
    let Some(address) = address else {
        return std::future::pending().await;
    };
    let listener = loop {
        match TcpListener::bind(address).await {
            Ok(listener) => break listener,
            Err(error) => {
                let diagnostic =
                    Diagnostic::new(format!("cannot serve metrics on {address}: {error}"))
                        .with_remedy("free the port, or change `metrics.listen`");
                board.notice("metrics", Some(Notice::warning(diagnostic)));
                sleep(BIND_RETRY).await;
            }
        }
    };
    board.notice("metrics", None);
    tracing::info!(
        "serving metrics on http://{}/metrics",
        listener.local_addr().unwrap_or(address)
    );
    accept_all(
        || listener.accept(),
        |(stream, _)| converse(stream, daemon.clone()),
    )
    .await;
}

async fn converse(stream: TcpStream, daemon: Handle) {
    let daemon = &daemon;
    let service = hyper::service::service_fn(|request| async move {
        let (head, _) = request.into_parts();
        Ok::<_, Infallible>(respond(&head.method, head.uri.path(), daemon).await)
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(16 << 10)
        .serve_connection(TokioIo::new(stream), service);
    let _ = timeout(CONNECTION_LIFE, connection).await;
}

async fn respond(method: &Method, path: &str, daemon: &Handle) -> Response<String> {
    let stuck = || plain(StatusCode::SERVICE_UNAVAILABLE, "the loop does not answer");
    let summary = *daemon.summary().borrow();
    match path {
        _ if method != Method::GET && method != Method::HEAD => {
            let mut refusal = plain(StatusCode::METHOD_NOT_ALLOWED, "this port is read-only");
            refusal
                .headers_mut()
                .insert(header::ALLOW, header::HeaderValue::from_static("GET, HEAD"));
            refusal
        }
        "/metrics" => match timeout(LOOP_PATIENCE, daemon.ask(Request::Status)).await {
            Ok(Reply::Status(status)) => typed(metrics::CONTENT_TYPE, metrics::encode(&status)),
            _ => stuck(),
        },
        "/readyz" if !summary.reachable => plain(StatusCode::SERVICE_UNAVAILABLE, "no apiserver"),
        "/readyz" if !summary.tried => plain(StatusCode::SERVICE_UNAVAILABLE, "in the first pass"),
        "/healthz" | "/readyz" if turns(daemon, LOOP_PATIENCE).await => plain(StatusCode::OK, "ok"),
        "/healthz" | "/readyz" => stuck(),
        _ => plain(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
    }
}

fn plain(code: StatusCode, text: &str) -> Response<String> {
    let mut response = typed("text/plain", format!("{text}\n"));
    *response.status_mut() = code;
    response
}

fn typed(content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    response.headers_mut().insert(
        header::CONTENT_TYPE,
        header::HeaderValue::from_static(content_type),
    );
    response
}
