//! The main job: files and drift reach the cluster at once, and nothing happens in between.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::{MOMENT, Sandbox, at_rest, each, eventually, mentions};

#[test]
fn a_saved_file_and_a_new_nested_folder_are_applied_alone_and_at_once() {
    let sandbox = Sandbox::attached();
    sandbox.declare("app.yaml", [config_map("a", "1"), config_map("b", "1")]);
    let _daemon = sandbox.launch();
    let (api, audit) = (sandbox.api(), sandbox.audit().starting_now());

    sandbox.declare("app.yaml", [config_map("a", "2"), config_map("b", "1")]);
    api.await_value("a", "2");
    sandbox.declare("site/line/press/c.yaml", [config_map("c", "1")]);
    api.await_value("c", "1");
    sandbox.declare("site/line/press/c.yaml", [config_map("c", "2")]);
    api.await_value("c", "2");
    audit.await_written(&["a", "c", "c"]);

    let metadata = &api.object("ConfigMap/c")["metadata"];
    assert_eq!(metadata["labels"]["trueup/owner"], sandbox.name);
    assert_eq!(
        metadata["managedFields"][0]["manager"],
        format!("trueup:{}", sandbox.name)
    );
    assert_eq!(metadata["annotations"]["trueup/stack"], "site");
    assert_eq!(
        metadata["annotations"]["trueup/source"],
        json!(sandbox.manifests.join("site/line/press/c.yaml"))
    );
}

// Hazards: what metadata shows; tracking label removed.
#[test]
fn every_kind_of_drift_is_repaired_at_once() {
    let sandbox = Sandbox::attached();
    let names = [
        "changed",
        "emptied",
        "deleted",
        "unlabelled",
        "untracked",
        "replaced",
    ];
    let web = deployment("web", "app:1")
        .with("/metadata/labels/tier", "front")
        .with("/spec/replicas", 0);
    sandbox.declare(
        "app.yaml",
        names
            .map(|name| config_map(name, "1"))
            .into_iter()
            .chain([web]),
    );
    let _daemon = sandbox.launch();
    let api = sandbox.api();
    let uid = api.uid("ConfigMap/unlabelled");

    api.edit_value("changed", "2");
    api.patch("ConfigMap/emptied", "someone", &json!({"data": null}));
    api.delete("ConfigMap/deleted");
    api.patch(
        "ConfigMap/unlabelled",
        "someone",
        &json!({"metadata": {"labels": null}}),
    );
    api.patch(
        "ConfigMap/untracked",
        "someone",
        &json!({"metadata": {"managedFields": [{}]}, "data": {"value": "2"}}),
    );
    api.send(
        "PUT",
        &api.path("ConfigMap/replaced"),
        &config_map("replaced", "2"),
    )
    .succeeds();
    api.patch(
        "Deployment/web",
        "someone",
        &json!({"metadata": {"labels": {"tier": "back"}}}),
    );

    for name in names {
        api.await_value(name, "1");
        api.await_field(
            &format!("ConfigMap/{name}"),
            "/metadata/labels/trueup~1owner",
            &*sandbox.name,
        );
    }
    api.await_field("Deployment/web", "/metadata/labels/tier", "front");
    assert_eq!(api.uid("ConfigMap/unlabelled"), uid);
    for name in ["unlabelled", "replaced"] {
        // Otherwise it would be protected from pruning from now on.
        assert_eq!(
            api.field(
                &format!("ConfigMap/{name}"),
                "/metadata/annotations/trueup~1adopted"
            ),
            Value::Null
        );
    }
    let blames_editor =
        |change: &Value| change["action"] == "repaired" && change["by"] == "kubectl-edit";
    sandbox.status_when("the editor is named", |status| {
        each(&status["recent"]).any(blames_editor)
    });
    sandbox.converge();
    sandbox.stays_quiet();
}

// Hazard: two writers, where the second uses our manager's name.
#[test]
fn the_resync_catches_an_edit_that_metadata_does_not_show() {
    let sandbox = Sandbox::attached();
    sandbox.configure(json!({"resyncInterval": "1s"}));
    sandbox.declare("app.yaml", [config_map("a", "1")]);
    let _daemon = sandbox.launch();
    let api = sandbox.api();
    let live = api.object("ConfigMap/a");
    let twin = config_map("a", "2")
        .with("/metadata/labels", live["metadata"]["labels"].clone())
        .with(
            "/metadata/annotations",
            live["metadata"]["annotations"].clone(),
        );
    api.apply_as(&format!("trueup:{}", sandbox.name), &twin);
    api.await_value("a", "1");
}

fn disk_state(folder: &Path) -> BTreeMap<PathBuf, (u64, i64, i64)> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let Ok(metadata) = entry.metadata() else {
            continue;
        };
        found.insert(
            entry.path(),
            (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()),
        );
        found.extend(disk_state(&entry.path()));
    }
    found
}

#[test]
fn a_resync_with_nothing_changed_makes_no_request_and_no_disk_write() {
    let sandbox = Sandbox::attached();
    sandbox.configure(json!({"resyncInterval": "1s"}));
    sandbox.declare("app.yaml", [config_map("a", "1"), service("web")]);
    let _daemon = sandbox.launch();
    let audit = sandbox.audit();
    let activity = || (audit.requests().len(), disk_state(&sandbox.state_dir));
    at_rest(
        Duration::from_millis(2500),
        "two resyncs pass without a trace",
        activity,
    );

    // A write through another hard link raises no event here, so only a resync can find it.
    let link = sandbox.root.join("link");
    fs::hard_link(sandbox.manifests.join("app.yaml"), &link).unwrap();
    fs::write(link, sandbox.config_map("a", "2")).unwrap();
    sandbox.api().await_value("a", "2");
}

// Hazard: reading wakes the watcher.
#[test]
fn reading_the_files_does_not_wake_the_daemon() {
    let sandbox = Sandbox::attached();
    sandbox.declare("app/a.yaml", [config_map("a", "1")]);
    let daemon = sandbox.launch();
    let wake_ups_after_reading = || {
        fs::read(sandbox.manifests.join("app/a.yaml")).unwrap();
        fs::read_dir(&sandbox.manifests).unwrap().count();
        let threads = fs::read_dir(format!("/proc/{}/task", daemon.pid()))
            .unwrap()
            .flatten();
        let reports: String = threads
            .flat_map(|thread| fs::read_to_string(thread.path().join("status")))
            .collect();
        let counts = reports
            .lines()
            .filter_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        counts
            .map(|count| count.trim().parse::<u64>().unwrap())
            .sum::<u64>()
    };
    assert!(at_rest(MOMENT, "the daemon sleeps", wake_ups_after_reading) > 0);
}

#[test]
fn a_restart_writes_only_what_changed_or_drifted_meanwhile() {
    let sandbox = Sandbox::attached();
    let secret = object("v1", "Secret", "pin").with("/stringData/pin", "1");
    sandbox.declare(
        "steady.yaml",
        config_maps("steady", 10, "1")
            .into_iter()
            .chain([secret, service("web")]),
    );
    sandbox.declare(
        "drifting.yaml",
        [config_map("deleted", "1"), config_map("drifted", "1")],
    );
    sandbox.declare("edited.yaml", [config_map("edited", "1")]);
    sandbox.launch().stop();

    let (api, audit) = (sandbox.api(), sandbox.audit().starting_now());
    sandbox.declare("edited.yaml", [config_map("edited", "2")]);
    api.edit_value("drifted", "2");
    api.delete("ConfigMap/deleted");
    let _daemon = sandbox.launch();
    sandbox.give_every_chance();
    let mut written = audit.written();
    written.sort();
    assert_eq!(written, ["deleted", "drifted", "edited"]);
    assert_eq!(
        ["deleted", "drifted", "edited"].map(|name| api.value(name)),
        ["1", "1", "2"]
    );
}

// Hazard: one bad file.
#[test]
fn a_broken_stack_keeps_its_last_good_revision_across_a_restart_and_blocks_no_other() {
    let sandbox = Sandbox::attached();
    sandbox.declare("shop.yaml", [config_map("a", "1"), config_map("b", "1")]);
    let daemon = sandbox.launch();
    let api = sandbox.api();

    sandbox.write("shop.yaml", sandbox.config_map("a", "2") + "---\nkind: [\n");
    sandbox.write("values.yaml", "replicaCount: 3\n");
    sandbox.declare("other.yaml", [config_map("c", "1")]);
    api.await_value("c", "1");
    let error = &sandbox.stack_in_state("shop", "failed")["errors"][0];
    assert!(
        error["file"] == "shop.yaml" && error["line"].as_u64() >= Some(10),
        "{error}"
    );
    sandbox.stack_in_state("values", "failed");
    sandbox.run(&["status"]).exits(1);
    assert_eq!(api.value("a"), "1");

    let _daemon = sandbox.restart(daemon);
    api.edit_value("a", "3");
    api.delete("ConfigMap/b");
    api.await_value("a", "1");
    api.await_value("b", "1");
    sandbox.deletes_nothing();

    sandbox.remove("values.yaml");
    sandbox.declare("shop.yaml", [config_map("a", "2"), config_map("b", "1")]);
    sandbox.converge();
    assert_eq!(api.value("a"), "2");
}

#[test]
fn a_lower_layer_takes_over_only_when_the_override_is_really_gone() {
    let sandbox = Sandbox::attached();
    let site = sandbox.root.join("site");
    sandbox.configure(json!({"directories": [sandbox.manifests, site]}));
    sandbox.declare("vendor.yaml", [config_map("a", "vendor")]);
    sandbox.declare(site.join("anchor.yaml"), []);
    sandbox.declare(site.join("local.yaml"), [config_map("a", "site")]);
    sandbox.launch().stop();
    let api = sandbox.api();
    assert_eq!(api.value("a"), "site");

    let unmounted = sandbox.root.join("unmounted");
    fs::rename(&site, &unmounted).unwrap();
    let _daemon = sandbox.start();
    assert_eq!(sandbox.sync()["converged"], false);
    api.keeps_value("a", "site");

    fs::remove_file(unmounted.join("local.yaml")).unwrap();
    fs::rename(&unmounted, &site).unwrap();
    api.await_value("a", "vendor");
}

// Hazard: `stringData`.
#[test]
fn a_secret_written_with_string_data_loses_removed_keys_and_is_repaired() {
    let sandbox = Sandbox::attached();
    let secret = |data| object("v1", "Secret", "login").with("/stringData", data);
    sandbox.declare("app.yaml", [secret(json!({"user": "u", "old": "o"}))]);
    let _daemon = sandbox.launch();
    let api = sandbox.api();

    sandbox.declare("app.yaml", [secret(json!({"user": "u"}))]);
    api.await_field("Secret/login", "/data", json!({"user": "dQ=="}));
    for tampered in [json!("eA=="), Value::Null] {
        api.patch(
            "Secret/login",
            "kubectl-edit",
            &json!({"data": {"user": tampered}}),
        );
        api.await_field("Secret/login", "/data", json!({"user": "dQ=="}));
    }
}

// Hazards: an unchanged apply still writes; normalised values; namespace on a cluster-scoped object.
#[test]
fn what_the_server_rewrites_is_applied_once() {
    let sandbox = Sandbox::attached();
    let spec = json!({"podSelector": {}, "ingress": [], "egress": []});
    let policy = object("networking.k8s.io/v1", "NetworkPolicy", "closed").with("/spec", spec);
    let resources =
        json!({"limits": {"cpu": "1000m", "memory": "1024Mi"}, "requests": {"cpu": 0.5}});
    let web = deployment("web", "app:1").with(&format!("{CONTAINER}/resources"), resources);
    let blank = config_map("blank", "").with("/data/value", Value::Null);
    let role = cluster_role(&sandbox.name).with("/metadata/namespace", "default");
    sandbox.declare("app.yaml", [policy, web, blank, role]);
    let daemon = sandbox.launch();
    sandbox.give_every_chance();
    let _daemon = sandbox.restart(daemon);
    assert_eq!(sandbox.converge()["held"], json!([]));
    sandbox.give_every_chance();

    let api = sandbox.api();
    assert_eq!(
        api.field(
            "Deployment/web",
            &format!("{CONTAINER}/resources/requests/cpu")
        ),
        "500m"
    );
    assert!(api.exists(&format!("ClusterRole/{}", sandbox.name)));
    assert_eq!(
        sandbox.audit().written().len(),
        4,
        "{:#?}",
        sandbox.audit().writes()
    );
}

#[test]
fn repairs_prunes_faults_and_rollbacks_are_posted_as_events() {
    let sandbox = Sandbox::attached();
    let api = sandbox.api();
    let posted = |what: &str, subject: &str| {
        eventually(&format!("an Event says {what} of {subject}"), || {
            let mut events = api.list("/api/v1/events");
            events.retain(|event| mentions(event, &format!("{}-{subject}", sandbox.name)));
            let says = |event: &Value| {
                format!("{} {} {}", event["type"], event["reason"], event["message"])
                    .to_lowercase()
                    .contains(what)
            };
            if events.iter().any(says) {
                Ok(())
            } else {
                Err(events)
            }
        })
    };
    let [kept, dropped, stack] =
        ["kept", "dropped", "shop"].map(|name| format!("{}-{name}", sandbox.name));
    let file = format!("{stack}.yaml");
    sandbox.declare(&file, [config_map(&kept, "1"), config_map(&dropped, "1")]);
    let _daemon = sandbox.launch();

    api.edit_value(&kept, "2");
    posted("repair", "kept");
    sandbox.declare(&file, [config_map(&kept, "1")]);
    posted("prune", "dropped");
    sandbox.run(&["rollback", &stack]).succeeds();
    posted("rolled back", "shop");
    sandbox.write(&file, "kind: [\n");
    posted("warning", "shop");
}

#[test]
fn a_deleted_service_gets_its_node_port_back_and_its_manifest_is_not_blamed() {
    let sandbox = Sandbox::attached();
    let spec = json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30917}]});
    sandbox.declare(
        "web.yaml",
        [object("v1", "Service", "web").with("/spec", spec)],
    );
    let _daemon = sandbox.launch();
    // More would count as a fight, which is slowed down.
    for _ in 0..5 {
        sandbox.api().delete("Service/web");
        sandbox.api().await_present("Service/web");
    }
    assert!(
        !sandbox.log().contains("correct the manifest"),
        "{}",
        sandbox.log()
    );
}
