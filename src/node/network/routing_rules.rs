//! Routing rules that forward nothing for the node unless our table has marked it. A flush of the firewall does not
//! remove them, so the box closes when the table goes. Everything here blocks.
//!
//! The reverse path filter looks each packet up by these rules too, with its ends swapped. See `forwarding` for that.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::links;
use crate::config::Cidr;
use crate::node::programs::Programs;

/// One bit of the packet mark, beside those of `portmap` and kube-proxy.
pub const MARK: &str = "0x1000";
/// The priorities come before those of VRFs, VPNs and network managers. The machine's own packets pass by the first.
const PASS: u32 = 900;
const REFUSE: u32 = 901;

/// A routing rule for packets without the mark.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rule {
    priority: u32,
    to: Option<String>,
    from_link: Option<String>,
}

/// `opened` are the indexes of the links that forward only for the pods' sake.
pub fn keep(programs: &Programs, pods: Cidr, opened: &BTreeSet<u32>) -> anyhow::Result<()> {
    let rule = |priority, to: Option<Cidr>, from_link: Option<&str>| Rule {
        priority,
        to: to.map(|range| range.to_string()),
        from_link: from_link.map(Into::into),
    };
    let mut wanted = BTreeSet::from([
        rule(PASS, Some(pods), Some("lo")),
        rule(REFUSE, Some(pods), None),
    ]);
    let links = links::all(programs)?;
    let links = links.iter().filter(|link| opened.contains(&link.index));
    wanted.extend(links.map(|link| rule(REFUSE, None, Some(&link.name))));
    replace_with(programs, &wanted)
}

pub fn remove(programs: &Programs) -> anyhow::Result<()> {
    replace_with(programs, &BTreeSet::new())
}

/// Changes the rules in an order that never cuts the machine off from its pods.
fn replace_with(programs: &Programs, wanted: &BTreeSet<Rule>) -> anyhow::Result<()> {
    let present = list(programs)?;
    for rule in wanted.difference(&present) {
        rule.run(programs, "add")?;
    }
    for rule in present.iter().rev().filter(|it| !wanted.contains(it)) {
        rule.run(programs, "delete")?;
    }
    Ok(())
}

fn list(programs: &Programs) -> anyhow::Result<BTreeSet<Rule>> {
    #[derive(Deserialize)]
    struct Listed {
        priority: u32,
        fwmask: Option<String>,
        dst: Option<String>,
        dstlen: Option<u8>,
        iif: Option<String>,
    }
    let listed: Vec<Listed> =
        serde_json::from_str(&programs.output("ip", &["-4", "-json", "rule"])?)?;
    let is_ours =
        |it: &Listed| [PASS, REFUSE].contains(&it.priority) && it.fwmask.as_deref() == Some(MARK);
    let rule = |it: Listed| Rule {
        priority: it.priority,
        to: (it.dst).map(|address| format!("{address}/{}", it.dstlen.unwrap_or(32))),
        from_link: it.iif,
    };
    Ok(listed.into_iter().filter(is_ours).map(rule).collect())
}

impl Rule {
    fn run(&self, programs: &Programs, verb: &str) -> anyhow::Result<()> {
        let (priority, unmarked) = (self.priority.to_string(), format!("0/{MARK}"));
        let mut args = vec!["-4", "rule", verb, "pref", &priority, "fwmark", &unmarked];
        // systemd-networkd deletes rules that it has not made, unless they are the kernel's.
        args.extend(["protocol", "kernel"]);
        args.extend(self.to.iter().flat_map(|range| ["to", range]));
        args.extend(self.from_link.iter().flat_map(|link| ["iif", link]));
        match self.priority {
            PASS => args.extend(["lookup", "main"]),
            _ => args.push("blackhole"),
        }
        programs.output("ip", &args)?;
        Ok(())
    }
}
