//! A real registry on a test host's neighbour, behind a link that can be slowed and cut.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::images::{Layer, architecture, image_config, sha256};
use super::{Daemon, Neighbour, Output, Sandbox, eventually};

/// [`FarRegistry::LOGIN`], with bcrypt.
const HTPASSWD: &str = "press:$2b$04$abcdefghijklmnopqrstuuV3duMsC0HpUex6N9qapiuOHHWkwRXVm";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";

pub struct FarRegistry {
    folder: PathBuf,
    link: Arc<Mutex<LinkState>>,
    _server: Daemon,
}

#[derive(Clone, Copy, Default)]
pub struct Link {
    pub bytes_per_second: Option<u64>,
    /// Every connection is reset each time that so many bytes have passed.
    pub cut_every: Option<u64>,
    pub is_down: bool,
}

#[derive(Default)]
struct LinkState {
    link: Link,
    moved: u64,
    cuts: u64,
    /// When all that was let through has passed, at the link's rate.
    free_at: Option<Instant>,
}

impl FarRegistry {
    /// It speaks plain HTTP.
    pub const ADDRESS: &str = "192.0.2.20:5000";
    pub const LOGIN: &str = "press:hunter2";

    /// Also tells the node's config that it has no TLS.
    pub fn start(node: &Sandbox, neighbour: &Neighbour, wants_login: bool) -> Self {
        let folder = node.root.join("registry");
        fs::create_dir(&folder).unwrap();
        let socket = folder.join("socket");
        let mut config = json!({
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": true}},
            "storage": {"filesystem": {"rootdirectory": folder}},
            "http": {"net": "unix", "addr": socket, "relativeurls": true},
        });
        if wants_login {
            fs::write(folder.join("htpasswd"), HTPASSWD).unwrap();
            config["auth"]["htpasswd"] = json!({"realm": "plant", "path": folder.join("htpasswd")});
        }
        fs::write(folder.join("config.yaml"), config.to_string()).unwrap();
        let mut command = neighbour.command(["docker-registry", "serve"]);
        command.arg(folder.join("config.yaml"));
        let server = Daemon::spawn(command, &folder.join("log"));
        eventually("the registry listens", || UnixStream::connect(&socket));

        let link = Arc::<Mutex<LinkState>>::default();
        let listen = || TcpListener::bind((Ipv4Addr::UNSPECIFIED, 5000)).unwrap();
        let (listener, its_link) = (neighbour.within(listen), link.clone());
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let (socket, link) = (socket.clone(), its_link.clone());
                thread::spawn(move || relay(near, UnixStream::connect(socket)?, &link));
            }
        });
        let mirrors = json!({Self::ADDRESS: [format!("http://{}", Self::ADDRESS)]});
        node.configure(json!({"node": {"registries": {"mirrors": mirrors}}}));
        Self {
            folder,
            link,
            _server: server,
        }
    }

    /// The count of bytes starts afresh.
    pub fn set_link(&self, link: Link) {
        let mut state = self.link.lock().unwrap();
        (state.link, state.moved) = (link, 0);
    }

    /// The bytes that have gone to the box.
    pub fn moved(&self) -> u64 {
        self.link.lock().unwrap().moved
    }

    /// Pushes an index, as for several processors, and gives the image's full name. `name` is `REPOSITORY:TAG`.
    pub fn push(&self, name: &str, layers: &[Layer]) -> String {
        let (repository, tag) = name.split_once(':').unwrap();
        let packed = |layer: &Layer| {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::none());
            gzip.write_all(layer.bytes()).unwrap();
            let kind = "application/vnd.oci.image.layer.v1.tar+gzip";
            self.put_blob(repository, kind, &gzip.finish().unwrap())
        };
        let entry = |(architecture, layers): (&str, &[Layer])| {
            let config = image_config(architecture, layers, json!({}));
            let kind = "application/vnd.oci.image.config.v1+json";
            let manifest = json!({
                "schemaVersion": 2,
                "mediaType": MANIFEST,
                "config": self.put_blob(repository, kind, config.as_bytes()),
                "layers": Vec::from_iter(layers.iter().map(packed)),
            });
            let path = format!("/v2/{repository}/manifests/{tag}-{architecture}");
            let mut entry = self.put(&path, MANIFEST, manifest.to_string().as_bytes());
            entry["platform"] = json!({"os": "linux", "architecture": architecture});
            entry
        };
        // An x86-64 machine can run the first too.
        let other = &[Layer::of(&[("other", b"")])][..];
        let entries = [("386", other), (architecture(), layers), ("s390x", other)].map(entry);
        let index = json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": entries});
        let path = format!("/v2/{repository}/manifests/{tag}");
        self.put(&path, INDEX, index.to_string().as_bytes());
        format!("{}/{name}", Self::ADDRESS)
    }

    fn put_blob(&self, repository: &str, kind: &str, bytes: &[u8]) -> Value {
        let start = ["-X", "POST", "-w", "%header{location}"];
        let place = self.curl(&format!("/v2/{repository}/blobs/uploads/"), &start);
        let path = format!("{place}&digest=sha256:{}", sha256(bytes));
        self.put(&path, kind, bytes)
    }

    /// Gives the descriptor.
    fn put(&self, path: &str, kind: &str, bytes: &[u8]) -> Value {
        let file = self.folder.join("upload");
        fs::write(&file, bytes).unwrap();
        let header = format!("Content-Type: {kind}");
        self.curl(path, &["-H", &header, "-T", file.to_str().unwrap()]);
        json!({"mediaType": kind, "digest": format!("sha256:{}", sha256(bytes)), "size": bytes.len()})
    }

    fn curl(&self, path: &str, args: &[&str]) -> String {
        let mut curl = Command::new("curl");
        curl.args([
            "-sS",
            "--fail-with-body",
            "--noproxy",
            "*",
            "-u",
            Self::LOGIN,
        ]);
        curl.arg("--unix-socket").arg(self.folder.join("socket"));
        curl.args(args).arg(format!("http://localhost{path}"));
        Output::of(&mut curl).succeeds().stdout
    }
}

impl LinkState {
    /// When a block may pass. `None` if the link was cut since a connection began, which was after so many cuts.
    fn admit(&mut self, bytes: u64, cuts: u64) -> Option<Instant> {
        if self.link.is_down || self.cuts != cuts {
            return None;
        }
        let (before, now) = (self.moved, Instant::now());
        self.moved += bytes;
        let is_cut = |every| before / every != self.moved / every;
        self.cuts += u64::from(self.link.cut_every.is_some_and(is_cut));
        let seconds = self
            .link
            .bytes_per_second
            .map(|rate| bytes as f64 / rate as f64);
        // It makes up for a sleep that was a little too long.
        let earliest = now - Duration::from_millis(20);
        let start = self.free_at.map_or(earliest, |it| it.max(earliest));
        self.free_at = Some(start + Duration::from_secs_f64(seconds.unwrap_or_default()));
        self.free_at
    }
}

fn relay(near: TcpStream, far: UnixStream, link: &Mutex<LinkState>) -> io::Result<()> {
    let cuts = link.lock().unwrap().cuts;
    near.set_nodelay(true)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = io::copy(&mut &near, &mut &far);
            far.shutdown(Shutdown::Both)
        });
        let mut block = vec![0; 32 << 10];
        while let Ok(length @ 1..) = (&far).read(&mut block) {
            let Some(due) = link.lock().unwrap().admit(length as u64, cuts) else {
                break;
            };
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if (&near).write_all(&block[..length]).is_err() {
                break;
            }
        }
        // With this, closing sends a reset.
        rustix::net::sockopt::set_socket_linger(&near, Some(Duration::ZERO))?;
        near.shutdown(Shutdown::Read)
    })
}
