//! One box lives through every page of `docs/jobs`. The commands are the pages' own. The test does by itself only what
//! a page says in words, such as giving a key access to the git server.

mod operator;
mod pages;

use std::fs;

use self::operator::{FOLDER, Operator};
use self::pages::Place::{Box, Checkout, Workstation};
use crate::support::eventually;

const VOLUME: &str = "cd /var/lib/trueup-node/volumes/pvc-*_default_data-db-0";
const PUSH: &str = "git add -A; git commit -q -m edit; git push -q origin canary canary:stable";

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn one_box_lives_through_the_commands_of_every_job() {
    let mut operator = Operator::new();
    leaves_k3s_and_provisions(&mut operator);
    releases_and_watches(&mut operator);
    changes_the_signing_key(&mut operator);
    shuts_out_a_stolen_box(&mut operator);
    changes_the_age_key(&mut operator);
    replaces_the_box(&mut operator);
    ends_kubeconfigs(&mut operator);
    upgrades(&mut operator);
    makes_room(&mut operator);
    moves_to_another_ring_and_back(&mut operator);
    assert_eq!(operator.pages.left_out(), [""; 0]);
}

fn leaves_k3s_and_provisions(operator: &mut Operator) {
    let volume = "storage/pvc-0b7c1d52-6f0e-4c8a-9d35-1e2f3a4b5c6d_default_data-db-0";
    operator.sh(
        Box,
        &format!(
            "mkdir -p /var/lib/rancher/k3s; cd $_; mkdir -p server/manifests server/static {volume}
             cp {FOLDER}/db.yaml server/manifests; echo 'from k3s' >{volume}/index.html"
        ),
    );
    operator.follows("provision", "ssh-keyscan");
    operator.sh(Box, "cat ../office/deploy-key.pub >>../logins/git");
    operator.follows("provision", "git init");
    enrolls(operator);
    operator.follows("provision", "Add Oslo");
    operator.follows("leave-k3s", "trueup import");
    operator.follows("leave-k3s", "StorageClass");
    operator.follows("leave-k3s", "killall");
    operator.follows("leave-k3s", "cp -a");
    operator.follows("watch", "report:");
    operator.follows("provision", "trueup status");
    await_data(operator, "from k3s");
}

fn enrolls(operator: &mut Operator) {
    operator.sh(
        Box,
        "cp ../office/{release-key.pub,deploy-key,server-key} .",
    );
    operator.follows("provision", "trueup enroll");
}

fn releases_and_watches(operator: &mut Operator) {
    let currency = "get configmap till -o jsonpath={.data.currency}";
    operator.follows("release", "cat > ship");
    operator.follows("release", "Add the till");
    assert_eq!(operator.kubectl(currency), "NOK");

    let stable = "git ls-remote origin stable";
    let good = operator.sh(Checkout, stable);
    let typo = "sed -i s/^data:/datta:/ common/till/settings.yaml
                sed 's/--wait 5m/--wait 1s/' ship >~/impatient; sh -e ~/impatient 'A typo'";
    operator.run(Checkout, typo).exits(1);
    assert_eq!(operator.sh(Checkout, stable), good);
    await_report(operator, "datta");
    operator.follows("watch", "# On your workstation");
    operator.follows("watch", "trueup support");
    assert!((operator.sh(Box, "tar -xzOf support.tar.gz")).contains("datta"));
    assert_eq!(operator.kubectl(currency), "NOK");
    operator.follows("release", "git revert");
    assert_ne!(operator.sh(Checkout, stable), good);

    let bundled = operator.follows("release", "bundle create");
    assert!(bundled.contains("common/till/settings.yaml"), "{bundled}");
}

fn changes_the_signing_key(operator: &mut Operator) {
    operator.sh(Workstation, "cp release-key old-key");
    operator.follows("keys", "Trust the new signing key");
    operator.follows("keys", "Drop the old signing key");
    let with_old_key = "git -c user.signingKey=$HOME/old-key commit -q --allow-empty -m old
                        git push -q origin canary";
    operator.sh(Checkout, with_old_key);
    let refused = operator.run(Box, "trueup sync --fetch").exits(1);
    refused.says("no valid signature");
    operator.sh(
        Checkout,
        "git reset -q --hard HEAD~; git push -qf origin canary",
    );
}

fn shuts_out_a_stolen_box(operator: &mut Operator) {
    operator.sh(
        Checkout,
        r#"kubectl create secret generic registry --from-literal=token=x --dry-run=client -o yaml |
               sops encrypt --age "$(cat keys/age/* | paste -sd,)" --filename-override x.yaml >common/registry-login.yaml
           age-keygen -o ~/porto.key; age-keygen -y ~/porto.key >keys/age/porto; git add -A"#,
    );
    operator.follows("keys", "keys/age/porto");
    operator.follows("keys", "Set the PIN");
    let opens = |operator: &Operator, file: &str| {
        let decrypt =
            format!("SOPS_AGE_KEY_FILE=~/porto.key HOME=/nonexistent sops decrypt {file}");
        operator.run(Checkout, &decrypt).code == 0
    };
    assert!(opens(operator, "common/registry-login.yaml"));
    assert!(!opens(operator, "sites/oslo/bank.yaml"));
    assert_eq!(pin(operator), "4711");

    operator.follows("stolen-box", "git log");
    operator.follows("keys", "rm ~/deploy-key");
    operator.sh(Box, "cat ../office/deploy-key.pub >>../logins/git");
    operator.follows("keys", "Use the new deploy key");
    operator.sh(
        Box,
        "cat ../office/{.ssh/id_ed25519,deploy-key}.pub >../logins/git",
    );
    assert!(!opens(operator, "keys/deploy"));
    operator.sh(Box, "trueup sync --fetch");
}

fn changes_the_age_key(operator: &mut Operator) {
    operator.follows("keys", "Give Oslo a new age key");
    let new_key = operator.sh(Workstation, "age-keygen -y oslo.key");
    let status = operator.run(Box, "trueup status --healthy -o json");
    assert_eq!(status.succeeds().json()["ageRecipients"][0], new_key);
    let decrypt = "sops decrypt ../office/fleet/sites/oslo/bank.yaml";
    let with = |key: &str| operator.run(Box, &format!("SOPS_AGE_KEY_FILE={key} {decrypt}"));
    with("../office/oslo.key").succeeds();
    assert_ne!(with("/var/lib/trueup/age.key").code, 0);
}

fn replaces_the_box(operator: &mut Operator) {
    operator.sh(Box, &format!("{VOLUME}; echo saved >index.html"));
    operator.kubectl("create configmap by-hand");
    operator.follows("backup", "/dev/urandom");
    operator.sh(Box, "cp -p /etc/trueup/backup.password .");
    operator.follows("backup", "repository: ");
    operator.follows("backup", "trueup backup");
    operator.run(Box, "trueup status").says("last backup");

    operator.unpacks_spare();
    enrolls(operator);
    operator.follows("backup", "Replace the box");
    operator.sh(Box, "cp -p backup.password /etc/trueup");
    operator.follows("backup", "repository: ");
    operator.follows("backup", "trueup restore");
    await_data(operator, "saved");
    operator.kubectl("get configmap by-hand");
    assert_eq!(operator.kubectl("get nodes -o name"), "node/node1");
    assert_eq!(pin(operator), "4711");
}

fn ends_kubeconfigs(operator: &mut Operator) {
    let ask = "kubectl --kubeconfig printed get nodes";
    operator.sh(Box, &format!("trueup kubeconfig >printed; {ask}"));
    let before = container(operator);
    operator.follows("keys", "credentialsSerial");
    operator.run(Box, ask).exits(1).says("must be logged in");
    operator.sh(Box, &format!("trueup kubeconfig >printed; {ask}"));
    assert_eq!(container(operator), before);
}

fn upgrades(operator: &mut Operator) {
    let before = container(operator);
    operator.follows("upgrade", "Take programs from bundles");
    // Another build, as far as its checksum goes.
    let build = "mkdir programs; cp $(command -v trueup) programs; echo next >>programs/trueup";
    operator.sh(Workstation, build);
    operator.follows("upgrade", "--programs");
    operator.follows("upgrade", "--revision 2");
    let host = &operator.host;
    let next = fs::read(host.sandbox.root.join("office/programs/trueup")).unwrap();
    for process in ["trueup run", "trueup node"] {
        let program = format!("/proc/{}/exe", host.pid_of(process).unwrap());
        assert!(fs::read(program).unwrap() == next, "{process} is old");
    }
    operator.sh(Workstation, "cmp programs.tar /srv/www/stable.tar");
    assert_eq!(container(operator), before);
}

fn makes_room(operator: &mut Operator) {
    let megabytes = (operator.host.disk().free_bytes() >> 20) - 140;
    let fill = format!("{VOLUME}; mkdir cache; fallocate -l {megabytes}M cache/hoard");
    operator.sh(Box, &fill);
    eventually("the status warns of the disk", || {
        let status = operator.run(Box, "trueup status");
        status.stdout.contains("the disk is nearly full")
    });
    operator.sh(Box, &format!("{VOLUME}; touch cache/go"));
    await_report(operator, "this pod filled the disk");
    operator.follows("full-disk", "trueup status");
    let largest = operator.follows("full-disk", "du -xh");
    assert!(largest.contains("/trueup-node/volumes"), "{largest}");

    operator.follows("full-disk", "kind: Job");
    assert_eq!(operator.sh(Box, &format!("{VOLUME}; ls")), "index.html");
    await_data(operator, "saved");
    operator.follows("full-disk", "Remove the Job");
    let status = operator.run(Box, "trueup status -o json").json();
    assert!(status["pending"].to_string().contains("make-room"));
}

/// Both rings are at one commit, so the box finds nothing new when it arrives.
fn moves_to_another_ring_and_back(operator: &mut Operator) {
    let await_ring = |operator: &Operator, ring: &str| {
        let fleet = "trueup fleet http://push.example.com --revision $(git rev-parse HEAD)";
        operator.sh(Checkout, &format!("{fleet} --select ring={ring} --wait 3m"));
        let config = operator.run(Box, "trueup config -o json").json();
        assert_eq!(config["sources"][0]["git"]["branch"], ring);
    };
    operator.follows("release", "Move Oslo");
    await_ring(operator, "stable");
    operator.sh(
        Checkout,
        &format!("sed -i s/stable/canary/ sites/oslo/_config.yaml; {PUSH}"),
    );
    await_ring(operator, "canary");
}

#[track_caller]
fn await_data(operator: &Operator, data: &str) {
    eventually(&format!("the database serves {data:?}"), || match operator
        .host
        .curl("http://192.0.2.10:8080")
    {
        Ok(page) if page == data => Ok(()),
        other => Err(other),
    });
}

/// Waits until `trueup fleet` says this, wherever it breaks its lines.
#[track_caller]
fn await_report(operator: &Operator, words: &str) {
    eventually(&format!("the fleet's report says {words:?}"), || {
        let report = operator.run(Workstation, "trueup fleet http://push.example.com");
        let report = Vec::from_iter(report.stdout.split_whitespace()).join(" ");
        report.contains(words).then_some(()).ok_or(report)
    });
}

fn pin(operator: &Operator) -> String {
    operator.kubectl("get secret bank -o jsonpath={.data.pin} | base64 -d")
}

fn container(operator: &Operator) -> String {
    let id =
        operator.kubectl("get pod db-0 -o 'jsonpath={.status.containerStatuses[0].containerID}'");
    assert!(id.starts_with("containerd://"), "{id}");
    id
}
