//! `trueup check`, with and without its throwaway apiserver.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::sops::Key;
use crate::support::objects::{Manifest, Widgets, namespace, object};
use crate::support::{Daemon, Output, Sandbox, Signal, each, eventually, programs, shared_data};

/// A line that ends in `# error: TEXT` must get an error that has the text, and no other line may get one.
const TYPOS: &str = include_str!("../fixtures/typos.yaml");
const CHART: &str = "{apiVersion: v2, name: chart, version: 1.0.0}";
const NEEDS_WIDGETS: &str = r#"{{ if not (.Capabilities.APIVersions.Has "a.example.test/v1/Widget") }}
{{ fail "no widgets" }}
{{ end }}
apiVersion: a.example.test/v1
kind: Widget
metadata: {name: from-chart}
"#;

/// `check --server`, with a folder for temporary files that is the sandbox's own.
fn with_server(sandbox: &Sandbox, args: &[&str]) -> Command {
    let mut command = sandbox.command(["check", "--server"].iter().chain(args));
    command
        .env("TMPDIR", temporary(sandbox))
        .env("HOME", temporary(sandbox));
    command
}

fn temporary(sandbox: &Sandbox) -> PathBuf {
    let folder = sandbox.root.join("tmp");
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// The command lines that name something in this folder.
fn processes_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let lines = entries.filter_map(|entry| fs::read_to_string(entry.path().join("cmdline")).ok());
    lines
        .filter(|line| line.contains(folder.to_str().unwrap()))
        .collect()
}

#[track_caller]
fn assert_nothing_is_left(sandbox: &Sandbox) {
    let left: Vec<_> = fs::read_dir(temporary(sandbox)).unwrap().collect();
    assert!(left.is_empty(), "{left:?}");
    assert_eq!(processes_in(&temporary(sandbox)), [""; 0]);
    assert!(!sandbox.state_dir.exists());
}

/// The messages of a list of diagnostics that lie in a file of this name, each after its line.
fn in_file(list: &Value, name: &str) -> Vec<(u64, String)> {
    each(list)
        .filter(|it| it["file"].as_str().unwrap().ends_with(name))
        .map(|it| {
            (
                it["line"].as_u64().unwrap_or(0),
                format!("{} {}", it["message"], it["remedy"]),
            )
        })
        .collect()
}

#[test]
fn one_run_finds_every_error_at_its_line_and_leaves_nothing_behind() {
    let sandbox = Sandbox::offline();
    // Stands for the configured cluster, and for a conversion webhook.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let kubeconfig = json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": url}}],
        "users": [{"name": "a", "user": {}}],
    });
    let kubeconfig = sandbox.write("../kubeconfig", kubeconfig);
    sandbox.configure(json!({"kubeconfig": kubeconfig}));
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": url}});
    let conversion = json!({"strategy": "Webhook", "webhook": webhook});
    let widgets = Widgets::of("a")
        .definition(&["v1", "v2"])
        .with("/spec/conversion", conversion);
    sandbox.declare("base.yaml", [widgets, namespace("shop")]);

    sandbox.write("app/typos.yaml", TYPOS);
    sandbox.write("app/unreadable.yaml", "kind: [");
    sandbox.write("chart/Chart.yaml", CHART);
    sandbox.write(
        "chart/templates/widget.yaml",
        format!("{NEEDS_WIDGETS}spec:\n  colour: red\n"),
    );
    sandbox.write(
        "built/kustomization.yaml",
        "{namePrefix: x-, resources: [map.yaml]}",
    );
    sandbox.write(
        "built/map.yaml",
        sandbox.config_map("a", "1").replace("\ndata", "\ndta"),
    );

    let output = Output::of(&mut with_server(&sandbox, &["-o", "json"])).exits(1);
    assert!(!output.text().contains("73914"), "{output:?}");
    assert!(!output.stderr.contains("Unhandled Error"), "{output:?}");
    let errors = &output.json()["errors"];
    let found = in_file(errors, "typos.yaml");
    for (line, text) in (1..).zip(TYPOS.lines()) {
        let here: Vec<_> = found.iter().filter(|it| it.0 == line).collect();
        match text.split_once("# error: ") {
            Some((_, said)) => assert!(
                here.iter().any(|it| it.1.contains(said)),
                "{text}\n{found:#?}"
            ),
            None => assert!(here.is_empty(), "{text}\n{here:?}"),
        }
    }
    for (file, line) in [("unreadable.yaml", 1), ("widget.yaml", 8), ("map.yaml", 7)] {
        let found = in_file(errors, file);
        assert!(
            matches!(found[..], [(at, _)] if at == line),
            "{file}: {errors:#}"
        );
    }
    assert_eq!(each(errors).count(), found.len() + 3, "{errors:#}");
    assert_nothing_is_left(&sandbox);
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn sound_files_pass_without_root_and_what_is_missing_can_be_allowed() {
    let sandbox = Sandbox::offline();
    // The build directory may be closed to another user.
    let public = tempfile::tempdir().unwrap();
    let root = public.path();
    fs::set_permissions(root, fs::Permissions::from_mode(0o777)).unwrap();
    let mut copy = Command::new("cp");
    copy.arg(programs::trueup())
        .args(["etcd", "kube-apiserver", "helm", "kustomize"].map(programs::path));
    Output::of(copy.arg(root)).succeeds();

    let manifests = root.join("manifests");
    sandbox.declare(
        manifests.join("base.yaml"),
        [Widgets::of("a").definition(&["v1"])],
    );
    sandbox.write(manifests.join("chart/Chart.yaml"), CHART);
    sandbox.write(manifests.join("chart/templates/widget.yaml"), NEEDS_WIDGETS);
    let route = object("route.openshift.io/v1", "Route", "web");
    let account = object("v1", "ServiceAccount", "web").with("/metadata/namespace", "elsewhere");
    let pod = crate::support::objects::pod("lone");
    sandbox.declare(manifests.join("shop.yaml"), [route, account, pod]);

    // A stand-in is no JSON, which a Secret of this type must hold.
    let generator =
        "{name: pull, type: kubernetes.io/dockerconfigjson, files: [.dockerconfigjson=auth]}";
    sandbox.write(
        manifests.join("pull/kustomization.yaml"),
        format!("secretGenerator: [{generator}]"),
    );
    Key::new(&sandbox, "age.key").encrypt(
        &sandbox,
        manifests.join("pull/auth").to_str().unwrap(),
        "{}",
    );

    let mut check = Command::new(root.join("trueup"));
    check.args(["check", "--skip-encrypted"]);
    check
        .args([
            "--server",
            "--strict",
            "--allow-missing",
            "--dir",
            "manifests",
        ])
        .current_dir(root)
        .env_clear()
        .envs([("PATH", root), ("HOME", root), ("TMPDIR", root)]);
    if rustix::process::geteuid().is_root() {
        check.uid(65534).gid(65534);
    }
    Output::of(&mut check)
        .succeeds()
        .says("skipped: Route/web: the apiserver has no Route")
        .says("skipped: ServiceAccount/elsewhere/web: no stack declares the Namespace elsewhere")
        .says("judged by kube-apiserver v1.");
}

#[test]
fn an_interrupt_ends_the_servers_and_removes_their_folder_and_the_next_run_clears_up_after_a_kill()
{
    let sandbox = Sandbox::offline();
    let start = || {
        let check = Daemon::spawn(with_server(&sandbox, &[]), &sandbox.log_file);
        eventually("its apiserver runs", || check.child_pid("kube-apiserver"));
        check
    };
    start().kill();
    eventually("its servers end", || {
        processes_in(&temporary(&sandbox)).is_empty()
    });
    assert_eq!(fs::read_dir(temporary(&sandbox)).unwrap().count(), 1);

    let check = start();
    check.signal(Signal::INT);
    check.signal(Signal::INT);
    assert_eq!(check.wait().code(), Some(1));
    assert!(sandbox.log().contains("interrupted"));
    assert_nothing_is_left(&sandbox);
}

#[test]
#[ignore = "reads ../shared"]
fn the_corpus_gets_no_error_but_its_two_conflicts_and_each_typo_gets_one() {
    let sandbox = Sandbox::offline();
    let directories = ["corpus", "cases/check-typos"].map(shared_data);
    let mut check = with_server(&sandbox, &["-o", "json"]);
    for directory in &directories {
        check.arg("--dir").arg(directory);
    }
    let report = Output::of(&mut check).exits(1).json();
    let is_typo = |it: &&Value| it["file"].as_str().unwrap().contains("check-typos");
    let object = |it: &Value| {
        it["object"]
            .as_str()
            .unwrap()
            .rsplit('/')
            .next()
            .unwrap()
            .to_owned()
    };
    let (typos, others): (Vec<_>, Vec<_>) = each(&report["errors"]).partition(is_typo);
    let mut broken: Vec<_> = typos.into_iter().map(object).collect();
    broken.dedup();
    let expected =
        "typo-field wrong-type env-number typo-kind old-api Bad_Name no-spec no-namespace";
    assert_eq!(broken.join(" "), expected);
    let conflicts = ["v1beta1.metrics.k8s.io", "system:aggregated-metrics-reader"];
    assert!(
        others.iter().all(|it| conflicts.contains(&&*object(it))),
        "{others:#?}"
    );
    let warnings: Vec<_> = each(&report["warnings"]).map(object).collect();
    assert_eq!(warnings, ["no-namespace"]);
}

#[test]
fn a_chart_sees_the_crds_of_other_stacks_with_no_server() {
    let sandbox = Sandbox::offline();
    sandbox.write("chart/Chart.yaml", CHART);
    sandbox.write("chart/templates/widget.yaml", NEEDS_WIDGETS);
    sandbox.run(&["check"]).exits(1).says("no widgets");
    sandbox.declare("base.yaml", [Widgets::of("a").definition(&["v1"])]);
    sandbox
        .run(&["check", "--strict"])
        .succeeds()
        .says("2 objects");
    sandbox
        .run(&["render", "chart"])
        .succeeds()
        .says("from-chart");
}

#[test]
fn a_forgotten_substitute_is_a_warning_and_a_script_is_not() {
    let sandbox = Sandbox::offline();
    sandbox.write(
        "tools.yaml",
        sandbox.config_map("script", "cd ${HOME}\necho ${SITE}\n")
            + &sandbox.config_map("board", "${datasource}"),
    );
    sandbox.run(&["check", "--strict"]).succeeds();
    sandbox
        .run(&["check", "--strict", "--var", "SITE=a"])
        .exits(1)
        .says("tools.yaml:8:3: warning");
    sandbox.write("_vars.yaml", "SITE: a");
    sandbox.run(&["check", "--strict"]).exits(1);
    sandbox.remove("_vars.yaml");
    sandbox.remove("tools.yaml");

    sandbox.write("shop/map.yaml", sandbox.config_map("a", "${SITE}"));
    sandbox
        .run(&["check"])
        .succeeds()
        .says("map.yaml:8:3: warning")
        .says("substitute: true");
    sandbox.run(&["check", "--strict"]).exits(1);
    sandbox.write("shop/trueup.yaml", "substitute: false");
    sandbox.run(&["check", "--strict"]).succeeds();
    sandbox.write("shop/trueup.yaml", "substitute: true");
    sandbox.run(&["check"]).exits(1).says("SITE is not defined");
    sandbox
        .run(&["check", "--strict", "--var", "SITE=a=b"])
        .succeeds();
    sandbox
        .run(&["render", "--var", "SITE=a=b"])
        .succeeds()
        .says("value: a=b");
    sandbox
        .run(&["check", "--var", "SITE"])
        .exits(2)
        .says("NAME=VALUE");
}

#[test]
fn orders_to_flux_or_k3s_and_a_mistyped_directory_do_not_pass_unnoticed() {
    let sandbox = Sandbox::offline();
    let release = object("helm.toolkit.fluxcd.io/v2", "HelmRelease", "a");
    let chart = object("helm.cattle.io/v1", "HelmChart", "b");
    sandbox.declare("apps.yaml", [release, chart]);
    sandbox
        .run(&["check", "--strict"])
        .exits(1)
        .says("trueup import flux")
        .says("trueup import k3s");
    let beside_k3s = sandbox
        .run(&["check", "--kubeconfig", "k3s.yaml"])
        .succeeds();
    assert_eq!(
        beside_k3s.stdout.matches("warning").count(),
        1,
        "{beside_k3s:?}"
    );

    sandbox
        .run(&["check", "--dir", "manifest"])
        .exits(1)
        .says("does not exist")
        .says("did you mean `manifests`");
    sandbox.remove("apps.yaml");
    sandbox
        .run(&["check", "--strict", "--dir", "manifests"])
        .exits(1)
        .says("holds no stack");
}

#[test]
fn without_a_key_encrypted_values_are_skipped_and_the_rest_is_checked() {
    let sandbox = Sandbox::offline();
    let key = Key::new(&sandbox, "age.key");
    key.encrypt(&sandbox, "whole.yaml", &sandbox.config_map("a", "1"));
    sandbox.write(
        "built/kustomization.yaml",
        "{resources: [map.yaml, whole.yaml], secretGenerator: [{name: b, envs: [b.env]}]}",
    );
    sandbox.write("built/map.yaml", sandbox.config_map("c", "1"));
    key.encrypt(&sandbox, "built/whole.yaml", &sandbox.config_map("e", "1"));
    key.encrypt(&sandbox, "built/b.env", "PIN=1234\n");
    sandbox.write("chart/Chart.yaml", CHART);
    sandbox.write(
        "chart/templates/map.yaml",
        sandbox.config_map("d", "{{ required `no pin` .Values.pin }}"),
    );
    key.encrypt(&sandbox, "chart/secrets.json", r#"{"pin": 1234}"#);
    key.encrypt(&sandbox, "_vars.yaml", "PIN: secret");
    sandbox.write(
        "chart/trueup.yaml",
        "{substitute: true, helm: {valuesFiles: [secrets.json], values: {a: '${PIN}'}}}",
    );
    sandbox
        .run(&["check"])
        .exits(1)
        .says("no key is configured");

    let skipping = || sandbox.run(&["check", "--strict", "--skip-encrypted", "-o", "json"]);
    for key_file in [Value::Null, json!(Key::new(&sandbox, "other.key").file)] {
        sandbox.configure(json!({"sops": {"ageKeyFile": key_file}}));
        let report = skipping().succeeds().json();
        assert_eq!(
            (&report["objects"], each(&report["skipped"]).count()),
            (&json!(3), 5),
            "{report:#}"
        );
    }
    sandbox.configure(json!({"sops": {"ageKeyFile": key.file}}));
    let report = skipping().succeeds().json();
    assert_eq!(
        (&report["objects"], &report["skipped"]),
        (&json!(5), &json!([]))
    );

    sandbox.configure(json!({"sops": null}));
    sandbox.write(
        "built/map.yaml",
        sandbox.config_map("c", "1").replace("value", "a: 1\n  b"),
    );
    sandbox.remove("built/whole.yaml");
    sandbox.write(
        "built/kustomization.yaml",
        "{resources: [map.yaml], secretGenerator: [{name: b, envs: [b.env]}]}",
    );
    skipping().exits(1).says("data.a");
}

#[test]
fn a_directory_that_only_replaces_a_built_in_is_not_called_empty() {
    let sandbox = Sandbox::with_defaults();
    let directory = sandbox.manifests.to_str().unwrap();
    let check = || sandbox.run(&["check", "--strict", "--dir", directory]);
    check().exits(1).says("holds no stack");
    sandbox.write(
        "builtin:default-sccs.yaml",
        sandbox.config_map("instead", "1"),
    );
    check().succeeds();
}

#[test]
fn a_chart_out_of_reach_is_the_only_fault_and_an_scc_may_leave_out_what_openshift_fills_in() {
    let sandbox = Sandbox::offline();
    sandbox.configure(json!({"components": {"defaultSccs": {"enabled": true}}}));
    let helm = json!({"repository": "http://127.0.0.1:9", "chart": "operator"});
    sandbox.write("operator/trueup.yaml", json!({"helm": helm}));
    let any = json!({"type": "RunAsAny"});
    let scc = object(
        "security.openshift.io/v1",
        "SecurityContextConstraints",
        "short",
    )
    .with("/runAsUser", any.clone())
    .with("/seLinuxContext", any);
    sandbox.declare(
        "app.yaml",
        [object("a.example.test/v1", "Widget", "w"), scc],
    );
    let report = Output::of(&mut with_server(&sandbox, &["-o", "json"]))
        .exits(1)
        .json();
    assert_eq!(in_file(&report["errors"], "app.yaml"), [], "{report}");
    assert_eq!(in_file(&report["skipped"], "app.yaml").len(), 1, "{report}");
}

#[test]
fn the_example_addons_are_valid_and_serve_what_would_be_inert_without_them() {
    let sandbox = Sandbox::offline();
    sandbox.configure(json!({"node": {"enabled": true}, "controlPlane": {"controllerManager": null, "scheduler": null}}));
    sandbox.write(
        "shop.yaml",
        "apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web}
spec: {ingressClassName: traefik, defaultBackend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}
",
    );
    let claim = "apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {storageClassName: CLASS, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
";
    sandbox.write("data.yaml", claim.replace("CLASS", "local-path"));
    sandbox
        .run(&["check", "--strict"])
        .exits(1)
        .says("the IngressClass traefik")
        .says("the APIService v1beta1.metrics.k8s.io")
        .says("the StorageClass local-path");

    sandbox.write("data.yaml", claim.replace("CLASS", "local"));
    let addons = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/addons");
    sandbox.configure(json!({"directories": [addons, sandbox.manifests]}));
    sandbox.run(&["check", "--server", "--strict"]).succeeds();
}
