//! Other tests assert that the audit log shows nothing, so it must be known to show everything.

use serde_json::json;

use crate::support::Sandbox;

#[test]
fn the_audit_log_tells_reads_dry_runs_and_writes_apart() {
    let sandbox = Sandbox::attached();
    let (api, audit) = (
        sandbox.api().named(&format!("trueup/0 ({})", sandbox.name)),
        sandbox.audit(),
    );
    let path = api.path("ConfigMap/a");
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}});
    let audit = audit.starting_now();
    assert_eq!(
        api.send(
            "PATCH apply",
            &format!("{path}?fieldManager=test&dryRun=All"),
            &object
        )
        .code,
        201
    );
    assert_eq!(api.get("ConfigMap/a"), None);
    api.apply(&object);
    sandbox.api().delete("ConfigMap/a");

    let seen: Vec<_> = audit
        .requests()
        .iter()
        .map(|r| (r.verb.clone(), r.dry_run, r.code))
        .collect();
    assert_eq!(
        seen,
        [
            ("patch".into(), true, 201),
            ("get".into(), false, 404),
            ("patch".into(), false, 201)
        ]
    );
    assert_eq!(audit.writes().len(), 1);
}
