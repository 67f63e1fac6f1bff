//! From `none` through `warn` to `enforce`, and back.

use super::*;
use crate::support::Output;
use crate::support::objects::deployment;

#[test]
fn warn_changes_nothing_and_names_what_enforce_then_refuses() {
    let sandbox = Sandbox::embedded();
    set_enforcement(&sandbox, "none");
    let in_shop = |object: Value| object.with("/metadata/namespace", "shop");
    let on_host = deployment("agent", "app:1").with("/spec/template/spec/hostNetwork", true);
    let template = json!({"spec": privileged("")["spec"].clone().with("/restartPolicy", "Never")});
    let nightly = object("batch/v1", "CronJob", "nightly")
        .with("/spec/schedule", "@daily")
        .with("/spec/jobTemplate/spec/template", template);
    let exempt = on_host.clone().with("/metadata/name", "exempt");
    sandbox.declare(
        "shop.yaml",
        [
            in_shop(on_host),
            in_shop(deployment("web", "app:1")),
            exempt,
        ],
    );
    let _daemon = sandbox.start();
    let shop = Project::new(&sandbox, "shop");
    shop.admin.create(&nightly);
    sandbox.converge();
    assert_eq!(webhooks(&shop.admin), [] as [Value; 0]);
    let profile = json!({"seccompProfile": {"type": "RuntimeDefault"}});
    shop.create(&pod("older").with("/spec/securityContext", profile))
        .succeeds();

    set_enforcement(&sandbox, "warn");
    assert!(mentions(
        &notice(&sandbox, "CronJob/shop/nightly"),
        "containers[0].privileged"
    ));
    let warnings = sandbox.stack("shop")["warnings"].take();
    assert_eq!(each(&warnings).count(), 1, "{warnings}");
    assert_eq!(warnings[0]["object"], "Deployment/shop/agent");
    assert!(mentions(&warnings, "hostNetwork") && mentions(&warnings, "scc:hostnetwork-v2"));
    sandbox
        .run(&["status", "--all"])
        .succeeds()
        .says("hostNetwork");
    sandbox.converge();
    let mut create = sandbox.kubectl_command();
    create.args([
        "-n",
        "shop",
        "--as",
        "system:serviceaccount:shop:user",
        "create",
        "-f",
        "-",
    ]);
    let created = Output::with_input(&mut create, &privileged("warned").to_string());
    created
        .succeeds()
        .says("this pod would be refused: containers[0].privileged");
    let unchanged = shop.create(&pod("unchanged")).succeeds();
    assert_eq!(
        (unchanged.pointer(CONTEXT), unchanged.pointer(SCC)),
        (None, None)
    );
    assert_eq!(shop.admin.field("Namespace/shop", UID_RANGE), Value::Null);
    shop.grant("hostnetwork-v2", "default");
    eventually("the warning goes", || {
        sandbox.stack("shop")["warnings"] == json!([])
    });

    // Once the status is converged, the setting is in effect.
    set_enforcement(&sandbox, "enforce");
    eventually("the daemon has read the edit", || {
        webhooks(&shop.admin).len() >= 2
    });
    sandbox.converge();
    assert_eq!(shop.dry_run(&privileged("a")).code, 403);
    eventually("the warnings go", || {
        !mentions(&sandbox.status(), "would be refused")
    });
    let label = json!({"metadata": {"labels": {"a": "b"}}});
    assert_refused(
        &shop.patch("older", label.clone()),
        403,
        &["lacks the defaults", "delete the pod"],
    );
    shop.admin.patch("Pod/older", "tests", &label);

    sandbox.run(&["pause"]).succeeds();
    let name = format!("00-scc.trueup-{}", sandbox.name);
    shop.admin
        .delete(&format!("ValidatingWebhookConfiguration/{name}"));
    shop.admin
        .await_present(&format!("ValidatingWebhookConfiguration/{name}"));
    assert_eq!(shop.dry_run(&privileged("a")).code, 403);
    sandbox.run(&["resume"]).succeeds();

    let configure =
        |settings: Value| sandbox.configure(json!({"components": {"defaultSccs": settings}}));
    configure(json!({"exemptNamespaces": ["shop"]}));
    eventually("shop is exempt", || {
        shop.dry_run(&privileged("a")).code == 201
    });
    configure(json!({"exemptNamespaces": []}));
    eventually("nothing is exempt", || {
        shop.dry_run(&privileged("a")).code == 403
    });

    configure(json!({"enabled": false}));
    notice(
        &sandbox,
        "SCC enforcement stays off: `components.defaultSccs.enabled` is false",
    );
    assert_eq!(webhooks(&shop.admin), [] as [Value; 0]);
    shop.dry_run(&privileged("a")).succeeds();
    configure(json!({"enforcement": "none"}));
    sandbox.status_when("admission has left the status", |status| {
        !mentions(&status["services"], "admission")
            && !mentions(&status["notices"], "SCC enforcement")
    });
}
