//! The node's name, as far as the daemon alone decides it.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::control_plane_faults::Damage;
use crate::support::{Daemon, Output, Sandbox};

fn with_node() -> Sandbox {
    let sandbox = Sandbox::embedded();
    sandbox.configure(json!({"node": {"enabled": true, "dataDir": sandbox.root.join("node")}}));
    sandbox.write("site/trueup.yaml", "substitute: true");
    sandbox.write("site/map.yaml", sandbox.config_map("site", "${NODE_NAME}"));
    sandbox
}

/// `trueup` on a machine of this name.
fn on_host(sandbox: &Sandbox, host: &str, args: &[&str]) -> Command {
    let mut command = Command::new("unshare");
    command
        .args([
            "--map-root-user",
            "--uts",
            "sh",
            "-ec",
            r#"hostname "$0"; exec "$@""#,
            host,
        ])
        .arg(&sandbox.binary)
        .args(args)
        .current_dir(&sandbox.root)
        .env("TRUEUP_CONFIG", &sandbox.config_file);
    command
}

#[track_caller]
fn runs_as(sandbox: &Sandbox, host: &str, name: &str) -> Daemon {
    let daemon = sandbox.start_as(on_host(sandbox, host, &["run"]));
    sandbox.stack_in_state("site", "ready");
    sandbox.sync();
    assert_eq!(sandbox.api().value("site"), name);
    let rendered = Output::of(&mut on_host(sandbox, host, &["render", "site"]));
    rendered.succeeds().says(name);
    daemon
}

#[test]
fn the_first_name_outlives_a_new_host_name_a_damaged_note_and_a_move_to_a_spare() {
    let first = with_node();
    runs_as(&first, "Press-07", "press-07").stop();
    Damage::Zeroed.strike(&first.state_dir.join("node-name"));
    runs_as(&first, "dhcp-12", "press-07").stop();
    fs::remove_file(first.state_dir.join("pki/node-kubelet.crt")).unwrap();
    let _daemon = runs_as(&first, "dhcp-13", "press-07");

    let backup = first.root.join("backup.tar.gz");
    let backup = backup.to_str().unwrap();
    first
        .run(&["backup", backup])
        .succeeds()
        .says("holds no volume");
    let spare = with_node();
    spare.configure(json!({"name": first.name, "node": {"name": "other"}}));
    spare
        .run(&["restore", backup])
        .succeeds()
        .says("node.name is other");

    let spare = with_node();
    spare.configure(json!({"name": first.name}));
    Output::of(&mut on_host(&spare, "spare", &["restore", backup]))
        .succeeds()
        .says("takes the backup's name press-07, in place of spare")
        .says("holds no volume");
    runs_as(&spare, "spare", "press-07").stop();
}
