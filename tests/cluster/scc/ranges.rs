//! The ids that namespaces get.

use std::collections::BTreeSet;

use super::*;

fn await_range(api: &Api, name: &str) -> String {
    eventually(&format!("{name} has a range"), || {
        let range = api.field(&format!("Namespace/{name}"), UID_RANGE);
        range.as_str().map(String::from)
    })
}

#[test]
fn ranges_are_never_shared_or_reused_and_outlast_a_restart_and_the_loss_of_the_ledger() {
    let sandbox = Sandbox::embedded().anchored();
    set_enforcement(&sandbox, "enforce");
    let daemon = sandbox.launch();
    let api = sandbox.api();
    let built_in = ["default", "kube-node-lease", "kube-public", "kube-system"];
    let first: BTreeSet<_> = built_in
        .iter()
        .map(|name| await_range(&api, name))
        .collect();
    let block = |number: u32| format!("{}/10000", 1_000_000_000 + 10_000 * number);
    assert_eq!(first, (0..4).map(block).collect());

    // A pod that comes right after its namespace waits for the range.
    let project = Project::new(&sandbox, "first");
    let pod = project.create(&pod("a")).succeeds();
    assert_eq!(pod.pointer(CONTEXT).unwrap()["runAsUser"], 1_000_040_000);
    let expected = json!({
        "openshift.io/sa.scc.uid-range": block(4),
        "openshift.io/sa.scc.supplemental-groups": block(4),
        "openshift.io/sa.scc.mcs": "s0:c6,c5",
    });
    assert_eq!(
        api.field("Namespace/first", "/metadata/annotations"),
        expected
    );

    // Blocks 5 and 6 are taken by hand, and 7 goes to a namespace that is then deleted.
    let preset = namespace("preset").with(UID_RANGE, "1000059000/2000");
    let preset = Project::of(&sandbox, preset);
    assert_refused(
        &preset.create(&super::pod("a")),
        403,
        &["openshift.io/sa.scc.mcs"],
    );
    api.create(&namespace("gone"));
    assert_eq!(await_range(&api, "gone"), block(7));
    for name in ["gone", "preset"] {
        let path = api.path(&format!("Namespace/{name}"));
        let mut deleting = api.send("DELETE", &path, &Value::Null).succeeds();
        deleting["spec"]["finalizers"] = json!([]);
        api.send("PUT", &format!("{path}/finalize"), &deleting)
            .succeeds();
        api.await_gone(&path);
    }

    api.delete("ConfigMap/kube-system/scc-ranges.trueup");
    let registration = webhooks(&api);
    let daemon = sandbox.restart(daemon);
    api.create(&namespace("gone"));
    assert_eq!(await_range(&api, "gone"), block(8));
    assert_eq!(await_range(&api, "first"), block(4));
    assert_eq!(webhooks(&api), registration);

    daemon.stop();
    std::fs::remove_file(sandbox.state_dir.join("admission")).unwrap();
    let _daemon = sandbox.launch();
    api.create(&namespace("last"));
    assert_eq!(await_range(&api, "last"), block(9));
    assert_eq!(project.create(&privileged("b")).code, 403);
}
