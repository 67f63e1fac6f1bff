//! Commands that a user waits for at a terminal or in CI.

use std::fs;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use crate::contenders::{Cluster, Running, Turn, kubectl, peak_until_exit, warm_kubectl};
use crate::process::Process;
use crate::rendered::{app, app_names, apps, write_kustomization};
use crate::report::{Case, Report, Unit};
use crate::support::images::{Layer, noise, write_archive};
use crate::support::objects::{Manifest, object};
use crate::support::upstream::Publisher;
use crate::support::{Daemon, Sandbox};
use crate::workload::verify;

/// `check --server` of apps that are not live yet, and `diff` once they are and a tenth of them have been edited.
pub fn check_and_diff(report: &Report, turns: &[Turn], size: usize) {
    let case = report.case("apps").sized(size);
    for turn in turns {
        let cluster = Cluster::start();
        let sandbox = turn.sandbox(&cluster);
        let declare = |count, edition| {
            for name in app_names(count) {
                sandbox.declare(format!("{name}.yaml"), app(&name, edition));
            }
        };
        let run = |measure, ours: &[&str], theirs: &[&str], code| {
            let mut command = sandbox.command(ours);
            if let Turn::Peer = turn {
                command = sandbox.kubectl_command();
                command.args(theirs).args(["--server-side", "--filename"]);
                command.arg(&sandbox.manifests);
            }
            time(&case, measure, turn.who("kubectl"), &sandbox, command, code)
        };
        declare(size, "1");
        warm_kubectl(&sandbox);
        let check = ["check", "--server", "--allow-missing"];
        let dry_run = ["apply", "--dry-run=server"];
        let printed = run("check --server", &check, &dry_run, 0);
        assert!(sandbox.api().list("Deployment").is_empty());
        match turn {
            Turn::Release { .. } => {
                assert!(printed.contains(&format!("No faults: {} objects", 3 * size)));
                Running::converged(&sandbox).0.daemon.stop();
            }
            Turn::Peer => {
                assert_eq!(printed.matches("(server dry run)").count(), 3 * size);
                kubectl(&sandbox, &sandbox.manifests);
            }
        }

        declare(size / 10, "2");
        let printed = run("diff", &["diff"], &["diff"], 1);
        assert_eq!(printed.matches("app:2").count(), size / 10, "{printed}");
        verify(&sandbox, &apps(size, "1"));
    }
}

/// A Flux repository with a Kustomization for each app. No other program does this.
pub fn import(report: &Report, turns: &[Turn], size: usize) {
    let case = report.case("Flux Kustomizations").sized(size);
    for turn in turns {
        let Turn::Release { who, binary } = turn else {
            continue;
        };
        let mut sandbox = Sandbox::offline();
        sandbox.binary = binary.clone();
        let repository = sandbox.root.join("repository");
        fs::create_dir_all(repository.join(".git")).unwrap();
        let source = object("source.toolkit.fluxcd.io/v1", "GitRepository", "fleet");
        let mut cluster = vec![
            source.with("/spec/url", "ssh://git@example.test/fleet"),
            flux_kustomization("cluster"),
        ];
        for name in app_names(size) {
            write_kustomization(&sandbox, &repository, &name);
            cluster.push(flux_kustomization(&name));
        }
        sandbox.declare(repository.join("cluster/sync.yaml"), cluster);
        let import = ["import", "flux", "repository/cluster", "--out", "manifests"];
        time(&case, "import", who, &sandbox, sandbox.command(import), 0);
        let objects = sandbox.run(&["render", "-o", "json"]).succeeds().json();
        assert_eq!(objects.as_array().unwrap().len(), 3 * size);
    }
}

fn flux_kustomization(name: &str) -> Value {
    let source = json!({"kind": "GitRepository", "name": "fleet"});
    let spec = json!({"path": name, "prune": true, "interval": "1h", "sourceRef": source});
    object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name).with("/spec", spec)
}

/// As many apps as `size`, and an image of as many MB.
pub fn bundle(report: &Report, turns: &[Turn], size: usize) {
    const BY_HAND: [&str; 2] = [
        "tar cf site.tar manifests image.tar; ssh-keygen -Y sign -f publisher/key -n file site.tar; sync site.tar",
        "ssh-keygen -Y verify -f publisher/key.signers -I release -n file -s site.tar.sig <site.tar; tar tf site.tar",
    ];
    const OURS: [&str; 2] = [
        "bundle create --dir manifests --image image.tar --serial 1 --sign-key publisher/key site.tar",
        "bundle verify --allowed-signers publisher/key.signers site.tar",
    ];
    let case = report.case("apps and MB of image").sized(size);
    for turn in turns {
        let mut sandbox = Sandbox::offline();
        Publisher::new(&sandbox).ssh_key("key");
        for name in app_names(size) {
            sandbox.declare(format!("{name}.yaml"), app(&name, "1"));
        }
        let layer = Layer::of(&[("data", &noise(1, size * 1_000_000))]);
        write_archive(&sandbox.root.join("image.tar"), "app:1", &[layer]);
        let commands = match turn {
            Turn::Release { binary, .. } => {
                sandbox.binary = binary.clone();
                OURS.map(|line| sandbox.command(line.split(' ')))
            }
            Turn::Peer => BY_HAND.map(|script| {
                let mut shell = Command::new("sh");
                shell.args(["-ec", script]).current_dir(&sandbox.root);
                shell
            }),
        };
        let ([create, verify], who) = (commands, turn.who("tar and ssh-keygen"));
        time(&case, "bundle create", who, &sandbox, create, 0);
        let listing = time(&case, "bundle verify", who, &sandbox, verify, 0);
        assert_eq!(listing.matches(".yaml").count(), size, "{listing}");
    }
}

/// Returns what the command printed.
fn time(
    case: &Case,
    measure: &str,
    who: &str,
    sandbox: &Sandbox,
    command: Command,
    code: i32,
) -> String {
    let file = sandbox.root.join(measure);
    let start = Instant::now();
    let child = Daemon::spawn(command, &file);
    let process = Process(child.pid());
    let peak = peak_until_exit(process);
    let (time, cpu) = (start.elapsed(), process.cpu_time_with_children().unwrap());
    let status = child.wait();
    let printed = fs::read_to_string(file).unwrap();
    assert_eq!(status.code(), Some(code), "{printed}");
    case.time(measure, who, time);
    case.time(&format!("{measure}: CPU time with children"), who, cpu);
    case.add(
        &format!("{measure}: own peak memory"),
        who,
        Unit::Bytes,
        peak,
    );
    printed
}
