//! Forwarding is turned on link by link, so that `net.ipv4.ip_forward` stays the machine's own word on whether it routes.
//! Everything here blocks.

use std::collections::BTreeSet;
use std::fs;

use serde::{Deserialize, Serialize};

use super::cni::BRIDGE;
use super::links::Address;

const FORWARDING: &str = "forwarding";
const REVERSE_FILTER: &str = "rp_filter";
/// Without this setting the reverse path filter looks a packet up as unmarked, and our routing rules refuse it.
const FILTER_SEES_MARK: &str = "src_valid_mark";

/// What the node has changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Forwarding {
    /// The links that forward only for the pods' sake, by index, which a renaming leaves as it is.
    pub opened: BTreeSet<u32>,
    /// The links on which it has also turned on [`FILTER_SEES_MARK`].
    seeing_marks: BTreeSet<u32>,
    was_routing: bool,
}

impl Forwarding {
    /// Takes in the links that are yet to be opened. The rules have to know of them first.
    pub fn survey(&mut self, addresses: &[Address]) {
        let is_routing = is_on("all", FORWARDING);
        // Someone, such as Docker, has since asked for forwarding on every link.
        if is_routing && !self.was_routing {
            self.opened.clear();
        }
        self.was_routing = is_routing;
        for found in addresses.iter().filter(|it| !it.is_on_own_link()) {
            if !is_on(&found.link, FORWARDING) {
                self.opened.insert(found.index);
            }
            if self.opened.contains(&found.index) && !is_on(&found.link, FILTER_SEES_MARK) {
                self.seeing_marks.insert(found.index);
            }
        }
    }

    pub fn open(&mut self, addresses: &[Address]) {
        for Address { link, index, .. } in addresses {
            if link == BRIDGE || self.opened.contains(index) {
                turn_on(link, FILTER_SEES_MARK, "1");
                turn_on(link, FORWARDING, "1");
            } else if self.seeing_marks.remove(index) {
                turn(link, FILTER_SEES_MARK, "0");
            }
            if link == BRIDGE {
                // The way back to a pod is refused for an unmarked packet, so this stops what pods send out after a
                // flush. A routing rule for the bridge would need the filter to see marks on every link of the machine.
                turn_on(link, REVERSE_FILTER, "2");
            }
        }
    }

    pub fn undo(mut self, links: impl Iterator<Item = (u32, String)>) {
        self.survey(&[]);
        for (index, name) in links {
            if self.opened.contains(&index) {
                turn(&name, FORWARDING, "0");
            }
            if self.seeing_marks.contains(&index) {
                turn(&name, FILTER_SEES_MARK, "0");
            }
        }
    }
}

fn file(link: &str, setting: &str) -> String {
    format!("/proc/sys/net/ipv4/conf/{link}/{setting}")
}

fn is_on(link: &str, setting: &str) -> bool {
    fs::read_to_string(file(link, setting)).is_ok_and(|value| value.trim() != "0")
}

fn turn_on(link: &str, setting: &str, value: &str) {
    if !is_on(link, setting) {
        turn(link, setting, value);
    }
}

fn turn(link: &str, setting: &str, value: &str) {
    // The link may have gone or been renamed since it was listed, and then another survey follows.
    if let Err(error) = fs::write(file(link, setting), value) {
        tracing::warn!("cannot write {}: {error}", file(link, setting));
    }
}
