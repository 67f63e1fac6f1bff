//! What befalls the machine: its power, its processes, its disk and its name.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use super::aim;
use crate::support::far_registry::Link;
use crate::support::{Signal, TestHost, eventually};
use crate::whole_box::shop;
use crate::whole_box::site::Site;

const UNPACKED_LAYERS: &str =
    "lib/trueup-node/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots";

pub fn cut_power(site: &mut Site, _: &mut Rng) {
    site.cut_power();
    site.boot();
}

/// Just after a new pod has started.
pub fn cut_power_in_rollout(site: &mut Site, rng: &mut Rng) {
    let wanted = site.office.publish_release().to_string();
    let has_started = aim(20, || site.client.page().is_ok_and(|page| page == wanted));
    site.journal
        .detail(format!("{wanted} has started: {has_started}"));
    cut_power(site, rng);
}

/// While a new image is unpacked, or just after.
pub fn cut_power_in_import(site: &mut Site, rng: &mut Rng) {
    let image = site.office.send_new_image(8);
    site.office.publish_release();
    let layers = site.host.disk().folder().join(UNPACKED_LAYERS);
    let is_unpacking = aim(20, || {
        let mut layers = fs::read_dir(&layers).into_iter().flatten().flatten();
        layers.any(|layer| layer.path().join("fs").join(shop::goods(image)).exists())
    });
    sleep(Duration::from_millis(rng.u64(..20).pow(2)));
    site.journal
        .detail(format!("image {image} is being unpacked: {is_unpacking}"));
    cut_power(site, rng);
}

/// While a new image comes over a slow link that is often cut, or just after.
pub fn cut_power_in_pull(site: &mut Site, rng: &mut Rng) {
    const MEBIBYTES: u64 = 8;
    let registry = site.office.registry();
    registry.set_link(Link {
        bytes_per_second: Some(2 << 20),
        cut_every: Some(3 << 20),
        is_down: false,
    });
    let image = site.office.push_new_image(MEBIBYTES as usize);
    site.office.publish_release();
    let bytes = rng.choice([1, 3, 5, 7, MEBIBYTES]).unwrap() << 20;
    let is_arriving = aim(20, || site.office.registry().moved() >= bytes);
    sleep(Duration::from_millis(rng.u64(..20).pow(2)));
    site.journal.detail(format!(
        "{} MiB of image {image} have arrived: {is_arriving}",
        bytes >> 20
    ));
    cut_power(site, rng);
}

pub fn reboot(site: &mut Site, _: &mut Rng) {
    // After another fault, the database may be about to die whatever the shutdown does.
    let running = site.client.starts().ok().filter(|_| site.is_sound);
    site.shut_down();
    site.boot();
    if let Some([_, run]) = running {
        site.when_judged(move |site| {
            eventually("the database was given the time to close", || {
                site.client.closed_runs().is_ok_and(|it| it.contains(&run))
            });
        });
    }
}

pub fn kill_trueup(site: &mut Site, rng: &mut Rng) {
    kill_one_of(site, rng, &TestHost::PROCESSES[..2]);
}

pub fn kill_program(site: &mut Site, rng: &mut Rng) {
    kill_one_of(site, rng, &TestHost::PROCESSES[2..]);
}

pub fn kill_shim(site: &mut Site, rng: &mut Rng) {
    kill_one_of(site, rng, &["containerd-shim-runc-v2"]);
}

fn kill_one_of(site: &mut Site, rng: &mut Rng, processes: &[&str]) {
    let mut processes = processes.to_vec();
    rng.shuffle(&mut processes);
    let mut killed = None;
    aim(20, || {
        killed = processes
            .iter()
            .find(|words| site.signal(words, Signal::KILL));
        killed.is_some()
    });
    site.journal.detail(killed.unwrap_or(&"none runs"));
}

/// Another program of the machine takes the room, and gives it back when the burst ends.
pub fn fill_disk(site: &mut Site, rng: &mut Rng) {
    let left = rng.choice([0, 0, 5, 60, 150]).unwrap();
    site.journal.detail(format!("{left} MiB are left"));
    site.host.disk().fill_but_for(left);
    // Not a wait: the box's writers need some time to run into it.
    sleep(Duration::from_secs(3));
    site.when_the_burst_ends(|site| site.host.disk().make_room());
}

/// As DHCP or cloud-init does, at a boot or while the box runs.
pub fn rename(site: &mut Site, rng: &mut Rng) {
    site.host_name = format!("dhcp-{}", rng.u8(..));
    site.journal.detail(&site.host_name);
    if rng.bool() {
        cut_power(site, rng);
    } else {
        site.apply_host_name();
        kill_trueup(site, rng);
    }
}
