//! The README's command with `--node`.

use std::fs;

use serde_json::json;

use super::await_page;
use crate::support::{DAEMON_USER, Signal, TestHost, eventually};

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn one_command_of_the_readme_leads_to_a_page() {
    let readme = include_str!("../../../README.md");
    let line = |start: &str| {
        readme
            .lines()
            .find_map(|line| line.strip_prefix(start))
            .expect(start)
    };
    let args = line("sudo target/debug/trueup run ").replace("target/demo", "state");
    let host = TestHost::boot();
    host.sandbox.configure(json!({"node": null}));
    host.sh(&format!("cp -r {}/examples .", env!("CARGO_MANIFEST_DIR")))
        .succeeds();

    host.spawn(host.command(["trueup", "run"].into_iter().chain(args.split(' '))));
    let page = "<h1>The shop is open</h1>";
    await_page(&host, line("curl "), page);
    host.await_health();
    assert_eq!(host.sandbox.status()["notices"], json!([]));

    let daemon = || {
        host.processes()
            .into_iter()
            .find(|(_, line)| line.starts_with("trueup") && line.contains("--beside-node"))
    };
    let (first, words) = daemon().unwrap();
    let status = fs::read_to_string(format!("/proc/{first}/status")).unwrap();
    assert!(
        status.contains(&format!("Uid:\t{DAEMON_USER}\t")),
        "it runs as the state directory's owner"
    );
    host.kill(words.trim_end());
    eventually("the daemon is back", || daemon().is_some());

    let root = host
        .processes()
        .into_iter()
        .find(|(_, line)| line.starts_with("trueup run") && !line.contains("--beside-node"));
    let root = rustix::process::Pid::from_raw(root.unwrap().0 as i32).unwrap();
    rustix::process::kill_process(root, Signal::INT).unwrap();
    eventually("both have stopped", || host.pid_of("trueup").is_none());
    assert_eq!(host.pid_of("kubelet").or(host.pid_of("etcd")), None);
    assert_eq!(host.curl(line("curl ")).as_deref(), Ok(page));
}
