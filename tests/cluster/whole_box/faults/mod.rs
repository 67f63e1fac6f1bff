//! Every kind of fault, and the order in which a seed plays them.

mod backups;
mod commits;
mod config;
mod damage;
mod etcd;
mod greed;
mod machine;
mod network;
pub mod upgrades;

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;

use self::Theme::{Anything, Bystanders, Offline};
pub use self::etcd::back_up;
use super::site::Site;

pub struct Fault {
    pub name: &'static str,
    pub play: fn(&mut Site, &mut Rng),
    /// The bursts that it may be part of, besides those of [`Theme::Anything`].
    themes: &'static [Theme],
}

/// A burst of mild faults is judged more strictly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Theme {
    Anything,
    /// The shop must come back while the box can reach neither source.
    Offline,
    /// Neither the page nor the database may be restarted.
    Bystanders,
}

#[rustfmt::skip]
static ALL: &[Fault] = &[
    fault("power-cut", machine::cut_power, &[Offline]),
    fault("power-cut-in-rollout", machine::cut_power_in_rollout, &[]),
    fault("power-cut-in-import", machine::cut_power_in_import, &[]),
    fault("power-cut-in-pull", machine::cut_power_in_pull, &[]),
    fault("power-cut-in-writes", etcd::cut_power_in_writes, &[Offline]),
    fault("power-cut-in-backup", backups::cut_power_in_backup, &[Offline]),
    fault("power-cut-in-restore", backups::cut_power_in_restore, &[Offline]),
    fault("power-cut-in-upgrade", upgrades::cut_power_in_upgrade, &[]),
    fault("reboot", machine::reboot, &[Offline]),
    fault("kill-trueup", machine::kill_trueup, &[Offline, Bystanders]),
    fault("kill-program", machine::kill_program, &[Offline, Bystanders]),
    fault("kill-shim", machine::kill_shim, &[Offline]),
    fault("full-disk", machine::fill_disk, &[Offline]),
    fault("host-name", machine::rename, &[Offline]),
    fault("firewall-flush", network::flush_firewall, &[Offline, Bystanders]),
    fault("deleted-bridge", network::delete_bridge, &[Offline, Bystanders]),
    fault("deleted-pod-link", network::delete_pods_link, &[Offline]),
    fault("zeroed-cni-cache", damage::cni_cache, &[Offline]),
    fault("zeroed-containerd-index", damage::containerd_index, &[Offline]),
    fault("zeroed-kubelet-checkpoints", damage::kubelet_checkpoints, &[Offline]),
    fault("zeroed-layer", damage::layer, &[Offline]),
    fault("zeroed-image-archive", damage::image_archive, &[]),
    fault("zeroed-snapshot", damage::snapshot, &[]),
    fault("zeroed-state", damage::state, &[]),
    fault("zeroed-etcd", damage::etcd, &[Offline]),
    fault("lost-etcd", etcd::lose_while_off, &[Offline]),
    fault("lost-etcd-under-node", etcd::lose_under_node, &[Offline]),
    fault("older-etcd", etcd::restore_while_off, &[Offline]),
    fault("older-etcd-under-node", etcd::restore_under_node, &[Offline]),
    fault("greedy-volume", greed::fill_volume, &[Bystanders]),
    fault("greedy-scratch", greed::fill_scratch, &[Bystanders]),
    fault("greedy-memory", greed::allocate, &[Bystanders]),
    fault("greedy-tmpfs", greed::fill_tmpfs, &[Bystanders]),
    fault("greedy-processes", greed::leak_processes, &[Bystanders]),
    fault("large-image", commits::send_large_image, &[]),
    fault("bad-config", config::spoil, &[Offline, Bystanders]),
    fault("shipped-config", config::ship, &[]),
    fault("bad-commit", commits::break_page, &[Bystanders]),
    fault("forged-commit", commits::forge, &[Bystanders]),
];

const fn fault(
    name: &'static str,
    play: fn(&mut Site, &mut Rng),
    themes: &'static [Theme],
) -> Fault {
    Fault { name, play, themes }
}

impl Fault {
    pub fn named(name: &str) -> &'static Self {
        ALL.iter().find(|fault| fault.name == name).expect(name)
    }

    fn suits(&self, theme: Theme) -> bool {
        theme == Anything || self.themes.contains(&theme)
    }
}

pub struct Burst {
    pub theme: Theme,
    /// Each with the seed of its own choices.
    pub faults: Vec<(&'static Fault, u64)>,
    pub ends_in_backup: bool,
}

/// Deals like cards, so that even a short run plays many kinds.
pub struct Deck {
    rng: Rng,
    kinds: Vec<&'static Fault>,
    pile: Vec<&'static Fault>,
}

impl Deck {
    /// `kinds` lists names, with commas between. `zeroed-*` stands for all that start so.
    pub fn new(rng: Rng, kinds: Option<String>) -> Self {
        let named = |pattern: &str| {
            let fits = |fault: &&Fault| match pattern.strip_suffix('*') {
                Some(start) => fault.name.starts_with(start),
                None => fault.name == pattern,
            };
            let found: Vec<_> = ALL.iter().filter(fits).collect();
            let names: Vec<_> = ALL.iter().map(|fault| fault.name).collect();
            assert!(
                !found.is_empty(),
                "there is no fault {pattern:?}, only {names:?}"
            );
            found
        };
        Self {
            rng,
            kinds: kinds
                .as_deref()
                .unwrap_or("*")
                .split(',')
                .flat_map(named)
                .collect(),
            pile: Vec::new(),
        }
    }

    /// A shorter run of a seed is the start of a longer one, since `left` only cuts the burst off.
    pub fn deal(&mut self, longest: usize, left: usize) -> Burst {
        let mut themes = vec![Anything, Anything, Offline, Bystanders];
        themes.retain(|theme| self.kinds.iter().any(|fault| fault.suits(*theme)));
        let theme = self.rng.choice(themes).unwrap();
        let length = self.rng.usize(longest.div_ceil(3)..=longest).min(left);
        Burst {
            theme,
            faults: (0..length)
                .map(|_| (self.draw(theme), self.rng.u64(..)))
                .collect(),
            ends_in_backup: self.rng.u8(..3) == 0,
        }
    }

    fn draw(&mut self, theme: Theme) -> &'static Fault {
        loop {
            if let Some(place) = self.pile.iter().position(|fault| fault.suits(theme)) {
                return self.pile.remove(place);
            }
            let mut more = self.kinds.clone();
            self.rng.shuffle(&mut more);
            self.pile.extend(more);
        }
    }
}

/// Waits for the moment at which a fault hurts most, and tells whether it came. A box that is still recovering from
/// another fault may not get there in time.
fn aim(seconds: u64, mut is_the_moment: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    while Instant::now() < deadline {
        if is_the_moment() {
            return true;
        }
        sleep(Duration::from_millis(20));
    }
    false
}
