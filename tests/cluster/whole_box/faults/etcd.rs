//! An etcd that loses its power while it writes, is lost, or goes back to an earlier time.

use std::fs;
use std::os::unix::fs::chown;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;

use super::aim;
use crate::support::objects::object;
use crate::support::{DAEMON_USER, Output, Signal, eventually};
use crate::whole_box::site::Site;

/// A write of another kind would wait for the audit log, which lies on the same disk.
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";

/// One object is created before the disk stalls, and one while it does.
pub fn cut_power_in_writes(site: &mut Site, rng: &mut Rng) {
    let sandbox = &site.host.sandbox;
    let has_kubeconfig = || fs::read(&sandbox.kubeconfig).is_ok_and(|it| it.ends_with(b"\n"));
    if !aim(20, || has_kubeconfig() && sandbox.api().is_ready()) {
        return site.journal.detail("the apiserver does not answer");
    }
    let (api, name) = (sandbox.api(), format!("written-{}", rng.u32(..)));
    let create = move |name: String| {
        let lease = object("coordination.k8s.io/v1", "Lease", &name);
        let answer = api.send("POST", LEASES, &lease);
        (answer.code == 201).then_some(name)
    };
    site.acknowledged_objects
        .extend(create(format!("{name}-before")));
    // Not a wait: etcd takes no write while it commits a batch, and the stall must not catch it in one.
    sleep(Duration::from_millis(rng.u64(300..700)));
    let in_the_stall = site.host.disk().stall_and_cut_power(|| {
        let (sender, answer) = mpsc::channel();
        thread::spawn(move || sender.send(create(name)));
        answer.recv_timeout(Duration::from_millis(500)).ok()?
    });
    site.acknowledged_objects.extend(in_the_stall);
    site.journal
        .detail(format!("acknowledged: {:?}", site.acknowledged_objects));
    site.cut_power();
    site.boot();
    site.when_judged(|site| {
        for name in std::mem::take(&mut site.acknowledged_objects) {
            let path = format!("{LEASES}/{name}");
            let code = eventually("the apiserver answers", || {
                let code = site
                    .host
                    .sandbox
                    .api()
                    .send("GET", &path, &Value::Null)
                    .code;
                [200, 404].into_iter().find(|known| *known == code)
            });
            assert_eq!(code, 200, "{name} was acknowledged, and is lost");
        }
    });
}

pub fn lose_while_off(site: &mut Site, rng: &mut Rng) {
    site.cut_power();
    lose(site, rng);
    site.boot();
}

/// The node and its pods run on meanwhile.
pub fn lose_under_node(site: &mut Site, rng: &mut Rng) {
    site.stop_daemon(Signal::KILL);
    lose(site, rng);
    site.start_units();
}

pub fn restore_while_off(site: &mut Site, rng: &mut Rng) {
    site.cut_power();
    site.power_on();
    restore(site, rng);
    site.start_units();
}

pub fn restore_under_node(site: &mut Site, rng: &mut Rng) {
    site.stop_daemon(Signal::KILL);
    restore(site, rng);
    site.start_units();
}

/// With its daily snapshots left, etcd goes back to one of them. Without, it starts empty.
fn lose(site: &mut Site, rng: &mut Rng) {
    site.acknowledged_objects.clear();
    let state = site.host.sandbox.state_dir.clone();
    // An earlier fault may have taken any of these.
    let _ = fs::remove_dir_all(state.join("etcd/member"));
    let loses_snapshots = rng.u8(..3) > 0;
    if loses_snapshots {
        let _ = fs::remove_file(state.join("etcd.snapshot"));
        let _ = fs::remove_file(state.join("etcd/previous.snapshot"));
    }
    site.journal
        .detail(format!("with its snapshots: {loses_snapshots}"));
}

fn restore(site: &mut Site, rng: &mut Rng) {
    site.acknowledged_objects.clear();
    let backup = backup_file(site, rng.usize(..count_backups(site)));
    // Another fault may have spoiled the box's own config.
    let config = backup.with_file_name("config.yaml");
    fs::write(&config, site.host.sandbox.config().to_string()).unwrap();
    let mut command = site.host.as_daemon_user(&["restore"]);
    let restored = Output::of(command.arg(&backup).arg("--config").arg(config));
    // On a full disk it refuses, and changes nothing.
    site.journal
        .detail(restored.text().lines().next().unwrap_or_default());
    remove_data_set_aside(site);
}

/// Whoever restores a backup is at the box, and does that.
pub fn remove_data_set_aside(site: &Site) {
    for entry in fs::read_dir(&site.host.sandbox.state_dir)
        .unwrap()
        .flatten()
    {
        if entry
            .file_name()
            .to_string_lossy()
            .starts_with("etcd.before-restore")
        {
            fs::remove_dir_all(entry.path()).unwrap();
        }
    }
}

/// Saves one more backup for later faults to restore. It lies outside the box.
pub fn back_up(site: &mut Site) {
    let backup = backup_file(site, count_backups(site));
    let folder = backup.parent().unwrap();
    fs::create_dir_all(folder).unwrap();
    chown(folder, Some(DAEMON_USER), None).unwrap();
    let sandbox = &site.host.sandbox;
    eventually("the apiserver is ready", || {
        sandbox.kubeconfig.exists() && sandbox.api().is_ready()
    });
    eventually("a backup is made", || {
        let made = Output::of(site.host.as_daemon_user(&["backup"]).arg(&backup));
        (made.code == 0).then_some(()).ok_or(made)
    });
    site.journal.note(format!("saved {}", backup.display()));
}

fn backup_file(site: &Site, number: usize) -> PathBuf {
    site.host
        .sandbox
        .root
        .join(format!("backups/{number}.tar.gz"))
}

fn count_backups(site: &Site) -> usize {
    (0..)
        .take_while(|number| backup_file(site, *number).exists())
        .count()
}
