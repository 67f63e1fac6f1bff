//! An upper directory that goes missing, and the lower one that must not take over meanwhile.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use crate::support::objects::*;
use crate::support::{Sandbox, each};

/// The site's directory masks `telemetry`, replaces `shop`, and overrides one object of `base`.
fn with_site() -> (Sandbox, PathBuf) {
    let sandbox = Sandbox::attached();
    let site = sandbox.root.join("site");
    sandbox.configure(json!({"directories": [sandbox.manifests, site], "prune": {"delay": "3s"}}));
    sandbox.declare("telemetry.yaml", [config_map("telemetry", "vendor")]);
    sandbox.declare("shop.yaml", [config_map("shop", "vendor")]);
    sandbox.declare(
        "base.yaml",
        [
            config_map("limits", "vendor"),
            config_map("plain", "vendor"),
        ],
    );
    sandbox.declare(site.join("anchor.yaml"), []);
    std::os::unix::fs::symlink("/dev/null", site.join("telemetry.yaml")).unwrap();
    sandbox.declare(site.join("shop.yaml"), [config_map("shop", "site")]);
    sandbox.declare(site.join("tuning.yaml"), [config_map("limits", "site")]);
    (sandbox, site)
}

#[test]
fn nothing_changes_while_an_upper_directory_is_away_or_returns_file_by_file() {
    let (sandbox, site) = with_site();
    let daemon = sandbox.launch();
    let (audit, away) = (sandbox.audit().starting_now(), sandbox.root.join("away"));

    fs::rename(&site, &away).unwrap();
    sandbox.held("limits", "is missing");
    let _daemon = sandbox.restart(daemon);
    sandbox.status_when("the mask is held", |status| {
        each(&status["held"]).any(|held| held["object"] == "stack telemetry")
    });
    fs::create_dir(&site).unwrap();
    for file in ["anchor.yaml", "tuning.yaml", "shop.yaml", "telemetry.yaml"] {
        fs::rename(away.join(file), site.join(file)).unwrap();
        sandbox.sync();
    }
    sandbox.converge();
    assert_eq!(audit.written(), [""; 0]);
    assert!(!sandbox.api().exists("ConfigMap/telemetry"));
}

#[test]
fn the_lower_directory_takes_over_once_a_mask_or_an_override_is_removed_on_purpose() {
    let (sandbox, site) = with_site();
    let _daemon = sandbox.launch();
    let api = sandbox.api();
    assert_eq!([api.value("shop"), api.value("limits")], ["site", "site"]);

    for file in ["tuning.yaml", "shop.yaml", "telemetry.yaml"] {
        sandbox.remove(site.join(file));
    }
    for name in ["telemetry", "shop", "limits"] {
        api.await_value(name, "vendor");
    }
    assert_eq!(sandbox.audit().deletes(), []);
}

#[test]
fn a_mistyped_directory_in_the_config_ends_no_mask_or_override() {
    let (sandbox, _) = with_site();
    let _daemon = sandbox.launch();
    let api = sandbox.api();
    sandbox.configure(json!({"directories": [sandbox.manifests, "stie"]}));
    sandbox.held("limits", "stie has taken the place of");
    assert_eq!([api.value("shop"), api.value("limits")], ["site", "site"]);
    assert!(!api.exists("ConfigMap/telemetry"));

    sandbox.configure(json!({"directories": [sandbox.manifests]}));
    for name in ["telemetry", "shop", "limits"] {
        api.await_value(name, "vendor");
    }
}

#[test]
fn with_pruning_off_the_lower_directory_takes_over_only_when_it_is_released() {
    let (sandbox, site) = with_site();
    sandbox.configure(json!({"prune": {"enabled": false, "delay": "0s"}}));
    let _daemon = sandbox.launch();
    let api = sandbox.api();
    sandbox.remove(site.join("tuning.yaml"));
    sandbox.remove(site.join("shop.yaml"));
    sandbox.held("limits", "pruning is off");
    sandbox.sync();
    assert_eq!([api.value("shop"), api.value("limits")], ["site", "site"]);

    let released = sandbox.run(&["prune", "--yes"]).succeeds();
    let text = released
        .says("stack shop: the lower directory takes over")
        .text();
    assert!(!text.contains("No deletion is held"), "{text}");
    api.await_value("shop", "vendor");
    api.await_value("limits", "vendor");
}

#[test]
fn apply_lets_the_lower_directory_take_over_unless_the_config_turns_pruning_off() {
    let (sandbox, site) = with_site();
    sandbox.run(&["apply"]).succeeds();
    sandbox.remove(site.join("tuning.yaml"));
    sandbox.configure(json!({"prune": {"enabled": false}}));
    sandbox
        .run(&["apply", "--timeout", "1s"])
        .exits(1)
        .says("pruning is off");
    sandbox.configure(json!({"prune": {"enabled": true}}));
    sandbox.run(&["apply"]).succeeds();
    assert_eq!(sandbox.api().value("limits"), "vendor");
}
