//! Forwarding is turned on link by link, so that `net.ipv4.ip_forward` stays the machine's own word on whether it routes.
//! Everything here blocks.

use std::collections::BTreeSet;
use std::fs;

use serde::{Deserialize, Serialize};

use super::cni::BRIDGE;
use super::links::Address;

/// What the node has changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Forwarding {
    /// The links that forward only for the pods' sake, by index, which a renaming leaves as it is.
    pub opened: BTreeSet<u32>,
    was_routing: bool,
}

impl Forwarding {
    /// Takes in the links that are yet to be opened. The rules have to know of them first.
    pub fn survey(&mut self, addresses: &[Address]) {
        let is_routing = is_on("all");
        // Someone, such as Docker, has since asked for forwarding on every link.
        if is_routing && !self.was_routing {
            self.opened.clear();
        }
        self.was_routing = is_routing;
        let outer = addresses.iter().filter(|it| !it.is_on_own_link());
        let closed = outer.filter(|it| !is_on(&it.link));
        self.opened.extend(closed.map(|it| it.index));
    }

    pub fn open(&self, addresses: &[Address]) {
        for found in addresses {
            if (found.link == BRIDGE || self.opened.contains(&found.index)) && !is_on(&found.link) {
                turn(&found.link, "1");
            }
        }
    }

    pub fn undo(mut self, links: impl Iterator<Item = (u32, String)>) {
        self.survey(&[]);
        for (_, name) in links.filter(|(index, _)| self.opened.contains(index)) {
            turn(&name, "0");
        }
    }
}

fn switch(link: &str) -> String {
    format!("/proc/sys/net/ipv4/conf/{link}/forwarding")
}

fn is_on(link: &str) -> bool {
    fs::read_to_string(switch(link)).is_ok_and(|value| value.trim() != "0")
}

fn turn(link: &str, value: &str) {
    // The link may have gone or been renamed since it was listed, and then another survey follows.
    if let Err(error) = fs::write(switch(link), value) {
        tracing::warn!("cannot write {}: {error}", switch(link));
    }
}
