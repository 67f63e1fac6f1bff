//! Hooks that fail or hang, and daemons that are killed between them.

use std::fs;

use serde_json::{Value, json};

use super::{JobRunner, configure, end_job, jobs_created, with_chart};
use crate::support::objects::{Manifest, job};
use crate::support::{Sandbox, bare_cluster, eventually, mentions};

fn hook(name: &str, events: &str) -> Value {
    job(name, "tool").with("/metadata/annotations/helm.sh~1hook", events)
}

#[track_caller]
fn await_jobs(node: &Sandbox, names: &[&str]) {
    eventually(&format!("just {names:?} were created"), || {
        let created = jobs_created(node);
        if created == names {
            Ok(())
        } else {
            Err(created)
        }
    });
}

#[test]
fn a_failed_hook_fails_its_stack_and_runs_again_once_it_is_deleted() {
    let node = with_chart("failed-hook");
    let (api, daemon) = (node.api(), node.start());
    api.await_present("Job/migrate");
    node.problem("app", "waits for the pre-install hooks");
    end_job(&api, "migrate", false);
    let first = &node.stack_in_state("app", "failed")["errors"][0];
    assert!(
        mentions(first, "the pre-install hook failed") && mentions(first, "delete job/migrate"),
        "{first}"
    );
    assert!(!node.run(&["status"]).exits(1).text().contains("wave"));
    let daemon = node.restart(daemon);
    node.stack_in_state("app", "failed");
    node.stays_quiet();

    api.delete("Job/migrate");
    await_jobs(&node, &["migrate"; 2]);
    end_job(&api, "migrate", false);
    node.stack_in_state("app", "failed");
    daemon.stop();
    api.delete("Job/migrate");
    let _daemon = node.start();
    await_jobs(&node, &["migrate"; 3]);
    assert!(!api.exists("ConfigMap/settings"));
    end_job(&api, "migrate", true);
    node.stack_in_state("app", "ready");
}

#[test]
fn a_failed_hook_that_its_time_to_live_deletes_waits_for_a_person() {
    let node = with_chart("failed-hook");
    let expiring = hook("migrate", "pre-install").with("/spec/ttlSecondsAfterFinished", 0);
    node.write("app/templates/migrate.yaml", expiring);
    let (api, _daemon) = (node.api(), node.start());
    api.await_present("Job/migrate");
    end_job(&api, "migrate", false);
    api.delete("Job/migrate");
    node.problem("app", "trueup sync --render app");
    node.stays_quiet();
    node.run(&["sync", "--render", "app"]).exits(1);
    await_jobs(&node, &["migrate"; 2]);
    end_job(&api, "migrate", true);
    api.delete("Job/migrate");
    node.stack_in_state("app", "ready");
    assert_eq!(jobs_created(&node).len(), 2);
}

#[test]
fn a_hook_that_ends_and_is_deleted_unseen_has_not_succeeded() {
    let node = with_chart("failed-hook");
    let expiring = hook("migrate", "pre-install").with("/spec/ttlSecondsAfterFinished", 600);
    node.write("app/templates/migrate.yaml", expiring);
    let (api, daemon) = (node.api(), node.start());
    node.status_when("the hook runs", |status| {
        mentions(status, "has not finished")
    });
    node.sync();
    daemon.stop();
    end_job(&api, "migrate", false);
    api.delete("Job/migrate");

    let _daemon = node.start();
    let problem = node.problem("app", "its outcome was not seen");
    assert!(mentions(&problem, "trueup sync --render app"), "{problem}");
    node.stays_quiet();
    assert!(!api.exists("ConfigMap/settings"));
    node.run(&["sync", "--render", "app"]);
    await_jobs(&node, &["migrate"; 2]);
    end_job(&api, "migrate", true);
    node.stack_in_state("app", "ready");
}

#[test]
fn a_kill_in_any_phase_repeats_no_hook_even_if_the_state_directory_goes_too() {
    let node = with_chart("failed-hook");
    let names = ["a", "b", "c", "d"];
    let events = ["pre-install", "pre-install", "post-install", "post-install"];
    let hooks = names.iter().zip(events).map(|(name, event)| {
        hook(name, event).with(
            "/metadata/annotations/helm.sh~1hook-delete-policy",
            "hook-succeeded",
        )
    });
    node.declare("app/templates/migrate.yaml", hooks);
    let (api, mut daemon) = (node.api(), node.start());
    for (index, name) in names.iter().enumerate() {
        await_jobs(&node, &names[..=index]);
        assert_eq!(api.exists("ConfigMap/settings"), index >= 2);
        daemon.kill();
        end_job(&api, name, true);
        if index % 2 == 0 {
            fs::remove_dir_all(&node.state_dir).unwrap();
        }
        daemon = node.start();
    }
    node.stack_in_state("app", "ready");
    assert_eq!(api.list("Job"), [] as [Value; 0]);
    daemon.kill();
    fs::remove_dir_all(&node.state_dir).unwrap();
    let _daemon = node.launch();
    assert_eq!(jobs_created(&node), names);
}

#[test]
fn a_post_hook_waits_for_health_up_to_the_timeout_and_an_edit_meanwhile_does_not_lose_it() {
    let node = with_chart("post-hook-deadlock");
    node.write("app/templates/schema.yaml", hook("schema", "post-install"));
    let (api, _daemon, _runner) = (node.api(), node.start(), JobRunner::start(&node));
    node.problem("app", "helm.wait: false");
    configure(&node, json!({"values": {"level": 2}}));
    api.await_field("ConfigMap/settings", "/data/v", "2");
    node.problem("app", "the post-install hook waits");
    assert!(!api.exists("Job/schema"));
    let helm = json!({"values": {"level": 2}});
    node.write(
        "app/trueup.yaml",
        json!({"namespace": node.namespace, "healthTimeout": "1s", "helm": helm}),
    );
    node.converge();
    assert_eq!(jobs_created(&node), ["schema"]);
}

#[test]
fn a_rollback_runs_no_hook_and_the_next_edit_is_an_upgrade() {
    let node = with_chart("failed-hook");
    let (api, runner, _daemon) = (node.api(), JobRunner::start(&node), node.launch());
    configure(&node, json!({"values": {"level": 2}}));
    api.await_field("ConfigMap/settings", "/data/v", "2");
    drop(runner);
    node.run(&["rollback", "app"]).succeeds();
    api.await_field("ConfigMap/settings", "/data/v", "1");
    node.stays_quiet();
    assert_eq!(jobs_created(&node).len(), 2);
    configure(&node, json!({"values": {"level": 3}}));
    node.problem("app", "waits for the pre-upgrade hooks");
    await_jobs(&node, &["migrate"; 3]);
}

#[test]
fn a_job_that_has_failed_for_good_fails_a_plain_stack_until_it_is_edited() {
    let node = Sandbox::attached_to(bare_cluster());
    node.declare("app.yaml", [job("once", "one")]);
    let (api, _daemon) = (node.api(), node.launch());
    end_job(&api, "once", false);
    let error = &node.stack_in_state("app", "failed")["errors"][0];
    assert!(
        mentions(&error["object"], "/once") && error["waiting"] == false,
        "{error}"
    );
    node.declare("app.yaml", [job("once", "two")]);
    node.stack_in_state("app", "progressing");
}
