//! Rings and approvals, and the configs that are refused or undone.

use std::fs;

use serde_json::json;

use super::{config_of, fleet, notice, settles_at, write};
use crate::support::Sandbox;
use crate::support::upstream::Publisher;

fn following(node: Sandbox) -> (Sandbox, Publisher) {
    let publisher = Publisher::with_repository(&node);
    publisher.ssh_key("key");
    node.follow(fleet(&publisher, "main"));
    (node, publisher)
}

fn trials(node: &Sandbox) -> usize {
    node.log().matches("trying the config").count()
}

#[test]
fn a_commit_approves_a_deletion_and_moves_the_box_to_a_ring_that_points_back() {
    let (node, publisher) = following(Sandbox::attached());
    let maps = |last| format!("for n in $(seq {last}); do map a$n 1; done > app.yaml");
    let first = publisher.signed_commit("key", &format!("map ring main > ring.yaml; {}", maps(12)));
    let daemon = node.start();
    settles_at(&node, &first);
    node.takes(&publisher.signed_commit("key", &maps(2)));
    let token = node.held("a12", "half")["token"].take();

    let stay = json!({"sources": [fleet(&publisher, "main")], "prune": {"approve": [token]}});
    let edit = format!(
        "git checkout -qb canary; map ring canary > ring.yaml; {}",
        write("_config.yaml", &stay)
    );
    let canary = publisher.signed_commit("key", &edit);
    let go = json!({"sources": [fleet(&publisher, "canary")], "prune": {"approve": [token]}});
    publisher.signed_commit(
        "key",
        &format!("git checkout -q main; {}", write("_config.yaml", &go)),
    );
    let status = settles_at(&node, &canary);
    node.api().await_value("ring", "canary");
    node.api().await_gone("ConfigMap/a12");
    assert!(
        status["notices"].to_string().contains("points back"),
        "{status}"
    );

    let _daemon = node.restart(daemon);
    let next = publisher.signed_commit("key", "git checkout -q canary; map ring next > ring.yaml");
    settles_at(&node, &next);
    node.api().await_value("ring", "next");
    assert_eq!(trials(&node), 1);
}

#[test]
fn a_config_that_cuts_off_or_stops_the_box_is_undone_and_a_dead_link_only_delays_one() {
    let (node, publisher) = following(Sandbox::embedded());
    let ship = |config| publisher.signed_commit("key", &write("_config.yaml", &config));
    let first = publisher.signed_commit("key", "map a 1 > a.yaml");
    let mut daemon = node.start();
    settles_at(&node, &first);

    publisher.commit(&write("_config.yaml", &json!({"vars": {"A": "unsigned"}})));
    node.refuses("is not signed");
    publisher.signed_commit(
        "key",
        r"printf 'vars: {A: b}\nname: other\n' > _config.yaml",
    );
    node.fetch();
    let refused = notice(&node, "`name` identifies the box");
    assert_eq!(refused["notices"][0]["file"], "source:fleet/_config.yaml");
    assert_eq!(refused["notices"][0]["line"], 2);
    assert_eq!(
        (config_of(&node)["vars"].take(), trials(&node)),
        (json!({}), 0)
    );

    ship(json!({"sources": [fleet(&publisher, "typo")]}));
    node.fetch();
    let undone = notice(
        &node,
        "was undone, since the source cannot be fetched with it",
    );
    assert_eq!(
        (&undone["healthy"], &undone["running"]),
        (&json!(false), &json!(true))
    );
    let tried = trials(&node);
    daemon = node.restart(daemon);
    publisher.signed_commit("key", "map a 2 > a.yaml");
    node.fetch();
    node.api().await_value("a", "2");
    notice(&node, "was undone");
    assert_eq!(trials(&node), tried);

    ship(json!({"controlPlane": {"extraArgs": {"apiserver": ["--no-such-flag=1"]}}}));
    node.fetch();
    notice(&node, "was undone, since kube-apiserver does not start");
    node.run(&["status", "--running", "--wait", "90s"])
        .succeeds();

    // The link goes, and so does the power, before a good config is judged.
    let good = ship(json!({"vars": {"A": "good"}}));
    node.run(&["sync", "--fetch"]);
    notice(&node, "is on trial");
    daemon.kill();
    let [here, away] = ["fleet.git", "away.git"].map(|name| publisher.home.join(name));
    fs::rename(&here, &away).unwrap();
    let _daemon = node.start();
    notice(&node, "is put off");
    assert_eq!(config_of(&node)["vars"], json!({}));
    fs::rename(&away, &here).unwrap();
    assert_eq!(settles_at(&node, &good)["healthy"], true);
    assert_eq!(config_of(&node)["vars"], json!({"A": "good"}));
}
