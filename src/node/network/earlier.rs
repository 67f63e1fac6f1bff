//! What a node from before the nftables table leaves in the kernel until the next boot. Everything here blocks.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;

use super::iptables;
use crate::node::programs::Programs;

const SYSCTL_FILES: [&str; 2] = ["/etc/sysctl.conf", "/etc/ufw/sysctl.conf"];
const SYSCTL_FOLDERS: [&str; 5] = [
    "/etc/sysctl.d",
    "/run/sysctl.d",
    "/usr/local/lib/sysctl.d",
    "/usr/lib/sysctl.d",
    "/lib/sysctl.d",
];
const ROUTING_KEYS: [&str; 2] = ["net.ipv4.ip_forward", "net.ipv4.conf.all.forwarding"];

/// That node did its NAT in iptables, had loopback open on every link, and turned routing on for the whole machine.
pub fn undo(programs: &Programs) -> anyhow::Result<()> {
    turn_off("conf/all/route_localnet")?;
    iptables::remove_earlier_nat(programs)?;
    // It kept no note of what it found, so these stand for what a reboot would bring back.
    if !is_routing_configured() && !others_masquerade(programs)? {
        tracing::info!("net.ipv4.ip_forward is set to 0, since only trueup 0.1.0 asked for it");
        turn_off("ip_forward")?;
    }
    Ok(())
}

fn turn_off(setting: &str) -> anyhow::Result<()> {
    let file = format!("/proc/sys/net/ipv4/{setting}");
    fs::write(&file, "0").with_context(|| format!("cannot write {file}"))
}

fn is_routing_configured() -> bool {
    let entries = SYSCTL_FOLDERS.into_iter().flat_map(fs::read_dir).flatten();
    let files = entries.flatten().map(|entry| entry.path());
    let files = files.filter(|file| file.extension().is_some_and(|it| it == "conf"));
    let mut texts = (files.chain(SYSCTL_FILES.map(PathBuf::from))).flat_map(fs::read);
    texts.any(|text| String::from_utf8_lossy(&text).lines().any(turns_routing_on))
}

fn turns_routing_on(line: &str) -> bool {
    line.split_once('=').is_some_and(|(key, value)| {
        let key = key.trim().trim_start_matches('-').replace('/', ".");
        ROUTING_KEYS.contains(&key.as_str()) && value.trim().starts_with('1')
    })
}

/// Docker, Podman, libvirt and hotspots turn routing on by themselves, and all of them masquerade.
fn others_masquerade(programs: &Programs) -> anyhow::Result<bool> {
    let saved = programs.output("iptables-save", &["-t", "nat"])?;
    // A reset may come before `nft` is installed.
    let ruleset = (programs.output("nft", &["list", "ruleset"])).unwrap_or_default();
    // Each piece starts with the name of its chain.
    let pieces = saved.split("\n-A ").chain(ruleset.split("\tchain "));
    let theirs = pieces.filter(|piece| !piece.starts_with("KUBE-"));
    let mut words = theirs.flat_map(str::split_whitespace);
    Ok(words.any(|word| ["MASQUERADE", "masquerade", "SNAT", "snat"].contains(&word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_counts_however_it_is_spelled() {
        for (line, expected) in [
            ("net.ipv4.ip_forward=1", true),
            ("  -net.ipv4.conf.all.forwarding = 1\r", true),
            ("net/ipv4/ip_forward=1", true),
            ("#net.ipv4.ip_forward=1", false),
            ("net.ipv4.ip_forward = 0", false),
            ("net.ipv4.ip_forward_use_pmtu=1", false),
        ] {
            assert_eq!(turns_routing_on(line), expected, "{line}");
        }
    }
}
