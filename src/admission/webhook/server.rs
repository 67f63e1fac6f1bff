//! HTTPS on 127.0.0.1, with bounds on what any local process can make it hold.

use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};
use tokio_util::task::AbortOnDropHandle;

use super::case::Hook;
use super::reviewer::{ReviewError, Reviewer};
use crate::connections::{LastUse, accept_all};
use crate::pki::{CertSubject, Credential};
use crate::status::Timestamp;

/// The apiserver takes a body of 3 MiB, and the review of an update holds the pod twice.
const LARGEST_REVIEW: usize = 7 << 20;
/// The size above which reviews take turns.
const LARGE_REVIEW: u64 = 128 << 10;
const MOST_CONNECTIONS: usize = 256;
/// The time for a handshake, and for a request with its answer. The apiserver gives up after as long.
const EXCHANGE_LIMIT: Duration = Duration::from_secs(10);
/// How long a connection may idle. It is longer than the apiserver keeps an idle connection, so that it never sends on
/// one that is being closed.
const IDLE_LIMIT: Duration = Duration::from_secs(120);

pub struct Server {
    responder: Arc<Responder>,
    /// Whether other daemons of this name on this machine serve the same port.
    is_shared: bool,
    socket: Option<Socket>,
}

struct Socket {
    listener: Arc<TcpListener>,
    port: u16,
    /// The task that serves. Until there is one, connections wait in the kernel's queue.
    serving: Option<Serving>,
}

struct Serving {
    authority: Credential,
    task: AbortOnDropHandle<Infallible>,
}

struct Responder {
    reviewer: Reviewer,
    large_reviews: Semaphore,
}

impl Server {
    pub fn new(reviewer: Reviewer, is_shared: bool) -> Self {
        Self {
            responder: Arc::new(Responder {
                reviewer,
                large_reviews: Semaphore::new(2),
            }),
            is_shared,
            socket: None,
        }
    }

    /// Returns the port: `preferred` if it can be had, else the present one, else any.
    pub fn listen(&mut self, preferred: Option<u16>) -> io::Result<u16> {
        let present = self.socket.as_ref().map(|socket| socket.port);
        let wanted = preferred.filter(|port| Some(*port) != present);
        let socket = match (wanted.and_then(|port| self.bind(port).ok()), present) {
            (Some(socket), _) => socket,
            (None, Some(port)) => return Ok(port),
            (None, None) => self.bind(0)?,
        };
        Ok(self.socket.insert(socket).port)
    }

    fn bind(&self, port: u16) -> io::Result<Socket> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        // Asked for any port with this option, the kernel may give one that a daemon of another cluster shares.
        socket.set_reuseport(self.is_shared && port != 0)?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
        socket.set_reuseport(self.is_shared)?;
        let listener = socket.listen(1024)?;
        Ok(Socket {
            port: listener.local_addr()?.port(),
            listener: Arc::new(listener),
            serving: None,
        })
    }

    /// Answers on the open port, with a certificate from `authority` that exists only in memory.
    pub fn serve(&mut self, authority: &Credential) -> anyhow::Result<()> {
        let Some(socket) = &mut self.socket else {
            return Ok(());
        };
        let is_current = |it: &Serving| it.authority == *authority && !it.task.is_finished();
        if socket.serving.as_ref().is_some_and(is_current) {
            return Ok(());
        }
        let listener = socket.listener.clone();
        let (tls, responder) = (acceptor(authority)?, self.responder.clone());
        let answer =
            move |stream, last_use| converse(stream, tls.clone(), responder.clone(), last_use);
        let accepting = async move { accept_all(&listener, MOST_CONNECTIONS, answer).await };
        socket.serving = Some(Serving {
            authority: authority.clone(),
            task: AbortOnDropHandle::new(tokio::spawn(accepting)),
        });
        Ok(())
    }
}

fn acceptor(authority: &Credential) -> anyhow::Result<TlsAcceptor> {
    let subject = CertSubject::server("trueup-admission", [Ipv4Addr::LOCALHOST.to_string()]);
    let own = authority.issue(&subject, Timestamp::now())?;
    let certificate = CertificateDer::from_pem_slice(own.certificate.as_bytes())?;
    let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes())?;
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but this traffic never leaves the machine"
    )]
    let provider = crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)?;
    Ok(Arc::new(config).into())
}

async fn converse(
    stream: TcpStream,
    tls: TlsAcceptor,
    responder: Arc<Responder>,
    last_use: LastUse,
) {
    let _ = stream.set_nodelay(true);
    let Ok(Ok(stream)) = timeout(EXCHANGE_LIMIT, tls.accept(stream)).await else {
        return;
    };
    let (responder, last_use) = (&responder, &last_use);
    let service = hyper::service::service_fn(|request| async move {
        last_use.renew();
        let response = timeout(EXCHANGE_LIMIT, responder.respond(request)).await;
        let late = |_| {
            plain(
                StatusCode::REQUEST_TIMEOUT,
                "the review took too long to arrive",
            )
        };
        Ok::<_, Infallible>(response.unwrap_or_else(late))
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_LIMIT)
        .max_buf_size(32 << 10)
        .serve_connection(TokioIo::new(stream), service);
    let _ = connection.await;
}

impl Responder {
    async fn respond(&self, request: Request<Incoming>) -> Response<String> {
        let hook = Hook::at(request.uri().path()).filter(|_| request.method() == Method::POST);
        let Some(hook) = hook else {
            return plain(
                StatusCode::NOT_FOUND,
                "this port takes only admission reviews",
            );
        };
        let size = request.body().size_hint();
        if size.lower() > LARGEST_REVIEW as u64 {
            return too_large();
        }
        let _turn = match size.upper() {
            Some(bytes) if bytes <= LARGE_REVIEW => None,
            _ => self.large_reviews.acquire().await.ok(),
        };
        let body = match Limited::new(request.into_body(), LARGEST_REVIEW)
            .collect()
            .await
        {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => return too_large(),
            Err(_) => return plain(StatusCode::BAD_REQUEST, "the review broke off"),
        };
        match self.reviewer.review(hook, &body).await {
            Ok(review) => typed("application/json", review.to_string()),
            Err(error @ ReviewError::Malformed(_)) => plain(StatusCode::BAD_REQUEST, error),
            // Not a denial, since trying again may help. The apiserver passes on the text only with this code.
            Err(error) => plain(StatusCode::INTERNAL_SERVER_ERROR, error),
        }
    }
}

fn too_large() -> Response<String> {
    let text = format!("a review may have {} MiB at most", LARGEST_REVIEW >> 20);
    plain(StatusCode::PAYLOAD_TOO_LARGE, text)
}

fn plain(code: StatusCode, text: impl ToString) -> Response<String> {
    let mut response = typed("text/plain", text.to_string());
    *response.status_mut() = code;
    response
}

fn typed(content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    let content_type = HeaderValue::from_static(content_type);
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}
