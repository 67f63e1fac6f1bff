//! Another machine on a test host's network. It outlasts the host's reboots, and reaches nothing else.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::thread;
use std::time::Duration;

use super::{Daemon, Network, Output, TestHost, eventually};

pub struct Neighbour {
    /// Keeps the network namespace alive.
    holder: Daemon,
    network: Network,
    /// Whether it is on the host's `eth1`, and not on `eth0`.
    is_second: bool,
}

impl Neighbour {
    pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 20);
    /// The test host's address.
    pub const HOST: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 10);
    pub const SECOND_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 20);
    pub const SECOND_HOST: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 10);
    /// The port of [`Self::serving`].
    pub const PORT: u16 = 8000;

    pub fn of(host: &TestHost) -> Self {
        Self::new(host, false)
    }

    /// It gives the host another link.
    pub fn on_second_network(host: &TestHost) -> Self {
        Self::new(host, true)
    }

    fn new(host: &TestHost, is_second: bool) -> Self {
        let mut command = Command::new("unshare");
        command.args(["--net", "sleep", "infinity"]);
        let holder = Daemon::spawn(command, &host.sandbox.log_file);
        let link = format!("/proc/{}/ns/net", holder.pid());
        let ours = fs::read_link("/proc/thread-self/ns/net").unwrap();
        eventually("the neighbour has a network of its own", || {
            fs::read_link(&link).is_ok_and(|its| its != ours)
        });
        let neighbour = Self {
            holder,
            network: Network::open(link),
            is_second,
        };
        neighbour.plug_into(host);
        neighbour
    }

    /// Takes the far end of the host's cable, which is a new one at each boot. It sends all to the host, even what is
    /// meant for 127.0.0.1.
    pub fn plug_into(&self, host: &TestHost) {
        // The last boot's cable may be gone already.
        Output::of(&mut self.command(["ip", "link", "delete", "wire0"]));
        let pid = self.holder.pid();
        let (hand_over, gateway) = match self.is_second {
            false => (format!("ip link set wire0 netns {pid}"), Self::HOST),
            true => (
                format!(
                    "ip link add eth1 type veth peer name wire0 netns {pid}
                     ip address add {}/24 dev eth1; ip link set eth1 up",
                    Self::SECOND_HOST
                ),
                Self::SECOND_HOST,
            ),
        };
        Output::of(in_network_of(host.init()).args(["sh", "-ec", &hand_over])).succeeds();
        let script = format!(
            "ip address add {}/24 dev wire0; ip link set wire0 up; ip route add default via {gateway}
             echo 1 >/proc/sys/net/ipv4/conf/wire0/route_localnet",
            self.server().ip()
        );
        Output::of(&mut self.command(["sh", "-ec", &script])).succeeds();
    }

    /// Has it answer on [`Self::server`] with `neighbour`, or for `/large` with 300,000 bytes.
    pub fn serving(self) -> Self {
        let listener =
            self.within(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, Self::PORT)).unwrap());
        let answer = |mut client: &TcpStream| {
            client.set_read_timeout(Some(Duration::from_secs(5)))?;
            let lines = BufReader::new(client).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            let page = match head.starts_with("GET /large") {
                true => "x".repeat(300_000),
                false => "neighbour".into(),
            };
            client.write_all(format!("HTTP/1.0 200 OK\r\n\r\n{page}").as_bytes())
        };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                thread::spawn(move || answer(&client));
            }
        });
        self
    }

    pub fn server(&self) -> SocketAddr {
        match self.is_second {
            false => (Self::ADDRESS, Self::PORT).into(),
            true => (Self::SECOND_ADDRESS, Self::PORT).into(),
        }
    }

    /// The targets that take a connection from the neighbour.
    pub fn reaches(&self, targets: &[SocketAddr]) -> Vec<SocketAddr> {
        self.network.reaches(targets)
    }

    pub fn command(&self, line: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = in_network_of(self.holder.pid());
        command.args(line);
        command
    }

    /// The sockets that `work` opens are the neighbour's, also after it has returned.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.network.within(work)
    }

    /// The body of a page on the test host, without its final line break.
    pub fn get(&self, port: u16, path: &str) -> io::Result<String> {
        let address = (Self::HOST, port).into();
        let mut server =
            self.within(|| TcpStream::connect_timeout(&address, Duration::from_millis(500)))?;
        server.set_read_timeout(Some(Duration::from_secs(5)))?;
        server.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        let mut answer = Vec::new();
        server.read_to_end(&mut answer)?;
        let answer = String::from_utf8_lossy(&answer);
        match answer.split_once("\r\n\r\n") {
            Some((head, body)) if head.split(' ').nth(1) == Some("200") => {
                Ok(body.trim_end().into())
            }
            _ => Err(io::Error::other(format!("the answer was {answer:?}"))),
        }
    }
}

fn in_network_of(pid: u32) -> Command {
    let mut command = Command::new("nsenter");
    command.arg(format!("--net=/proc/{pid}/ns/net"));
    command
}
