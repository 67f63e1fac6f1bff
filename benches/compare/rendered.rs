//! Stacks that a program renders: charts, kustomizations and encrypted files. Each turn has an empty cluster.

use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::config_maps::{REST, changes};
use crate::contenders::{Cluster, Running, Turn, kubectl_apply, on_two_lanes, timed, warm_kubectl};
use crate::process::Process;
use crate::report::{Case, Report, Unit};
use crate::support::objects::{CONTAINER, Manifest, config_map, deployment, object, service};
use crate::support::upstream::Publisher;
use crate::support::{Output, Sandbox, programs};
use crate::workload::verify;

const EDITS: usize = 7;

/// Small charts from cold, and then one saved values file at a time.
pub fn charts(report: &Report, turns: &[Turn], size: usize) {
    let case = report.case("small charts").sized(size);
    for turn in turns {
        let cluster = Cluster::start();
        let sandbox = turn.sandbox(&cluster);
        for name in app_names(size) {
            write_chart(&sandbox, &name);
        }
        let run_helm = |verb, name: &str| timed(helm(&sandbox, verb, name).arg(name));
        let _running = create(&case, &cluster, &sandbox, turn, "helm, two lanes", || {
            on_two_lanes(app_names(size), |name| run_helm("install", name));
        });
        verify(&sandbox, &apps(size, "1"));

        let api = sandbox.api();
        for name in app_names(EDITS) {
            let mut changes = changes(&api, &config_map(&name, ""));
            sleep(REST);
            let start = Instant::now();
            sandbox.write(format!("{name}/values.yaml"), "{edition: 2}");
            match turn {
                Turn::Release { .. } => assert!(changes.any(|live| live["data"]["value"] == "2")),
                Turn::Peer => drop(run_helm("upgrade", &name)),
            }
            case.time("saved values to live", turn.who("helm"), start.elapsed());
        }
        sleep(REST);
        verify(&sandbox, &apps(EDITS, "2"));
    }
}

/// Someone's real chart, which must not need a pod to be installed.
pub fn large_chart(report: &Report, turns: &[Turn], chart: &Path, values: Option<&Path>) {
    let name = chart.file_name().unwrap_or_default().to_string_lossy();
    let case = report.case(&name);
    let values = values.map_or("{}".into(), |file| std::fs::read_to_string(file).unwrap());
    for turn in turns {
        let cluster = Cluster::start();
        let sandbox = turn.sandbox(&cluster);
        let file = sandbox.write("app/site.yaml", &values);
        let settings = json!({"chart": chart, "valuesFiles": ["site.yaml"]});
        sandbox.write(
            "app/trueup.yaml",
            json!({"namespace": "@NS@", "helm": settings}),
        );
        let helm = |verb| {
            let mut command = helm(&sandbox, verb, "app");
            command.arg(chart).arg("--values").arg(&file);
            command
        };
        let _running = create(&case, &cluster, &sandbox, turn, "helm", || {
            timed(&mut helm("install"));
        });
        let flags = [
            "--include-crds",
            "--no-hooks",
            "--dry-run=server",
            "--take-ownership",
        ];
        let printed = Output::of(helm("template").args(flags)).succeeds().stdout;
        let documents = serde_yaml::Deserializer::from_str(&printed);
        let objects = documents.map(|document| Value::deserialize(document).unwrap());
        let api = sandbox.api();
        let paths: Vec<_> = (objects.filter(Value::is_object))
            .map(|object| api.path_of(&object))
            .collect();
        assert!(!paths.is_empty(), "the chart has no objects");
        for path in paths {
            assert!(api.exists(&path), "{path} is missing");
        }
    }
}

pub fn kustomizations(report: &Report, turns: &[Turn], size: usize) {
    let case = report.case("kustomize stacks").sized(size);
    for turn in turns {
        let cluster = Cluster::start();
        let sandbox = turn.sandbox(&cluster);
        for name in app_names(size) {
            write_kustomization(&sandbox, &sandbox.manifests, &name);
        }
        warm_kubectl(&sandbox);
        let apply = |name: &str| {
            let folder = sandbox.manifests.join(name);
            timed(kubectl_apply(&sandbox).arg("--kustomize").arg(folder))
        };
        let peer = "kubectl, two lanes";
        let _running = create(&case, &cluster, &sandbox, turn, peer, || {
            on_two_lanes(app_names(size), apply);
        });
        verify(&sandbox, &apps(size, "1"));
    }
}

pub fn encrypted_files(report: &Report, turns: &[Turn], size: usize) {
    let case = report.case("SOPS files").sized(size);
    let author = Sandbox::offline();
    let publisher = Publisher::new(&author);
    let secret = |name: String| object("v1", "Secret", &name).with("/data/key", "c2VjcmV0");
    let secrets: Vec<_> = app_names(size).map(secret).collect();
    for (name, secret) in app_names(size).zip(&secrets) {
        let text = serde_yaml::to_string(secret).unwrap();
        author.write(publisher.home.join(format!("plain/{name}.yaml")), text);
    }
    publisher.sh(&format!(
        "{0} -o age.key; export SOPS_AGE_RECIPIENTS=$({0} -y age.key); mkdir encrypted; cd plain
         for file in *; do sops encrypt --encrypted-regex '^data$' $file >../encrypted/$file; done",
        programs::path("age-keygen").display()
    ));
    let key = publisher.home.join("age.key");
    for turn in turns {
        let cluster = Cluster::start();
        let sandbox = turn.sandbox(&cluster);
        sandbox.configure(json!({"sops": {"ageKeyFile": key}}));
        sandbox.write("secrets/trueup.yaml", "namespace: @NS@");
        let folder = sandbox.manifests.join("secrets");
        publisher.sh(&format!("cp encrypted/* {}", folder.display()));
        warm_kubectl(&sandbox);
        // One kubectl for all, which is the faster way to write it.
        let pipeline = r#"for file in app-*; do echo ---; sops decrypt $file; done | "$@" -f -"#;
        let kubectl = kubectl_apply(&sandbox);
        let mut shell = Command::new("sh");
        shell
            .args(["-c", pipeline, "sh"])
            .arg(kubectl.get_program())
            .args(kubectl.get_args())
            .args(["--namespace", &sandbox.namespace])
            .env("PATH", programs::path_with_trueup())
            .env("SOPS_AGE_KEY_FILE", &key)
            .current_dir(folder);
        let _running = create(&case, &cluster, &sandbox, turn, "sops and kubectl", || {
            timed(&mut shell);
        });
        verify(&sandbox, &secrets);
    }
}

/// Takes one turn at getting the sandbox's files into the cluster. A daemon is left running.
fn create(
    case: &Case,
    cluster: &Cluster,
    sandbox: &Sandbox,
    turn: &Turn,
    peer: &str,
    by_hand: impl FnOnce(),
) -> Option<Running> {
    let (who, bench) = (turn.who(peer), Process(std::process::id()));
    let (servers_before, own_before) = (cluster.cpu_time(), bench.cpu_time_with_children());
    let start = Instant::now();
    let running = match turn {
        Turn::Release { .. } => Some(Running::converged(sandbox).0),
        Turn::Peer => {
            by_hand();
            None
        }
    };
    case.time("from cold", who, start.elapsed());
    let daemon = running.as_ref().map(Running::process);
    let own = bench.cpu_time_with_children().unwrap() - own_before.unwrap();
    let of_daemon = daemon.map_or(Duration::ZERO, |it| it.cpu_time_with_children().unwrap());
    case.time("from cold: CPU time with children", who, own + of_daemon);
    let servers = cluster.cpu_time() - servers_before;
    case.time("from cold: CPU time of the servers", who, servers);
    if let Some(peak) = daemon.and_then(Process::peak_bytes) {
        case.add(
            "from cold: the daemon's peak memory",
            who,
            Unit::Bytes,
            peak,
        );
    }
    running
}

pub fn app_names(size: usize) -> impl Iterator<Item = String> + Send {
    (0..size).map(|index| format!("app-{index}"))
}

pub fn app(name: &str, edition: &str) -> [Value; 3] {
    let settings = json!([{"configMapRef": {"name": name}}]);
    [
        config_map(name, edition),
        service(name),
        deployment(name, &format!("app:{edition}")).with(&format!("{CONTAINER}/envFrom"), settings),
    ]
}

pub fn apps(size: usize, edition: &str) -> Vec<Value> {
    app_names(size)
        .flat_map(|name| app(&name, edition))
        .collect()
}

fn write_chart(sandbox: &Sandbox, name: &str) {
    let chart = json!({"apiVersion": "v2", "name": name, "version": "1.0.0"});
    sandbox.write(format!("{name}/Chart.yaml"), chart);
    sandbox.write(format!("{name}/values.yaml"), "{edition: 1}");
    sandbox.write(format!("{name}/trueup.yaml"), "namespace: @NS@");
    for object in app("{{ .Release.Name }}", "{{ .Values.edition }}") {
        let kind = object["kind"].as_str().unwrap();
        let text = serde_yaml::to_string(&object).unwrap();
        sandbox.write(format!("{name}/templates/{kind}.yaml"), text);
    }
}

pub fn write_kustomization(sandbox: &Sandbox, parent: &Path, name: &str) {
    let folder = parent.join(name);
    let [settings, service, deployment] = app(name, "1");
    let untagged = deployment.with(&format!("{CONTAINER}/image"), "app");
    sandbox.declare(folder.join("app.yaml"), [settings, service, untagged]);
    let images = json!([{"name": "app", "newTag": "1"}]);
    sandbox.write(
        folder.join("kustomization.yaml"),
        json!({"namespace": "@NS@", "resources": ["app.yaml"], "images": images}),
    );
}

/// It lacks only the chart.
fn helm(sandbox: &Sandbox, verb: &str, release: &str) -> Command {
    let mut command = Command::new(programs::path("helm"));
    command
        .args([verb, release, "--namespace", &sandbox.namespace])
        .env("KUBECONFIG", &sandbox.kubeconfig)
        .env("HOME", &sandbox.root)
        .current_dir(&sandbox.manifests);
    command
}
