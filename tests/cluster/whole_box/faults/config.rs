//! Mistakes in the box's config.

use std::fs;

use fastrand::Rng;
use serde_json::json;

use super::machine::kill_trueup;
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
