//! What holds for the snapshots of every kind of source.

use std::fs;
use std::process::Command;

use serde_json::json;

use super::archives::Archive;
use crate::support::upstream::Publisher;
use crate::support::web::{Ending, Web};
use crate::support::{Daemon, Sandbox, eventually};

fn following(web: &Web, paths: &[&str]) -> (Sandbox, Publisher) {
    let node = Sandbox::attached();
    let publisher = Publisher::new(&node);
    node.follow(json!({"archive": {"url": format!("{}/fleet.tar.gz", web.url)}, "paths": paths}));
    (node, publisher)
}

#[test]
fn paths_are_layers_and_a_source_lies_below_the_directories_unless_it_is_placed() {
    let web = Web::http();
    let (node, publisher) = following(&web, &["common", "sites/${SITE}"]);
    let files = "mkdir -p common sites/oslo sites/porto
        for name in a b c masked; do map $name common > common/$name.yaml; done
        map b oslo > sites/oslo/b.yaml; ln -s /dev/null sites/oslo/masked.yaml; map b porto > sites/porto/b.yaml";
    let archive = Archive::of(&publisher, files);
    archive.serve(&web, Ending::Whole);
    node.write("c.yaml", node.config_map("c", "local"));
    node.run(&["check"]).exits(1).says("SITE is not defined");
    node.configure(json!({"vars": {"SITE": ""}}));
    node.run(&["check"]).exits(1).says("a variable is empty");

    node.configure(json!({"vars": {"SITE": "oslo"}}));
    let _daemon = node.launch();
    let values = || ["a", "b", "c", "masked"].map(|name| node.api().value(name));
    assert_eq!(json!(values()), json!(["common", "oslo", "local", null]));
    let folders = ["common", "sites/oslo"].map(|folder| format!("publisher/files/{folder}"));
    let check = [
        "check",
        "-o",
        "json",
        "--dir",
        &folders[0],
        "--dir",
        &folders[1],
        "--dir",
        "manifests",
    ];
    assert_eq!(
        node.run(&check).succeeds().json()["inputs"],
        node.status()["inputs"]
    );

    node.configure(json!({"directories": [node.manifests, "source:fleet"]}));
    node.converge();
    assert_eq!(node.api().value("c"), "common");
}

#[test]
fn no_link_base_or_helm_path_leads_out_of_a_snapshot() {
    let web = Web::http();
    let (node, publisher) = following(&web, &[]);
    let outside = node.write(
        node.root.join("outside.yaml"),
        node.config_map("outside", "1"),
    );
    let (outside, server) = (outside.display(), &web.url);
    let climb = "../../../../../../../outside.yaml";
    let files = format!(
        "mkdir _base inside absolute climbing remote values values/templates chart above listed both
         map a base > _base/a.yaml; echo 'resources: [a.yaml]' > _base/kustomization.yaml
         echo 'resources: [../_base]' > inside/kustomization.yaml
         map b above > _b.yaml; echo 'resources: [../_b.yaml]' > above/kustomization.yaml
         echo 'generators: [list.yaml]' > listed/kustomization.yaml
         echo '{{apiVersion: v1, kind: List, items: [{{apiVersion: builtin, kind: ConfigMapGenerator,
           metadata: {{name: outside, namespace: '$NS'}}, files: [{outside}]}}]}}' | tee both/list.yaml > listed/list.yaml
         echo '{{resources: [../_b.yaml], generators: [list.yaml]}}' > both/kustomization.yaml
         echo 'resources: [{outside}]' > absolute/kustomization.yaml
         echo 'configMapGenerator: [{{name: x, files: [{climb}]}}]' > climbing/kustomization.yaml
         echo 'resources: [\"{server}/base.yaml\"]' > remote/kustomization.yaml
         echo '{{apiVersion: v2, name: c, version: 1.0.0}}' > values/Chart.yaml
         echo 'helm: {{valuesFiles: [{climb}]}}' > values/trueup.yaml
         echo 'helm: {{chart: ../..}}' > chart/trueup.yaml"
    );
    let archive = Archive::of(&publisher, &files);
    archive.serve(&web, Ending::Whole);
    let _daemon = node.start();
    node.takes(&archive.digest);
    assert!(
        node.state_dir
            .join("sources/fleet/current/climbing")
            .join(climb)
            .exists()
    );
    assert_eq!(
        [node.api().value("a"), node.api().value("b")],
        ["base", "above"]
    );
    node.problem("listed", "is not in or below");
    node.problem("both", "permission denied");
    for stack in ["absolute", "climbing", "remote", "values", "chart"] {
        node.problem(stack, "leads out of the source");
    }
    assert!(
        web.requests()
            .iter()
            .all(|request| request.path == "/fleet.tar.gz")
    );

    Archive::of(&publisher, &format!("ln -s {outside} link.yaml")).serve(&web, Ending::Whole);
    node.refuses("the link link.yaml leads out");
    assert!(!node.api().exists("ConfigMap/outside"));
}

#[test]
fn a_stack_may_shrink_and_a_folder_may_lose_its_stacks_but_the_loss_of_most_of_the_source_is_held()
{
    let web = Web::http();
    let (node, publisher) = following(&web, &["common", "site"]);
    let publish = |big: u32, small: u32, site: &str| {
        let maps = |name: &str, count| {
            format!("for n in $(seq {count}); do map {name}$n 1; done > common/{name}.yaml")
        };
        let files = format!(
            "mkdir common; {}; {}; {site}",
            maps("big", big),
            maps("small", small)
        );
        node.takes(Archive::of(&publisher, &files).serve(&web, Ending::Whole));
    };
    let _daemon = node.start();
    publish(12, 7, "mkdir site; map site 1 > site/site.yaml");
    publish(12, 1, "mkdir site");
    node.audit().await_deletes(7);

    publish(1, 1, "mkdir site");
    node.held("big12", "would lose over half");
    assert_eq!(node.audit().deletes().len(), 7);
}

/// Each round kills the daemon at a later one of the calls that make a fetch's steps durable.
#[test]
#[ignore = "needs strace"]
fn a_fetch_that_is_killed_at_any_step_leaves_one_whole_snapshot() {
    let web = Web::http();
    let (node, publisher) = following(&web, &[]);
    let release = |number: u32| {
        let files = format!("mkdir app; map a {number} > app/a.yaml; map b {number} > b.yaml");
        Archive::of(&publisher, &files)
            .serve(&web, Ending::Whole)
            .to_owned()
    };
    release(0);
    node.launch().stop();
    let current = node.state_dir.join("sources/fleet/current");
    let mut old = 0;
    for step in 1.. {
        let digest = release(step);
        let mut traced = Command::new("strace");
        // Each thread has its own count, and the fetch is the first to write.
        traced.args(["-f", "-o", "/dev/null", "-e", "trace=fsync"]);
        traced.args(["-e", &format!("inject=fsync:signal=KILL:when={step}")]);
        traced
            .arg(crate::support::programs::trueup())
            .args(["apply", "--prune", "--config"])
            .arg(&node.config_file);
        let ended = Daemon::spawn(traced, &node.log_file).wait();

        let read = |path| fs::read_to_string(current.join(path)).unwrap();
        let is_new = read("../about").contains(&digest);
        let number = if is_new { step } else { old };
        for file in ["app/a.yaml", "b.yaml"] {
            assert!(
                read(file).contains(&format!("value: \"{number}\"")),
                "step {step}: {file}"
            );
        }
        old = number;
        if ended.success() {
            assert!(is_new && step > 8, "step {step}");
            break;
        }
    }
    let _daemon = node.launch();
    eventually("the last one is applied", || {
        node.api().value("a") == *old.to_string()
    });
    assert_eq!(node.audit().deletes(), []);
}
