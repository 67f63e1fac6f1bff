//! Two daemons that elect a leader on one apiserver.

use serde_json::json;

use crate::support::objects::*;
use crate::support::{Sandbox, mentions};

#[test]
fn a_standby_writes_nothing_says_when_its_files_differ_and_holds_what_they_lack() {
    let (first, second) = (Sandbox::attached(), Sandbox::attached());
    for sandbox in [&first, &second] {
        sandbox.configure(json!({"name": first.name, "leaderElection": {"enabled": true}}));
    }
    // Real nodes have one path to their files, so the second reads the first's and differs by overrides.
    let api = first.api();
    let objects =
        |value| [config_map("both", value).with("/metadata/namespace", &*first.namespace)];
    first.declare("app.yaml", objects("1"));
    second.configure(json!({"directories": [first.manifests, second.manifests]}));
    first.declare("extra.yaml", [config_map("extra", "1")]);
    let leader = first.launch();
    let standby = second.start();
    assert_eq!(first.status()["role"], "leader");
    second.status_when("it agrees", |status| {
        status["role"] == "standby" && status["converged"] == true
    });
    assert!(!mentions(&second.status()["notices"], "differ"));

    let audit = first.audit().starting_now();
    second.declare("app.yaml", objects("2"));
    second.declare("extra.yaml", []);
    second.status_when("it says that it differs", |status| {
        mentions(&status["notices"], "differ")
    });
    api.keeps_value("both", "1");
    assert_eq!(audit.writes(), []);

    leader.stop();
    api.await_value("both", "2");
    assert_eq!(second.status()["role"], "leader");
    second.held("extra", "differ");
    let _daemon = second.restart(standby);
    second.held("extra", "differ");
    second.deletes_nothing();
    second.run(&["prune", "--yes"]).succeeds();
    api.await_gone("ConfigMap/extra");
}
