//! Power cuts in an upgrade, and on its way back.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;

use super::aim;
use crate::support::program_sets::{KUBERNETES, OLDER, OLDEST, PINNED, ProgramSet, SERVERS};
use crate::support::{eventually_within, programs};
use crate::whole_box::site::Site;

/// The scripts that stand for the programs are padded to this size, so that one which is left on the disk shows.
pub const PROGRAM_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    BadKubelet,
    /// It fails only once it has opened the real data as its own version.
    BadApiserver,
    Kubernetes,
    Trueup,
}

/// Each is cut at all of its stages, as the box logs them.
const ROTATION: [(Kind, &[&str]); 4] = [
    (
        Kind::BadKubelet,
        &["is rehearsed", "runs on the node", "goes back"],
    ),
    (Kind::Trueup, &["runs", "runs on the node"]),
    (Kind::BadApiserver, &["goes back"]),
    (
        Kind::Kubernetes,
        &["is rehearsed", "runs", "runs on the node", "runs"],
    ),
];

/// Gives the next bundle's programs, and their version of Kubernetes. A box that has an earlier version gets the next
/// one, and any other a new build.
pub fn next_programs(site: &mut Site, kind: Kind) -> (ProgramSet, &'static str) {
    let number = site.upgrades;
    site.upgrades += 1;
    let version = if site.kubernetes == OLDEST {
        OLDER
    } else {
        PINNED
    };
    let (set, build) = (
        ProgramSet::new(&site.host.sandbox, &format!("build-{number}")),
        format!(": {number} # {}", "-".repeat(PROGRAM_BYTES)),
    );
    let fail = "echo 'Error: built wrongly' >&2; exit 1";
    let kubernetes = |set: ProgramSet| {
        set.with_kubernetes(version, &KUBERNETES)
            .wrapping(&KUBERNETES, &build)
    };
    let set = match kind {
        Kind::BadKubelet => kubernetes(set).wrapping(&["kubelet"], fail),
        Kind::BadApiserver => {
            let fault = format!(
                "case \"$*\" in */rehearsal/* | *--emulated-version*) ;; *) {fail} ;; esac"
            );
            kubernetes(set).wrapping(&SERVERS[..1], &fault)
        }
        Kind::Kubernetes => kubernetes(set),
        Kind::Trueup => set
            .with_file("trueup", programs::trueup())
            .wrapping(&["trueup"], &build),
    };
    (set, version)
}

pub fn cut_power_in_upgrade(site: &mut Site, rng: &mut Rng) {
    let (kind, moments) = ROTATION[site.upgrades % ROTATION.len()];
    let (set, version) = next_programs(site, kind);
    let mut seen = site.host.sandbox.log().len();
    site.office.send_programs(&set);

    // A box that is still recovering from another fault may roll a good upgrade back, or not get to it.
    let moments = if site.is_sound {
        moments
    } else {
        &moments[..1]
    };
    for moment in moments {
        let has_come = aim(if site.is_sound { 180 } else { 20 }, || {
            let log = site.host.sandbox.log();
            let mut lines = log[seen..].lines();
            lines.any(|line| line.contains(moment) && line.contains("on trial"))
        });
        // The way back takes under a second.
        let span = if *moment == "goes back" { 25 } else { 60 };
        sleep(Duration::from_millis(rng.u64(..span).pow(2)));
        site.journal
            .detail(format!("{kind:?} {version}, at {moment:?}: {has_come}"));
        site.cut_power();
        seen = site.host.sandbox.log().len();
        site.boot();
    }
    if !site.is_sound {
        return site.when_judged(|site| drop(verdict(site)));
    }
    let is_good = matches!(kind, Kind::Kubernetes | Kind::Trueup);
    let upgrade = verdict(site);
    assert_eq!(
        upgrade["state"],
        if is_good { "done" } else { "rolledBack" },
        "{upgrade}"
    );
    if kind == Kind::Kubernetes {
        site.kubernetes = version;
    }
    // An operator would, or each would count against the small disk.
    for aside in fs::read_dir(&site.host.sandbox.state_dir)
        .unwrap()
        .flatten()
    {
        if aside
            .file_name()
            .to_string_lossy()
            .starts_with("etcd.newer-")
        {
            fs::remove_dir_all(aside.path()).unwrap();
        }
    }
}

fn verdict(site: &Site) -> Value {
    eventually_within(
        Duration::from_secs(600),
        "the upgrade has a verdict",
        || {
            let status = site.host.sandbox.run(&["status", "-o", "json"]);
            let is_live = matches!(status.code, 0 | 1);
            let status: Value = serde_json::from_str(&status.stdout).unwrap_or_default();
            let state = status["upgrade"]["state"].as_str();
            match state.filter(|_| is_live && status["running"] == true) {
                Some("done" | "refused" | "rolledBack") => Ok(status["upgrade"].clone()),
                _ => Err(status["upgrade"].clone()),
            }
        },
    )
}
