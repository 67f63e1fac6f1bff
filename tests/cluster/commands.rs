//! The commands, their exit codes, and their manners on a terminal.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::{Daemon, Output, Sandbox, eventually, programs};

/// A node whose daemon runs, though its cluster never appears.
fn without_cluster() -> Sandbox {
    let sandbox = Sandbox::offline();
    sandbox.configure(json!({"kubeconfig": sandbox.root.join("absent")}));
    sandbox
}

#[test]
fn exit_codes_tell_a_wrong_call_from_a_missing_daemon() {
    let sandbox = Sandbox::offline();
    for command in [
        &["status"][..],
        &["sync"],
        &["prune"],
        &["pause"],
        &["resume"],
        &["rollback", "a"],
    ] {
        let output = sandbox.run(command).exits(3).says("no daemon");
        assert_eq!(output.stdout, "");
    }
    sandbox.run(&["history", "a"]).exits(1);
    sandbox.run(&["diff"]).exits(2).says("no apiserver");
    sandbox.run(&["status", "--wait", "5"]).exits(2).says("30s");
    sandbox.configure(json!({"prun": {}}));
    for command in ["run", "apply", "status", "config", "diff"] {
        sandbox
            .run(&[command])
            .exits(2)
            .says("did you mean `prune`");
    }
    assert!(!sandbox.state_dir.exists());
}

#[test]
fn a_closed_pipe_is_no_error_and_a_full_disk_is() {
    let sandbox = Sandbox::offline();
    for command in [
        &["config"][..],
        &["man"],
        &["completions", "bash"],
        &["--help"],
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = sandbox
            .command(command)
            .stdout(writer)
            .stderr(Stdio::piped())
            .output()
            .unwrap();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{command:?}: {output:?}"
        );
    }
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    assert_eq!(
        sandbox
            .command(["config"])
            .stdout(full)
            .output()
            .unwrap()
            .status
            .code(),
        Some(1)
    );
}

#[test]
fn the_shipped_config_file_shows_every_key_with_its_default() {
    let sandbox = Sandbox::offline();
    let shipped = include_str!("../../config/config.yaml").lines();
    let lines = shipped
        .filter(|line| !line.starts_with("##"))
        .map(|line| line.strip_prefix('#').unwrap_or(line));
    let uncommented: serde_json::Value =
        serde_yaml::from_str(&lines.collect::<Vec<_>>().join("\n")).unwrap();
    fs::write(
        &sandbox.config_file,
        include_str!("../../config/config.yaml"),
    )
    .unwrap();
    let paths = "--state-dir /var/lib/trueup --dir /usr/lib/trueup/manifests.d --dir /etc/trueup/manifests.d";
    let args: Vec<_> = ["config", "-o", "json"]
        .into_iter()
        .chain(paths.split(' '))
        .collect();
    assert_eq!(sandbox.run(&args).succeeds().json(), uncommented);
}

#[test]
fn the_manual_names_every_command_and_flag() {
    let (sandbox, manual) = (
        Sandbox::offline(),
        include_str!("../../docs/reference/commands.md"),
    );
    let help = sandbox.run(&["--help"]).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<_> = listed
        .filter(|line| !line.starts_with("   "))
        .map_while(|line| line.split_whitespace().next())
        .collect();
    assert!(commands.contains(&"status"));
    for command in commands.into_iter().filter(|command| *command != "help") {
        assert!(
            manual.contains(&format!("`{command}")),
            "docs/reference/commands.md lacks {command}"
        );
        let help = sandbox.run(&[command, "--help"]).stdout;
        for flag in help
            .lines()
            .filter_map(|line| line.split_whitespace().next())
        {
            assert!(
                !flag.starts_with("--") || manual.contains(flag),
                "docs/reference/commands.md lacks {command} {flag}"
            );
        }
    }
}

#[test]
fn the_socket_is_private_and_works_under_a_long_path_and_after_a_kill() {
    let sandbox = without_cluster();
    let state_dir = sandbox.root.join("long".repeat(40));
    sandbox.configure(json!({"stateDir": state_dir}));
    let daemon = sandbox.start();
    assert_eq!(
        state_dir
            .join("control.sock")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    sandbox.run(&["run"]).exits(1).says("locked");
    sandbox.run(&["apply"]).exits(1).says("trueup sync");
    assert_eq!(sandbox.status()["live"], true);
    daemon.kill();
    sandbox.run(&["status"]).exits(3);
    sandbox.start().stop();
}

#[test]
fn a_socket_that_may_not_be_opened_is_a_permission_error() {
    let sandbox = without_cluster();
    let _daemon = sandbox.start();
    // The build directory may be closed to the other user.
    let public = tempfile::tempdir().unwrap();
    fs::set_permissions(&public, fs::Permissions::from_mode(0o755)).unwrap();
    Output::of(
        Command::new("cp")
            .arg(programs::trueup())
            .arg(public.path()),
    )
    .succeeds();
    let mut status = Command::new(public.path().join("trueup"));
    status
        .args(["status", "--config", "/dev/null", "--state-dir"])
        .arg(&sandbox.state_dir)
        .current_dir("/");
    if rustix::process::geteuid().is_root() {
        status.uid(65534).gid(65534);
    } else {
        fs::set_permissions(
            sandbox.state_dir.join("control.sock"),
            fs::Permissions::from_mode(0o0),
        )
        .unwrap();
    }
    Output::of(&mut status).exits(1).says("permission denied");
}

#[test]
fn status_waits_for_a_starting_daemon_and_outlives_a_stopped_one() {
    let sandbox = Sandbox::attached();
    sandbox.write("shop.yaml", sandbox.config_map("a", "1"));
    let waiting = Daemon::spawn(
        sandbox.command(["status", "--wait", "90s"]),
        &sandbox.root.join("wait.log"),
    );
    let daemon = sandbox.start();
    assert!(waiting.wait().success());

    sandbox.api().patch(
        "ConfigMap/a",
        "kubectl-edit",
        &json!({"data": {"value": "2"}}),
    );
    let object = || sandbox.run(&["status", "ConfigMap/a", "-o", "json"]).json();
    eventually("the drift is on record", || {
        object()["lastDrift"]["by"] == "kubectl-edit"
    });
    sandbox
        .run(&["status", "configmap/a", "--wait", "90s"])
        .succeeds()
        .says("shop.yaml:2")
        .says("kubectl-edit");

    sandbox.write("broken.yaml", "kind: [");
    sandbox
        .run(&["sync"])
        .exits(1)
        .says("NOT CONVERGED")
        .says("broken.yaml:1");
    sandbox
        .run(&["status", "shop", "--healthy"])
        .succeeds()
        .says("ConfigMap/");
    sandbox
        .run(&["status", "broken", "--wait", "100ms"])
        .exits(1);
    sandbox
        .run(&["status", "shopp"])
        .exits(1)
        .says("did you mean `shop`");

    daemon.stop();
    sandbox
        .run(&["status"])
        .exits(3)
        .says("NO DAEMON")
        .says("broken.yaml:1");
    assert_eq!(sandbox.status()["live"], false);
    sandbox
        .run(&["history", "shop"])
        .succeeds()
        .says("added ConfigMap/");
}

#[test]
fn diff_shows_what_apply_then_does() {
    let sandbox = Sandbox::attached();
    let web = |image: &str| {
        let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "web", "image": image}]}});
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "namespace": "@NS@"},
            "spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template},
        })
    };
    sandbox.write("web.json", web("web:1"));
    sandbox.write("old.yaml", sandbox.config_map("old", "1"));
    sandbox.run(&["diff"]).exits(1).says("2 to create");
    assert!(!sandbox.api().exists("ConfigMap/old"));
    sandbox.run(&["apply"]).succeeds();
    sandbox.run(&["diff"]).succeeds().says("Nothing to change");

    sandbox.write("web.json", web("web:2"));
    sandbox.remove("old.yaml");
    let diff = sandbox
        .run(&["diff"])
        .exits(1)
        .says("(restarts pods)")
        .says("1 to change, 1 to delete");
    diff.says(r#"~ spec.template.spec.containers[web].image: "web:1" -> "web:2""#);
    let json = sandbox.run(&["diff", "web", "-o", "json"]).exits(1).json();
    assert_eq!(
        json["changes"][0]["fields"].as_array().unwrap().len(),
        1,
        "{json}"
    );
    sandbox.run(&["apply"]).succeeds();
    assert!(sandbox.api().exists("ConfigMap/old"));
    sandbox.run(&["apply", "--prune"]).succeeds();
    assert!(!sandbox.api().exists("ConfigMap/old"));

    sandbox.write("bad.yaml", sandbox.config_map("Not_A_Name", "1"));
    sandbox.write("new.yaml", sandbox.config_map("new", "1"));
    sandbox
        .run(&["diff"])
        .exits(2)
        .says("Not_A_Name")
        .says("1 to create");
    sandbox.run(&["apply"]).exits(1).says("Not_A_Name");
    assert!(sandbox.api().exists("ConfigMap/new"));
}

#[test]
fn apply_takes_the_examples_to_an_embedded_control_plane_and_stops_it() {
    let sandbox = Sandbox::embedded();
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/manifests");
    let status = sandbox
        .run(&["apply", "--dir", examples, "-o", "json"])
        .succeeds()
        .json();
    assert_eq!(status["objects"], 6);
    assert_eq!(status["healthy"], true);
    let port = sandbox.config()["controlPlane"]["port"].as_u64().unwrap() as u16;
    assert!(std::net::TcpStream::connect(("127.0.0.1", port)).is_err());
}

#[test]
fn colour_needs_a_terminal_and_no_name_can_drive_one() {
    let sandbox = without_cluster();
    sandbox.write("a\x1b[2J\nERROR forged.yaml", "kind: [");
    let _daemon = sandbox.start();
    let piped = eventually("the fault shows", || {
        Some(sandbox.run(&["status"]).stdout).filter(|it| it.contains("forged"))
    });
    for text in [
        piped,
        sandbox.log(),
        sandbox.run(&["check"]).exits(1).says("forged").text(),
    ] {
        assert!(
            !text.contains('\x1b') && !text.contains("\nERROR forged"),
            "{text:?}"
        );
    }
    let on_terminal = |no_color: &str| {
        let mut script = Command::new("script");
        script
            .args(["-qc", "\"$TRUEUP\" status", "/dev/null"])
            .env("TRUEUP", programs::trueup());
        script
            .env("TRUEUP_CONFIG", &sandbox.config_file)
            .env_remove("TRUEUP_STATE_DIR");
        Output::of(script.env("TERM", "xterm").env("NO_COLOR", no_color))
            .says("NOT CONVERGED")
            .stdout
    };
    let coloured = on_terminal("");
    assert!(
        coloured.contains("\x1b[31m") && !coloured.contains("\x1b[2J"),
        "{coloured:?}"
    );
    assert!(!on_terminal("1").contains('\x1b'));
}
