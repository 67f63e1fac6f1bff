//! Root's commands on a box whose state directory is another user's.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::helm::write_chart;
use crate::sops::Key;
use crate::support::{DAEMON_USER, Output, Sandbox, programs};

const RENDERERS: [&str; 3] = ["helm", "kustomize", "sops"];
const SERVERS: [&str; 2] = ["etcd", "kube-apiserver"];

/// A box with no programs but those in its state directory, each of which notes its rights before it does its job.
struct PlantedBox {
    node: Sandbox,
    ledger: PathBuf,
    /// Only root can enter it.
    private: PathBuf,
}

impl PlantedBox {
    fn new() -> Self {
        let node = Sandbox::offline();
        let off = json!({"enabled": false});
        node.configure(json!({
            "programs": {"binDir": null},
            "controlPlane": {"controllerManager": off, "scheduler": off},
        }));
        let [real, path, private] = ["real", "path", "private"].map(|it| node.root.join(it));
        let (bin, ledger) = (node.state_dir.join("bin"), node.root.join("ledger"));
        for folder in [&real, &path, &private, &bin] {
            fs::create_dir_all(folder).unwrap();
        }
        for name in ["git", "ssh-keygen"] {
            symlink(programs::path(name), path.join(name)).unwrap();
        }
        fs::write(&ledger, "").unwrap();
        set_mode(&private, 0o700);
        for path in [&node.state_dir, &bin, &ledger] {
            give_away(path);
        }
        let planted = Self {
            node,
            ledger,
            private,
        };
        for name in [&RENDERERS[..], &SERVERS, &["etcdctl", "kubectl"]].concat() {
            let (from, to) = (programs::path(name), real.join(name));
            let linked = fs::hard_link(from.canonicalize().unwrap(), &to);
            linked.or_else(|_| fs::copy(from, &to).map(drop)).unwrap();
            planted.plant(name, &format!("exec {} \"$@\"", to.display()));
        }
        planted
    }

    fn plant(&self, name: &str, job: &str) -> PathBuf {
        let (ledger, private) = (self.ledger.display(), self.private.display());
        let script = format!(
            "#!/bin/sh\n[ -r {private} ] && sight=all || sight=own\n\
             echo {name} $(/usr/bin/id -ru) $(/usr/bin/id -u) $(/usr/bin/id -G) $sight >>{ledger}\n{job}\n"
        );
        let file = self.node.state_dir.join("bin").join(name);
        set_mode(&self.node.write(&file, script), 0o755);
        give_away(&file);
        file
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.node.command(line.split(' '));
        command
            .current_dir(&self.private)
            .env("PATH", self.node.root.join("path"));
        command
    }

    /// Asserts that these programs have run since the last call, and that none at all had any right of root's.
    #[track_caller]
    fn have_run(&self, expected: &[&str]) {
        let ledger = fs::read_to_string(&self.ledger).unwrap();
        fs::write(&self.ledger, "").unwrap();
        let mut names = BTreeSet::new();
        for line in ledger.lines() {
            let (name, rights) = line.split_once(' ').unwrap();
            let users = format!("{DAEMON_USER} {DAEMON_USER} {DAEMON_USER} own");
            assert_eq!(rights, users, "{name}");
            names.insert(name);
        }
        assert!(expected.iter().all(|it| names.contains(it)), "{names:?}");
    }

    #[track_caller]
    fn run(&self, line: &str, expected: &[&str]) -> Output {
        let output = Output::of(&mut self.command(line));
        println!("trueup {line}\n{}", output.text());
        self.have_run(expected);
        output
    }

    /// One stack for each renderer, in a folder of `private`. Each folder renders anew.
    fn write_stacks(&self, key: &Key, folder: &str) {
        let (node, top) = (&self.node, self.private.join(folder));
        let at = |name: &str| top.join(name).display().to_string();
        write_chart(node, &at("chart"));
        node.write(at("chart/values.yaml"), format!("first: {folder}\n"));
        node.write(at("built/kustomization.yaml"), "resources: [map.yaml]\n");
        node.write(at("built/map.yaml"), node.config_map("built", folder));
        key.encrypt(node, &at("hidden.yaml"), &node.config_map("hidden", folder));
    }

    /// An admin's kubeconfig, whose key is a file beside it.
    fn write_kubeconfig(&self) {
        let text = fs::read_to_string(&self.node.kubeconfig).unwrap();
        let mut kubeconfig: Value = serde_yaml::from_str(&text).unwrap();
        let user = kubeconfig["users"][0]["user"].as_object_mut().unwrap();
        let key = user.remove("client-key-data").unwrap();
        let key = BASE64_STANDARD.decode(key.as_str().unwrap()).unwrap();
        fs::write(self.private.join("admin.key"), key).unwrap();
        user.insert("client-key".into(), "admin.key".into());
        self.node.write(self.private.join("admin.json"), kubeconfig);
    }
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn give_away(path: &Path) {
    chown(path, Some(DAEMON_USER), Some(DAEMON_USER)).unwrap();
}

#[test]
#[ignore = "needs root"]
fn no_command_runs_a_program_of_the_daemons_user_as_root() {
    let planted = PlantedBox::new();
    let (node, private) = (&planted.node, &planted.private);
    let key = Key::new(node, "private/age.key");
    node.configure(json!({"sops": {"ageKeyFile": key.file}}));
    for folder in ["first", "second", "third"] {
        planted.write_stacks(&key, folder);
    }
    let all = [&RENDERERS[..], &SERVERS].concat();

    planted.run("setup", &all).succeeds();
    let rendered = planted.run("render --dir first --show-secrets", &RENDERERS);
    assert_eq!(rendered.succeeds().stdout.matches("value:").count(), 3);
    let checked = planted.run("check --dir first", &RENDERERS);
    checked.succeeds().says("3 objects");
    let checked = planted.run("check --server --dir first", &all);
    checked.succeeds().says("judged by kube-apiserver");

    // These write where only root can, and the signing key is root's alone.
    let mut keygen = Command::new("ssh-keygen");
    keygen.args(["-t", "ed25519", "-N", "", "-f", "signer"]);
    Output::of(keygen.current_dir(private)).succeeds();
    let create = "bundle create --dir first --serial 1 --sign-key signer site.tar";
    planted.run(create, &["helm", "kustomize"]).succeeds();
    let flux = json!({
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
        "kind": "Kustomization",
        "metadata": {"name": "apps", "namespace": "flux-system"},
        "spec": {"path": "./apps", "sourceRef": {"kind": "GitRepository", "name": "flux-system"}},
    });
    node.write(private.join("flux/cluster/apps.yaml"), flux);
    node.write(private.join("flux/apps/a.yaml"), node.config_map("a", "1"));
    Output::of(Command::new("git").arg("init").arg(private.join("flux"))).succeeds();
    let imported = planted.run("import flux flux/cluster --out imported", &["kustomize"]);
    imported.succeeds().says("Wrote 1 stack");
    let packed = planted.run("support --dir first help.tar.gz", &RENDERERS);
    packed.succeeds();
    for made in ["site.tar", "imported", "help.tar.gz"] {
        assert_eq!(private.join(made).metadata().unwrap().uid(), 0, "{made}");
    }

    planted.run("apply --dir first", &all).succeeds();
    let daemon = node.start_as(planted.command("run --dir second"));
    node.converge();
    for name in ["ConfigMap/built", "ConfigMap/hidden"] {
        assert_eq!(node.api().object(name)["data"]["value"], "second");
    }
    planted.have_run(&all);
    planted.write_kubeconfig();
    for line in [
        "diff --dir third",
        "diff --dir third --kubeconfig admin.json",
    ] {
        planted.run(line, &RENDERERS).exits(1).says("3 to change");
    }
    daemon.stop();

    // The state directory also names programs: here in a kubeconfig, which is found by its copy of the config.
    let plugin = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": planted.plant("plugin", "exit 1"),
        "interactiveMode": "Never",
    });
    let file = node.state_dir.join("reconciler.kubeconfig");
    let mut kubeconfig: Value = serde_yaml::from_slice(&fs::read(&file).unwrap()).unwrap();
    kubeconfig["users"][0]["user"] = json!({"exec": plugin});
    node.write(file, kubeconfig);
    node.configure(json!({"noSuchKey": true}));
    let packed = planted.run("support help.tar.gz", &["plugin"]);
    packed.succeeds().says("the last one that trueup ran on");
}
