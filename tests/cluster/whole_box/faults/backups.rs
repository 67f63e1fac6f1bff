//! The power is cut during a backup to a repository, or during a restore from it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use super::aim;
use super::etcd::remove_data_set_aside;
use crate::support::{Daemon, Output, eventually};
use crate::whole_box::site::Site;

/// It lies outside the box, with a config of its own, since another fault may have spoiled the box's.
fn trueup(site: &Site, line: &str) -> Command {
    let sandbox = &site.host.sandbox;
    let (mut config, file) = (sandbox.config(), sandbox.root.join("with-backup.yaml"));
    config["backup"] = json!({"repository": "repository", "passwordFile": "password", "keep": 100});
    fs::write(sandbox.root.join("password"), "correct horse").unwrap();
    fs::write(&file, config.to_string()).unwrap();
    let mut command = site.host.command(["trueup"]);
    command.args(line.split(' ')).arg("--config").arg(file);
    command
}

fn volumes(site: &Site) -> PathBuf {
    site.host.disk().folder().join("lib/trueup-node/volumes")
}

/// Cuts the power shortly after the command has started one of these processes, or made one of these folders.
fn cut_power_in(site: &mut Site, rng: &mut Rng, line: &str, stages: &[&str]) {
    let mut command = Daemon::spawn(trueup(site, line), &site.host.sandbox.log_file);
    let stage = *rng.choice(stages).unwrap();
    let has_come = || volumes(site).join(stage).exists() || site.host.pid_of(stage).is_some();
    aim(30, || has_come() || !command.is_running());
    sleep(Duration::from_millis(rng.u64(..25).pow(2)));
    let detail = format!("at {stage}; it still ran: {}", command.is_running());
    site.journal.detail(detail);
    site.cut_power();
}

pub fn cut_power_in_backup(site: &mut Site, rng: &mut Rng) {
    let stages = [
        ".backup",
        ".backup/volumes",
        "restic backup",
        "restic forget",
    ];
    cut_power_in(site, rng, "backup --repository", &stages);
    site.boot();
    site.when_judged(|site| {
        eventually("the next backup is made", || {
            let made = Output::of(&mut trueup(site, "backup --repository"));
            (made.code == 0).then_some(()).ok_or(made)
        });
    });
}

/// The box is saved while its pods are down, so that the backup has every write. Then its volumes are lost.
pub fn cut_power_in_restore(site: &mut Site, rng: &mut Rng) {
    site.shut_down();
    site.power_on();
    let saved = Output::of(&mut trueup(site, "backup --repository -o json"));
    if saved.code != 0 || saved.json()["lacking"] != json!([]) {
        site.journal.detail(saved.text());
        return site.start_units();
    }
    let saved = saved.json();
    let snapshot = saved["snapshot"].as_str().unwrap();
    let line = format!("restore --repository --snapshot {snapshot}");
    fs::remove_dir_all(volumes(site)).unwrap();
    site.host.disk().sync();
    let stages = [
        "restic restore",
        ".restore/volumes",
        "trueup restore --archive-on-stdin",
    ];
    cut_power_in(site, rng, &line, &stages);
    // The box starts by itself, and runs for a while before somebody is there again.
    site.boot();
    sleep(Duration::from_secs(rng.u64(..15)));
    if restore(site, &line).code != 0 {
        // As on a full disk.
        site.when_all_else_has_ended(move |site| drop(restore(site, &line).succeeds()));
    }
}

fn restore(site: &mut Site, line: &str) -> Output {
    site.shut_down();
    site.power_on();
    site.acknowledged_objects.clear();
    let restored = Output::of(&mut trueup(site, line));
    site.journal.detail(restored.text().replace('\n', "; "));
    remove_data_set_aside(site);
    site.start_units();
    restored
}
