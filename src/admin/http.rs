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

use super::metrics;
use crate::config::Config;
use crate::connections::{LastUse, accept_all};
use crate::diagnostic::Diagnostic;
use crate::status::{Board, Handle, Notice, Reply, Request};

const MOST_CONNECTIONS: usize = 64;
const LOOP_PATIENCE: Duration = Duration::from_secs(5);
const CONNECTION_LIFE: Duration = Duration::from_secs(10);
/// An address may appear only once the network is up.
const BIND_RETRY: Duration = Duration::from_secs(10);

/// Listens wherever the config says at the time.
pub async fn serve(mut config: watch::Receiver<Arc<Config>>, reconciler: &Handle, board: &Board) {
    loop {
        let address = config.borrow().metrics.listen;
        let moved = async {
            let edited = config.wait_for(|config| config.metrics.listen != address);
            edited.await.is_ok()
        };
        tokio::select! {
            () = listen(address, reconciler, board) => {}
            config_is_alive = moved => if !config_is_alive { return },
        }
    }
}

async fn listen(address: Option<SocketAddr>, reconciler: &Handle, board: &Board) {
    board.notice("metrics", None);
    let Some(address) = address else {
        return std::future::pending().await;
    };
    let listener = loop {
        match TcpListener::bind(address).await {
            Ok(listener) => break listener,
            Err(error) => {
                let warning =
                    Diagnostic::new(format!("cannot serve metrics on {address}: {error}"))
                        .with_remedy("free the port, or change `metrics.listen`");
                board.notice("metrics", Some(Notice::warning(warning)));
                sleep(BIND_RETRY).await;
            }
        }
    };
    board.notice("metrics", None);
    tracing::info!(
        "serving metrics on http://{}/metrics",
        listener.local_addr().unwrap_or(address)
    );
    let answer = |stream, last_use| converse(stream, reconciler.clone(), last_use);
    accept_all(&listener, MOST_CONNECTIONS, answer).await;
}

async fn converse(stream: TcpStream, reconciler: Handle, last_use: LastUse) {
    let (reconciler, last_use) = (&reconciler, &last_use);
    let service = hyper::service::service_fn(|request| async move {
        last_use.renew();
        let (head, _) = request.into_parts();
        Ok::<_, Infallible>(respond(&head.method, head.uri.path(), reconciler).await)
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(16 << 10)
        .serve_connection(TokioIo::new(stream), service);
    let _ = timeout(CONNECTION_LIFE, connection).await;
}

async fn respond(method: &Method, path: &str, reconciler: &Handle) -> Response<String> {
    if method != Method::GET && method != Method::HEAD {
        let mut refusal = plain(StatusCode::METHOD_NOT_ALLOWED, "this port is read-only");
        let allowed = header::HeaderValue::from_static("GET, HEAD");
        refusal.headers_mut().insert(header::ALLOW, allowed);
        return refusal;
    }
    match path {
        "/metrics" => scrape(reconciler).await,
        "/healthz" => liveness(reconciler).await,
        "/readyz" => readiness(reconciler).await,
        _ => plain(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
    }
}

async fn scrape(reconciler: &Handle) -> Response<String> {
    match timeout(LOOP_PATIENCE, reconciler.ask(Request::Status)).await {
        Ok(Reply::Status(status)) => typed(metrics::CONTENT_TYPE, metrics::encode(&status)),
        _ => stuck(),
    }
}

/// Answers the liveness probe. Only the loop itself answers a ping with `Done`; while it restarts, the ping is refused.
async fn liveness(reconciler: &Handle) -> Response<String> {
    match timeout(LOOP_PATIENCE, reconciler.ask(Request::Ping)).await {
        Ok(Reply::Done(_)) => plain(StatusCode::OK, "ok"),
        _ => stuck(),
    }
}

async fn readiness(reconciler: &Handle) -> Response<String> {
    let summary = *reconciler.summary().borrow();
    if !summary.reachable {
        return plain(StatusCode::SERVICE_UNAVAILABLE, "no apiserver");
    }
    if !summary.tried {
        return plain(StatusCode::SERVICE_UNAVAILABLE, "in the first pass");
    }
    liveness(reconciler).await
}

fn stuck() -> Response<String> {
    plain(StatusCode::SERVICE_UNAVAILABLE, "the loop does not answer")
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

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;
    use crate::status::{PendingRequest, Summary};

    #[derive(Clone, Copy, Debug)]
    enum Loop {
        Disconnected,
        InFirstPass,
        Idle,
        Hung,
        Gone,
    }

    fn handle(state: Loop) -> Handle {
        let (sender, mut requests) = mpsc::channel::<PendingRequest>(1);
        tokio::spawn(async move {
            while let Some((request, reply)) = requests.recv().await {
                let answer = match (state, request) {
                    (Loop::Gone, _) => return,
                    (Loop::Hung, _) => std::future::pending().await,
                    (_, Request::Ping) => Reply::Done(String::new()),
                    (_, Request::Status) => Reply::Status(Box::default()),
                    (_, other) => panic!("the port asked for {other:?}"),
                };
                reply.send(answer).unwrap();
            }
        });
        let summary = Summary {
            reachable: !matches!(state, Loop::Disconnected),
            tried: !matches!(state, Loop::InFirstPass),
            ..Summary::default()
        };
        Handle::new(sender, watch::channel(summary).1)
    }

    #[tokio::test(start_paused = true)]
    async fn each_route_answers_by_the_state_of_the_loop() {
        let stuck = "the loop does not answer";
        for (method, path, state, code, text) in [
            ("GET", "/healthz", Loop::Disconnected, 200, "ok"),
            ("HEAD", "/healthz", Loop::InFirstPass, 200, "ok"),
            ("GET", "/healthz", Loop::Hung, 503, stuck),
            ("GET", "/healthz", Loop::Gone, 503, stuck),
            ("GET", "/readyz", Loop::Idle, 200, "ok"),
            ("GET", "/readyz", Loop::Disconnected, 503, "no apiserver"),
            (
                "GET",
                "/readyz",
                Loop::InFirstPass,
                503,
                "in the first pass",
            ),
            ("GET", "/readyz", Loop::Hung, 503, stuck),
            (
                "GET",
                "/metrics",
                Loop::Disconnected,
                200,
                "trueup_converged 0",
            ),
            ("GET", "/metrics", Loop::Hung, 503, stuck),
            ("GET", "/", Loop::Idle, 404, "try /metrics"),
            ("POST", "/metrics", Loop::Idle, 405, "read-only"),
        ] {
            let response = respond(&method.parse().unwrap(), path, &handle(state)).await;
            let case = format!("{method} {path}, {state:?}: {}", response.body());
            assert_eq!(response.status(), code, "{case}");
            assert!(response.body().contains(text), "{case}");
        }
    }
}
