//! Files as they really change, under a running daemon whose resync is an hour away.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::json;

use super::{becomes, shell};
use crate::support::{Sandbox, Signal, eventually};

#[test]
fn a_half_written_file_is_never_applied() {
    let node = Sandbox::attached();
    node.write(
        "a.yaml",
        node.config_map("a", "1") + &node.config_map("b", "1"),
    );
    let _daemon = node.start();
    node.converge();
    let audit = node.audit().starting_now();
    let next = node.config_map("a", "2") + &node.config_map("b", "1");
    let (head, tail) = next.split_at(next.rfind("data:\n  value: \"2").unwrap());
    let mut slow = File::create(node.manifests.join("a.yaml")).unwrap();
    slow.write_all(head.as_bytes()).unwrap();
    node.status_when("the stack waits", |status| {
        status["stacks"][0]["state"] == "waiting"
    });
    node.run(&["sync"]).exits(1);
    assert!(audit.writes().is_empty());
    slow.write_all(tail.as_bytes()).unwrap();
    drop(slow);
    becomes(&node, "a", "2");

    File::create(node.manifests.join("a.yaml")).unwrap();
    node.status_when("the empty file is a fault", |status| {
        status["stacks"][0]["state"] == "failed"
    });
    assert_eq!(audit.writes().len(), 1, "{:?}", audit.writes());
}

#[test]
fn saves_that_remove_the_file_delete_nothing() {
    let node = Sandbox::attached();
    node.configure(json!({"prune": {"delay": null}}));
    node.write("a.yaml", node.config_map("a", "first"));
    node.write("other.yaml", node.config_map("other", "1"));
    let _daemon = node.start();
    node.converge();
    let audit = node.audit().starting_now();
    for (value, script) in [
        (
            "vim",
            "touch .a.yaml.swp 4913; rm 4913; mv a.yaml a.yaml~; sed s/first/vim/ a.yaml~ >a.yaml; rm a.yaml~",
        ),
        (
            "git",
            "sed s/vim/git/ a.yaml >../next; rm a.yaml; cat ../next >a.yaml",
        ),
        ("sed", "sed -i s/git/sed/ a.yaml"),
        (
            "rsync",
            "sed s/sed/rsync/ a.yaml >.b.yaml.Xy12; rm a.yaml; touch -d @0 .b.yaml.Xy12; mv .b.yaml.Xy12 b.yaml",
        ),
    ] {
        shell(&node.manifests, script);
        becomes(&node, "a", value);
    }
    node.converge();
    assert!(audit.deletes().is_empty());
    assert_eq!(audit.writes().len(), 4, "{:?}", audit.writes());
}

#[test]
fn swapped_links_are_applied_though_every_mtime_is_the_same() {
    let node = Sandbox::attached();
    for version in ["1", "2", "3"] {
        node.write(
            node.root.join(format!("v{version}/a.yaml")),
            node.config_map("a", version),
        );
    }
    node.write(node.root.join("v2/b.yaml"), node.config_map("b", "1"));
    shell(
        &node.root,
        "touch -d @0 v*/*; rmdir manifests; ln -s v1 manifests",
    );
    let _daemon = node.start();
    becomes(&node, "a", "1");
    shell(&node.root, "ln -s v2 next; mv -T next manifests");
    becomes(&node, "a", "2");
    shell(
        &node.root,
        "ln -s ../v3/a.yaml v2/.next; mv -T v2/.next v2/a.yaml",
    );
    becomes(&node, "a", "3");
    shell(
        &node.root,
        "sed 's/\"3\"/\"4\"/' v3/a.yaml >next; cat next >v3/a.yaml; touch -d @0 v3/a.yaml",
    );
    becomes(&node, "a", "4");
    shell(&node.root, "rm v3/a.yaml");
    node.status_when("the dangling link is a fault", |status| {
        status["stacks"][0]["state"] == "failed"
    });
    assert!(node.audit().deletes().is_empty());
}

#[test]
fn an_overflow_of_events_loses_no_change() {
    let node = Sandbox::attached();
    node.write("a.yaml", node.config_map("a", "1"));
    let daemon = node.start();
    node.converge();
    daemon.signal(Signal::STOP);
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let names = [node.write(".0", ""), node.manifests.join(".1")];
    for turn in 0..limit.trim().parse::<usize>().unwrap() {
        fs::rename(&names[turn % 2], &names[1 - turn % 2]).unwrap();
    }
    node.write("x/y/b.yaml", node.config_map("b", "1"));
    daemon.signal(Signal::CONT);
    becomes(&node, "b", "1");
    node.write("x/y/b.yaml", node.config_map("b", "2"));
    becomes(&node, "b", "2");
}

/// Runs the daemon in a user namespace of its own, where limits can be lowered for the daemon alone.
fn confined(node: &Sandbox, prelude: &str) -> Command {
    let (run, mut command) = (node.command(["run"]), Command::new("unshare"));
    command.args([
        "--user",
        "--map-root-user",
        "--mount",
        "sh",
        "-ec",
        &format!("{prelude}; exec \"$0\" run"),
    ]);
    command
        .arg(run.get_program())
        .env("TRUEUP_CONFIG", &node.config_file)
        .env_remove("TRUEUP_STATE_DIR");
    command
}

#[test]
#[ignore = "needs user namespaces"]
fn without_inotify_the_files_are_polled_and_the_status_says_so() {
    for limit in ["max_inotify_instances", "max_inotify_watches"] {
        let node = Sandbox::attached();
        node.write("a.yaml", node.config_map("a", "1"));
        let _daemon = node.start_as(confined(&node, &format!("echo 0 >/proc/sys/user/{limit}")));
        becomes(&node, "a", "1");
        node.run(&["status"]).says("polled");
        node.write("a.yaml", node.config_map("a", "2"));
        becomes(&node, "a", "2");
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn a_volume_that_is_mounted_late_is_read_at_once() {
    let node = Sandbox::attached();
    node.write(node.root.join("volume/a.yaml"), node.config_map("a", "1"));
    let daemon = node.start_as(confined(&node, "true"));
    node.converge();
    let enter = format!(
        "nsenter --target {} --user --mount --preserve-credentials",
        daemon.pid()
    );
    shell(
        &node.root,
        &format!("{enter} mount --bind \"$PWD/volume\" \"$PWD/manifests\""),
    );
    becomes(&node, "a", "1");
}

#[test]
fn an_unreadable_file_or_folder_is_a_fault() {
    let node = Sandbox::offline();
    node.write("a.yaml", node.config_map("a", "1"));
    node.write("b/c/d.yaml", node.config_map("b", "1"));
    shell(&node.manifests, "chmod 0 a.yaml b/c");
    let (check, mut unprivileged) = (node.command(["check"]), Command::new("setpriv"));
    unprivileged
        .args(["--bounding-set=-all", "--inh-caps=-all"])
        .arg(check.get_program())
        .arg("check");
    unprivileged.env("TRUEUP_CONFIG", &node.config_file);
    let mut command = if node.root.metadata().unwrap().uid() == 0 {
        unprivileged
    } else {
        check
    };
    let output = crate::support::Output::of(&mut command);
    shell(&node.manifests, "chmod 700 b/c");
    output
        .exits(1)
        .says("a.yaml: error: cannot be read")
        .says("b/c: error: cannot be read");
}

#[test]
fn a_copied_and_edited_file_is_reported_under_both_names_and_the_owner_keeps_the_object() {
    let node = Sandbox::attached();
    node.write("original.yaml", node.config_map("a", "1"));
    let _daemon = node.start();
    node.converge();
    let audit = node.audit().starting_now();
    node.write(
        "copy.yaml",
        node.config_map("a", "2") + &node.config_map("b", "1"),
    );
    becomes(&node, "b", "1");
    let stacks = node.run(&["sync", "-o", "json"]).exits(1).json()["stacks"].to_string();
    assert!(
        stacks.contains("original.yaml") && stacks.contains("copy.yaml"),
        "{stacks}"
    );
    node.run(&["check"])
        .exits(1)
        .says("original.yaml")
        .says("copy.yaml");
    assert!(
        audit.writes().iter().all(|write| write.name == "b"),
        "{:?}",
        audit.writes()
    );
}

#[test]
fn a_skip_file_freezes_objects_and_prunes_none() {
    let node = Sandbox::attached();
    node.write("top.yaml", node.config_map("top", "1"));
    node.write("s/frozen.yaml", node.config_map("frozen", "1"));
    node.write(
        "s/rest.yaml",
        node.config_map("rest", "1") + &node.config_map("gone", "1"),
    );
    let _daemon = node.start();
    node.converge();
    shell(&node.manifests, "touch top.yaml.skip s/frozen.yaml.skip");
    node.converge();
    node.write("top.yaml", node.config_map("top", "2"));
    node.remove("s/frozen.yaml");
    node.api().patch(
        "ConfigMap/frozen",
        "someone",
        &json!({"data": {"value": "edited"}}),
    );
    node.write("s/rest.yaml", node.config_map("rest", "2"));
    eventually("the other file's object is pruned", || {
        !node.api().exists("ConfigMap/gone")
    });
    node.converge();
    becomes(&node, "top", "1");
    becomes(&node, "frozen", "edited");
    node.remove("top.yaml.skip");
    becomes(&node, "top", "2");
}

#[test]
fn a_link_to_dev_null_masks_a_built_in_stack() {
    let node = Sandbox::offline();
    // With no kubeconfig there, the daemon reads its files and waits.
    node.configure(
        json!({"kubeconfig": node.root.join("absent"), "components": {"cdiRbac": {"enabled": true}}}),
    );
    shell(&node.manifests, "ln -s /dev/null builtin:cdi-rbac");
    assert!(super::rendered(&node, &[]).is_empty());
    let _daemon = node.start();
    node.status_when("it is masked", |status| status["stacks"][0]["objects"] == 0);
    node.remove("builtin:cdi-rbac");
    node.status_when("it is back", |status| status["stacks"][0]["objects"] == 2);
}
