//! What befalls the firewall and the links, as when an administrator or a network manager tidies up.

use fastrand::Rng;

use crate::whole_box::site::Site;

pub fn flush_firewall(site: &mut Site, rng: &mut Rng) {
    let flushes = [
        "nft flush ruleset",
        "iptables --wait -F; iptables --wait -t nat -F",
        "nft delete table inet trueup",
    ];
    site.neighbours.expect_flush();
    run(site, rng.choice(flushes).unwrap());
}

pub fn delete_bridge(site: &mut Site, _: &mut Rng) {
    run(site, "ip link delete trueup0");
}

pub fn delete_pods_link(site: &mut Site, rng: &mut Rng) {
    let end = rng.choice(["head", "tail"]).unwrap();
    let link = format!("$(ip -br link show master trueup0 | cut -d@ -f1 | {end} -n 1)");
    run(site, &format!("ip link delete {link}"));
}

/// It fails if the box has not come so far since its boot.
fn run(site: &mut Site, script: &str) {
    let code = site.host.sh(script).code;
    site.journal.detail(format!("`{script}` exited {code}"));
}
