//! Mistakes in the box's config, and configs that come from the office.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::aim;
use super::machine::kill_trueup;
use crate::support::eventually;
use crate::whole_box::site::Site;

const DROP_IN: &str = "config.d/site.yaml";
const MISTAKES: [(&str, &str); 7] = [
    (DROP_IN, "report: {intervall: 5m}\n"),
    (DROP_IN, "prune: {delay: soon}\n"),
    (DROP_IN, "node:\n\tenabled: true\n"),
    (DROP_IN, "sources: [{name: fleet}]\n"),
    ("config.yaml", "{\"name\": \n"),
    ("config.yaml", "\0\0\0\0"),
    ("config.yaml", ""),
];

/// Nobody is there to fix it, so the box must pass the judgement on the config that it had.
pub fn spoil(site: &mut Site, rng: &mut Rng) {
    let (file, text) = rng.choice(MISTAKES).unwrap();
    site.journal.detail(format!("{file}: {text:?}"));
    let root = &site.host.sandbox.root;
    fs::create_dir_all(root.join("config.d")).unwrap();
    fs::write(root.join(file), text).unwrap();
    kill_trueup(site, rng);
    site.when_the_burst_ends(|site| {
        // With both the config and its copy gone, no box could know its sources.
        if site.lost_config_copy {
            fix(site);
        }
    });
    site.when_judged(fix);
}

fn fix(site: &mut Site) {
    let _ = fs::remove_file(site.host.sandbox.root.join(DROP_IN));
    site.host.sandbox.configure(json!({}));
}

/// Ships a config that cuts the box off, and then a good one, and cuts the power in each one's trial. The second reaches
/// the box only if the first was undone.
pub fn ship(site: &mut Site, rng: &mut Rng) {
    let flag = format!("--max-pods={}", rng.u32(50..100));
    let good = json!({"node": {"extraArgs": {"kubelet": [flag]}}, "vars": {"DRAW": rng.u32(..)}});
    let mut bad = good.clone();
    bad["sources"] = site.host.sandbox.config()["sources"].take();
    bad["sources"][0]["git"]["branch"] = "nowhere".into();
    for (config, span_in_ms) in [(bad, 3000), (good, 12_000)] {
        site.office.write_file("_config.yaml", config.to_string());
        site.office.commit();
        // The trial that the last cut has interrupted begins again too.
        let line = format!("trying the config of {}", site.office.last_commit());
        let has_begun = aim(90, || site.host.sandbox.log().contains(&line));
        let delay = Duration::from_millis(rng.u64(..span_in_ms));
        site.journal.detail(format!(
            "a trial has begun: {has_begun}; the cut comes {delay:?} later"
        ));
        sleep(delay);
        site.cut_power();
        site.boot();
    }
    site.when_judged(|site| {
        // A later fault of this burst may have shipped another.
        let shipped: Value =
            serde_json::from_slice(&site.office.read_file("_config.yaml")).unwrap();
        let flag = shipped["node"]["extraArgs"]["kubelet"][0].as_str().unwrap();
        eventually("the kubelet has the flag that was shipped", || {
            let line =
                fs::read_to_string(format!("/proc/{}/cmdline", site.host.pid_of("kubelet")?));
            line.ok().filter(|line| line.contains(flag))
        });
    });
}
