//! A real node, on a throwaway host of its own. It needs root and the Debian packages that `.ci/run` installs.
//!
//! ```ignore
//! let mut host = TestHost::boot();
//! host.sandbox.write("web.yaml", deployment_that_runs(BUSYBOX));
//! host.start();
//! host.await_health();
//! assert_eq!(host.curl("http://127.0.0.1:30080"), Ok("hello".into()));
//! ```
//!
//! The sandbox's `write`, `api`, `status` and `kubectl` work from outside, as on any other cluster. The daemon runs as
//! [`DAEMON_USER`], and the node as root. Never start a kubelet anywhere else: it changes kernel settings.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::process::{Pid, kill_process};
use serde_json::json;

use super::programs::link_or_copy;
use super::{Daemon, Disk, Output, Sandbox, Signal, eventually, programs};

/// It is on every node: `sh`, `sleep`, `httpd`, `wget`, `nslookup` and the like.
pub const BUSYBOX: &str = "localhost/trueup/busybox:1";
pub const DAEMON_USER: u32 = 4242;
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/support/host.sh");
const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

pub struct TestHost {
    /// `None` while the power is off.
    boot: Option<Boot>,
    /// The network namespace of this boot, for the relay to the apiserver.
    network: Arc<Mutex<Option<File>>>,
    started: Mutex<Vec<Daemon>>,
    /// `None` if it has all that the machine has.
    small: Option<(Hardware, Disk)>,
    pub sandbox: Sandbox,
}

/// The limits of a small box. Its programs see them as they would see a real machine's.
#[derive(Clone, Copy)]
pub struct Hardware {
    /// The size of `/var`, which holds the state directory, the node's data and the logs.
    pub disk_mib: u64,
    pub memory_mib: u64,
    pub process_ids: u64,
}

struct Boot {
    /// The host ends when the input of this closes, so it never outlives the tests.
    script: Child,
    /// The host's process 1, by the id that it has outside.
    init: u32,
    /// The link `/proc/PID/ns/pid` of its processes.
    namespace: PathBuf,
}

impl TestHost {
    /// All that run while the node does, as [`Self::pid_of`] takes them.
    pub const PROCESSES: [&str; 10] = [
        "trueup run",
        "trueup node",
        "etcd",
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
        "containerd",
        "kubelet",
        "kube-proxy",
        "coredns",
    ];

    /// Boots a host with the product's defaults and the node turned on. Nothing of trueup runs yet.
    pub fn boot() -> Self {
        Self::boot_from(Sandbox::with_defaults(), None)
    }

    /// Boots as [`Self::boot`] does, with a disk whose power can be cut.
    pub fn boot_with(hardware: Hardware) -> Self {
        let mut sandbox = Sandbox::with_defaults();
        let disk = Disk::at(&sandbox, sandbox.root.join("disk/var"), hardware.disk_mib);
        sandbox.state_dir = disk.folder().join("lib/trueup");
        sandbox.kubeconfig = sandbox.state_dir.join("admin.kubeconfig");
        sandbox.configure(json!({"stateDir": sandbox.state_dir}));
        let host = Self::boot_from(sandbox, Some((hardware, disk)));
        host.disk().sync();
        host
    }

    fn boot_from(sandbox: Sandbox, small: Option<(Hardware, Disk)>) -> Self {
        // The build directory may be closed to the daemon's user.
        let bin = sandbox.root.join("bin");
        fs::create_dir(&bin).unwrap();
        link_or_copy(programs::trueup(), &bin.join("trueup"));
        for program in programs::for_a_node().into_iter().chain(other_containerd()) {
            link_or_copy(&program, &bin.join(program.file_name().unwrap()));
        }
        fs::create_dir_all(&sandbox.state_dir).unwrap();
        chown(&sandbox.state_dir, Some(DAEMON_USER), Some(DAEMON_USER)).unwrap();
        sandbox.configure(json!({
            "prune": {"delay": "0s"},
            "programs": {"binDir": bin},
            "node": {"enabled": true},
        }));
        let mut host = Self {
            boot: None,
            network: Arc::default(),
            started: Mutex::default(),
            small,
            sandbox,
        };
        host.relay_apiserver();
        host.power_on();
        host
    }

    /// OpenSSH's programs work only for a user who has a name, as the packages give the daemon's.
    pub fn name_daemon_user(&self) {
        let entry = format!("trueup:x:{DAEMON_USER}:{DAEMON_USER}::/nonexistent:/bin/false");
        self.sh(&format!("echo {entry} >>/etc/passwd")).succeeds();
    }

    /// Starts the daemon and the node, and waits until the Node is Ready.
    #[track_caller]
    pub fn start(&self) {
        self.start_node();
        self.start_daemon();
        self.await_ready_node();
    }

    /// `trueup run`, without waiting for it.
    pub fn start_daemon(&self) {
        self.spawn(self.as_daemon_user(&["run"]));
    }

    /// A `trueup` command, as the daemon's unit would run it.
    pub fn as_daemon_user(&self, args: &[&str]) -> Command {
        let user = [
            format!("--reuid={DAEMON_USER}"),
            format!("--regid={DAEMON_USER}"),
        ];
        let mut command = self.command(["setpriv", &user[0], &user[1], "--clear-groups", "trueup"]);
        command.args(args);
        // As on a machine that downloads through one. Nothing within the cluster may go there.
        command.env("HTTPS_PROXY", "http://127.0.0.1:9");
        command
            .env("HOME", "/")
            .env("TRUEUP_STATE_DIR", &self.sandbox.state_dir);
        command
    }

    /// `trueup node run`, without waiting for it.
    pub fn start_node(&self) {
        self.spawn(self.node_command());
    }

    pub fn node_command(&self) -> Command {
        // As on a hardened machine.
        self.command(["sh", "-c", "umask 077; exec trueup node run"])
    }

    /// Runs a command until the host ends. What it prints goes to the sandbox's log.
    pub fn spawn(&self, command: Command) {
        let process = Daemon::spawn(command, &self.sandbox.log_file);
        self.started.lock().unwrap().push(process);
    }

    /// Waits for the Node. After a reboot the Node looks Ready before it is, so this also asks the kubelet.
    #[track_caller]
    pub fn await_ready_node(&self) {
        eventually("the kubelet answers", || {
            self.curl("http://127.0.0.1:10248/healthz")
        });
        eventually("the apiserver is ready", || {
            self.sandbox.kubeconfig.exists() && self.sandbox.api().is_ready()
        });
        let api = self.sandbox.api();
        eventually("the Node is Ready", || {
            let nodes = api.list("Node");
            let mut conditions = nodes
                .iter()
                .flat_map(|node| super::each(&node["status"]["conditions"]));
            conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
        });
    }

    /// Passes the boot gate, `status --wait --healthy`.
    #[track_caller]
    pub fn await_health(&self) {
        self.sandbox
            .run(&["status", "--wait", "180s", "--healthy"])
            .succeeds();
    }

    /// Kills everything at once, and boots on the same disk. Nothing of trueup runs afterwards.
    pub fn reboot(&mut self) {
        self.power_off();
        self.power_on();
    }

    /// Kills everything at once, and loses what was not synced. The disk can then be read until [`Self::power_on`].
    pub fn cut_power(&mut self) {
        self.disk().cut_power();
        self.power_off();
        self.disk().power_on();
    }

    pub fn disk(&self) -> &Disk {
        &self
            .small
            .as_ref()
            .expect("the host was booted with hardware")
            .1
    }

    /// A program on the host, as root, with the sandbox's config, and with `trueup` on `PATH`.
    pub fn command(&self, line: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let Sandbox {
            root, config_file, ..
        } = &self.sandbox;
        let mut command = Command::new(SCRIPT);
        command
            .args(["enter", &self.running().init.to_string()])
            .args(line)
            .current_dir(root)
            .env_clear()
            .env(
                "PATH",
                format!("{}:{SYSTEM_PATH}", root.join("bin").display()),
            )
            .env("TRUEUP_CONFIG", config_file)
            .envs(std::env::var("TRUEUP_LOG_LEVEL").map(|level| ("TRUEUP_LOG_LEVEL", level)));
        command
    }

    /// Runs a shell script on the host to its end.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Output {
        Output::of(&mut self.command(["sh", "-ec", script]))
    }

    /// The page, without its final line break, or curl's complaint.
    pub fn curl(&self, url: &str) -> Result<String, String> {
        let output = Output::of(&mut self.command(["curl", "-fsS", "--max-time", "3", url]));
        match output.code {
            0 => Ok(output.stdout.trim_end().into()),
            _ => Err(output.stderr),
        }
    }

    /// A path of the host's, such as `/var/lib/trueup-node`, as the test can reach it during this boot.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.running().init).into()
    }

    /// The host's processes outside containers, by outside id, with their command lines less the program's folder.
    pub fn processes(&self) -> Vec<(u32, String)> {
        let describe = |entry: fs::DirEntry| {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            let is_here =
                fs::read_link(entry.path().join("ns/pid")).ok()? == self.running().namespace;
            let line = fs::read_to_string(entry.path().join("cmdline"))
                .ok()
                .filter(|_| is_here)?;
            let (program, args) = line.split_once('\0')?;
            Some((
                pid,
                format!(
                    "{} {}",
                    program.rsplit('/').next()?,
                    args.replace('\0', " ")
                ),
            ))
        };
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(describe)
            .collect()
    }

    /// The process whose command line starts with these words, such as `kubelet`, `trueup run` or `trueup node`.
    pub fn pid_of(&self, words: &str) -> Option<u32> {
        let start = format!("{words} ");
        let mut processes = self.processes().into_iter();
        // The node asks each of its programs for its version, in a process of the same name.
        processes
            .find(|(_, line)| line.starts_with(&start) && !line.ends_with(" --version "))
            .map(|(pid, _)| pid)
    }

    /// Signals that process once it runs, and waits until it has ended.
    #[track_caller]
    pub fn end(&self, words: &str, signal: Signal) {
        let pid = eventually(&format!("{words} runs"), || self.pid_of(words));
        kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
        // Its command line goes with its first thread, but its locks only with the last.
        eventually(&format!("{words} has ended"), || {
            let status = fs::read_to_string(format!("/proc/{pid}/status"));
            status.map_or(true, |it| {
                it.contains("State:\tZ") && it.contains("Threads:\t1\n")
            })
        });
    }

    /// Ends a process with `kill -9`.
    #[track_caller]
    pub fn kill(&self, words: &str) {
        self.end(words, Signal::KILL);
    }

    pub fn is_on(&self) -> bool {
        self.boot.is_some()
    }

    /// The host's process 1, by the id that it has outside.
    pub(super) fn init(&self) -> u32 {
        self.running().init
    }

    fn running(&self) -> &Boot {
        self.boot.as_ref().expect("the power is on")
    }

    pub fn power_on(&mut self) {
        let mut script = Command::new(SCRIPT)
            .arg("boot")
            .arg(self.sandbox.root.join("disk"))
            .args(["sh", "-c", "echo up; cat >/dev/null"])
            .env("PATH", SYSTEM_PATH)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut said = String::new();
        BufReader::new(script.stdout.take().unwrap())
            .read_line(&mut said)
            .unwrap();
        assert_eq!(said, "up\n", "the test host did not boot");
        // The script runs unshare, and that process 1.
        let init = only_child(only_child(script.id()));
        *self.network.lock().unwrap() = Some(File::open(format!("/proc/{init}/ns/net")).unwrap());
        self.boot = Some(Boot {
            namespace: fs::read_link(format!("/proc/{init}/ns/pid")).unwrap(),
            script,
            init,
        });
        if let Some((hardware, _)) = self.small {
            self.confine(hardware);
        }
    }

    /// The cgroups set the limits, and the two files tell the kubelet of them.
    fn confine(&self, hardware: Hardware) {
        let (kib, process_ids) = (hardware.memory_mib << 10, hardware.process_ids);
        self.sh(&format!(
            "echo {kib}K >/sys/fs/cgroup/memory/memory.limit_in_bytes
             sed -E 's/^(Mem(Total|Free|Available): *)[0-9]+/\\1{kib}/' /proc/meminfo >/run/meminfo
             mount --bind /run/meminfo /proc/meminfo
             echo {process_ids} | tee /sys/fs/cgroup/pids/pids.max >/run/sysctl/kernel/pid_max
             mount --bind /run/sysctl/kernel/pid_max /proc/sys/kernel/pid_max"
        ))
        .succeeds();
    }

    /// Kills everything at once. The disk keeps all that was written.
    pub fn power_off(&mut self) {
        *self.network.lock().unwrap() = None;
        if let Some(mut boot) = self.boot.take() {
            // nsenter stops itself when its child is stopped, and the host cannot end until it has reaped that child.
            for process in self.started.get_mut().unwrap() {
                process.signal(Signal::CONT);
            }
            let cgroups = fs::read_to_string(format!("/proc/{}/cgroup", boot.init));
            let cgroups = cgroups.unwrap_or_default();
            let freezer = cgroups.lines().find_map(|it| it.split_once(":freezer:"));
            drop(boot.script.stdin.take());
            while let Ok(None) = boot.script.try_wait() {
                thread::sleep(std::time::Duration::from_millis(20));
                if let Some((_, own)) = freezer {
                    thaw(Path::new(&format!("/sys/fs/cgroup/freezer{own}/kubepods")));
                }
            }
        }
        self.started.get_mut().unwrap().clear();
    }

    /// The admin's kubeconfig names a port on loopback, so the same port out here leads to the one in there.
    fn relay_apiserver(&self) {
        let port = self.sandbox.config()["controlPlane"]["port"]
            .as_u64()
            .unwrap() as u16;
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let network = self.network.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let network = network.clone();
                thread::spawn(move || relay(&client, &network, port));
            }
        });
    }
}

impl Drop for TestHost {
    fn drop(&mut self) {
        if thread::panicking() && self.sandbox.kubeconfig.exists() {
            let mut kubectl = self.sandbox.kubectl_command();
            kubectl.args([
                "get",
                "nodes,pods,services,pvc,events",
                "-A",
                "-o",
                "wide",
                "--request-timeout=5s",
            ]);
            eprintln!("--- the cluster\n{}", Output::of(&mut kubectl).text());
        }
        self.power_off();
    }
}

/// The programs in the folder `TRUEUP_TEST_CONTAINERD`, which then stand in for the machine's.
fn other_containerd() -> Vec<PathBuf> {
    let folder = std::env::var_os("TRUEUP_TEST_CONTAINERD").map(PathBuf::from);
    let programs = |folder: PathBuf| {
        ["containerd", "containerd-shim-runc-v2", "ctr"].map(|name| folder.join(name))
    };
    folder.into_iter().flat_map(programs).collect()
}

/// In cgroup v1 a frozen process does not die until it is thawed.
fn thaw(cgroup: &Path) {
    for inner in fs::read_dir(cgroup).into_iter().flatten().flatten() {
        if inner.file_name() == "freezer.state" {
            let _ = fs::write(inner.path(), "THAWED");
        } else if inner.path().is_dir() {
            thaw(&inner.path());
        }
    }
}

fn only_child(parent: u32) -> u32 {
    let child = |entry: fs::DirEntry| {
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        let pid = entry.file_name().to_str()?.parse().ok();
        pid.filter(|_| status.contains(&format!("\nPPid:\t{parent}\n")))
    };
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .find_map(child)
        .expect("a child")
}

/// Moves the calling thread into the host's network for good.
#[allow(unsafe_code)]
fn relay(client: &TcpStream, network: &Mutex<Option<File>>, port: u16) -> io::Result<()> {
    match &*network.lock().unwrap() {
        // SAFETY: the descriptor is open, and the call changes nothing but this thread's network.
        Some(network) if unsafe { libc::setns(network.as_raw_fd(), libc::CLONE_NEWNET) } == 0 => {}
        _ => return Ok(()),
    }
    let server = &TcpStream::connect(("127.0.0.1", port))?;
    let pass_on = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = to.set_nodelay(true);
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    };
    thread::scope(|scope| {
        scope.spawn(|| pass_on(client, server));
        pass_on(server, client);
    });
    Ok(())
}
