//! A web server on loopback that a test scripts, with or without TLS.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

#[derive(Clone, Debug)]
pub struct WebRequest {
    pub method: String,
    /// The path, with its query.
    pub path: String,
    /// The headers, by their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
    pub time: Instant,
}

impl WebRequest {
    /// A header's value, which is empty if the request lacks it.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

pub struct WebReply {
    pub status: u16,
    pub headers: Vec<String>,
    pub body: Vec<u8>,
    pub ending: Ending,
}

#[derive(Clone, Copy)]
pub enum Ending {
    Whole,
    /// The connection is closed after this many bytes of the body.
    CutAfter(usize),
    /// It stays open after this many, until the client gives up.
    HangAfter(usize),
}

impl WebReply {
    pub fn status(status: u16) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: Vec::new(),
            ending: Ending::Whole,
        }
    }

    pub fn ok(body: impl Into<Vec<u8>>) -> Self {
        Self {
            body: body.into(),
            ..Self::status(200)
        }
    }

    pub fn with(mut self, header: impl Into<String>) -> Self {
        self.headers.push(header.into());
        self
    }

    /// Serves a file as a static web server would: with an ETag, and in part or not at all if the request asks so.
    pub fn file(request: &WebRequest, bytes: &[u8]) -> Self {
        let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
        let etag = format!("\"{}\"", hex::encode(&digest.as_ref()[..8]));
        let range = request.header("range").strip_prefix("bytes=");
        let (start, last) = range.and_then(|it| it.split_once('-')).unwrap_or_default();
        let (start, size) = (start.parse::<usize>().ok(), bytes.len());
        let last = last
            .parse()
            .unwrap_or(usize::MAX)
            .min(size.saturating_sub(1));
        let reply = match start.filter(|_| ["", &etag].contains(&request.header("if-range"))) {
            _ if request.header("if-none-match") == etag => Self::status(304),
            Some(start) if start >= size => {
                Self::status(416).with(format!("Content-Range: bytes */{size}"))
            }
            Some(start) => Self {
                body: bytes[start..=last].to_vec(),
                ..Self::status(206).with(format!("Content-Range: bytes {start}-{last}/{size}"))
            },
            None => Self::ok(bytes),
        };
        reply.with(format!("ETag: {etag}"))
    }
}

type Handler = Arc<dyn Fn(&WebRequest) -> WebReply + Send + Sync>;

/// It serves until the test process ends.
pub struct Web {
    /// The server's URL, with no `/` at its end.
    pub url: String,
    pub port: u16,
    /// The certificate in PEM, which is empty without TLS.
    pub certificate: String,
    shared: Arc<Shared>,
}

struct Shared {
    handler: Mutex<Handler>,
    requests: Mutex<Vec<WebRequest>>,
}

impl Web {
    /// A server without TLS. Until [`Self::answer`], every answer is 404.
    pub fn http() -> Self {
        Self::start("http", None, String::new())
    }

    pub fn https() -> Self {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        #[expect(deprecated, reason = "ring is the provider that trueup links")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key)
            .unwrap();
        Self::start("https", Some(Arc::new(config)), made.cert.pem())
    }

    fn start(scheme: &str, tls: Option<Arc<ServerConfig>>, certificate: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let shared = Arc::new(Shared {
            handler: Mutex::new(Arc::new(|_| WebReply::status(404))),
            requests: Mutex::default(),
        });
        let server = shared.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (server, tls) = (server.clone(), tls.clone());
                thread::spawn(move || match tls {
                    Some(tls) => server.converse(StreamOwned::new(
                        ServerConnection::new(tls).unwrap(),
                        stream,
                    )),
                    None => server.converse(stream),
                });
            }
        });
        Self {
            url: format!("{scheme}://127.0.0.1:{port}"),
            port,
            certificate,
            shared,
        }
    }

    pub fn answer(&self, handler: impl Fn(&WebRequest) -> WebReply + Send + Sync + 'static) {
        *self.shared.handler.lock().unwrap() = Arc::new(handler);
    }

    pub fn requests(&self) -> Vec<WebRequest> {
        self.shared.requests.lock().unwrap().clone()
    }

    pub fn forget_requests(&self) {
        self.shared.requests.lock().unwrap().clear();
    }
}

impl Shared {
    fn converse(&self, stream: impl Read + Write) -> Option<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let request = read_request(&mut stream)?;
            self.requests.lock().unwrap().push(request.clone());
            let handler = self.handler.lock().unwrap().clone();
            let reply = handler(&request);
            let headers: String = reply
                .headers
                .iter()
                .map(|header| format!("{header}\r\n"))
                .collect();
            let (status, length) = (reply.status, reply.body.len());
            let head =
                format!("HTTP/1.1 {status} Test\r\n{headers}Content-Length: {length}\r\n\r\n");
            let sent = match reply.ending {
                _ if request.method == "HEAD" => 0,
                Ending::Whole => length,
                Ending::CutAfter(bytes) | Ending::HangAfter(bytes) => bytes.min(length),
            };
            stream
                .get_mut()
                .write_all(&[head.as_bytes(), &reply.body[..sent]].concat())
                .ok()?;
            stream.get_mut().flush().ok()?;
            if matches!(reply.ending, Ending::CutAfter(_)) {
                return None;
            }
        }
    }
}

fn read_request(stream: &mut impl BufRead) -> Option<WebRequest> {
    let mut lines = stream.by_ref().lines().map_while(Result::ok);
    let first = lines.next()?;
    let mut words = first.split(' ').map(String::from);
    let mut headers = BTreeMap::new();
    for line in lines.take_while(|line| !line.is_empty()) {
        let (name, value) = line.split_once(':')?;
        headers.insert(name.to_lowercase(), value.trim().to_owned());
    }
    let length = headers
        .get("content-length")
        .map_or(0, |length| length.parse().unwrap());
    let mut body = vec![0; length];
    stream.read_exact(&mut body).ok()?;
    Some(WebRequest {
        method: words.next()?,
        path: words.next()?,
        headers,
        body,
        time: Instant::now(),
    })
}

/// Passes connections on to another port, and counts the bytes both ways.
pub struct Relay {
    pub port: u16,
    bytes: Arc<AtomicU64>,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            port: listener.local_addr().unwrap().port(),
            bytes: Arc::default(),
        };
        let bytes = relay.bytes.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", target)) else {
                    continue;
                };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (from, to, bytes) = (
                        from.try_clone().unwrap(),
                        to.try_clone().unwrap(),
                        bytes.clone(),
                    );
                    thread::spawn(move || pass_on(from, to, &bytes));
                }
            }
        });
        relay
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::SeqCst)
    }
}

fn pass_on(mut from: TcpStream, mut to: TcpStream, bytes: &AtomicU64) -> io::Result<()> {
    let mut block = [0; 16 << 10];
    while let Ok(length @ 1..) = from.read(&mut block) {
        bytes.fetch_add(length as u64, Ordering::SeqCst);
        to.write_all(&block[..length])?;
    }
    to.shutdown(Shutdown::Write)
}
