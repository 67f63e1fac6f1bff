//! Another machine on a test host's network. It outlasts the host's reboots, and reaches nothing else.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::AsFd;
use std::process::Command;
use std::thread;
use std::time::Duration;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{Daemon, Output, TestHost, eventually};

pub struct Neighbour {
    /// Keeps the network namespace alive.
    holder: Daemon,
    network: File,
}

impl Neighbour {
    pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 20);
    /// The test host's address.
    pub const HOST: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 10);

    pub fn of(host: &TestHost) -> Self {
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
            network: File::open(link).unwrap(),
        };
        neighbour.plug_into(host);
        neighbour
    }

    /// Takes the far end of the host's cable, which is a new one at each boot.
    pub fn plug_into(&self, host: &TestHost) {
        // The last boot's cable may be gone already.
        Output::of(&mut self.command(["ip", "link", "delete", "wire0"]));
        let mut hand_over = in_network_of(host.init());
        hand_over.args([
            "ip",
            "link",
            "set",
            "wire0",
            "netns",
            &self.holder.pid().to_string(),
        ]);
        Output::of(&mut hand_over).succeeds();
        let script = format!(
            "ip address add {}/24 dev wire0; ip link set wire0 up",
            Self::ADDRESS
        );
        Output::of(&mut self.command(["sh", "-ec", &script])).succeeds();
    }

    pub fn command(&self, line: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = in_network_of(self.holder.pid());
        command.args(line);
        command
    }

    /// The sockets that `work` opens are the neighbour's, also after it has returned.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| {
            let moved = scope.spawn(|| {
                move_into_link_name_space(self.network.as_fd(), Some(LinkNameSpaceType::Network))
                    .unwrap();
                work()
            });
            moved.join().unwrap()
        })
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
