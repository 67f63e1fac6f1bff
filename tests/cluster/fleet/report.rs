//! The report, and `trueup fleet`.

use serde_json::{Value, json};

use crate::support::objects::deployment;
use crate::support::upstream::Publisher;
use crate::support::web::{Web, WebReply};
use crate::support::{Sandbox, bare_cluster, eventually, mentions};

#[test]
fn the_status_is_sent_on_a_change_and_as_a_heartbeat_and_a_failure_is_only_a_warning() {
    let (node, web) = (Sandbox::attached(), Web::https());
    web.answer(|_| WebReply::status(204));
    node.write(node.root.join("token"), "sesame\n");
    node.write(node.root.join("ca.pem"), &web.certificate);
    let url = format!("{}/boxes/sesame", web.url);
    node.configure(json!({"report": {"url": url, "interval": "1000h", "tokenFile": "token", "caFile": "ca.pem"}}));
    node.write("a.yaml", node.config_map("a", "1"));
    let _daemon = node.launch();
    for revision in ["one", "two"] {
        node.write("_revision", revision);
        eventually("the revision is reported", || {
            let last: Value = serde_json::from_slice(&web.requests().pop()?.body).unwrap();
            (last["sources"][0]["revision"] == revision && last["converged"] == true).then_some(())
        });
    }
    let request = &web.requests()[0];
    assert_eq!(
        (&*request.method, request.header("authorization")),
        ("POST", "Bearer sesame")
    );

    web.forget_requests();
    node.configure(json!({"report": {"interval": "1s"}}));
    eventually("heartbeats come", || web.requests().len() >= 3);
    web.answer(|_| WebReply::status(403));
    let status = node.status_when("it warns", |status| {
        mentions(&status["notices"], "403 Forbidden")
    });
    assert_eq!(status["converged"], true);
    assert!(!mentions(&status, "sesame"), "{status}");
    web.answer(|_| WebReply::status(204));
    node.status_when("the warning goes", |status| {
        !mentions(&status["notices"], "403")
    });
    assert!(!node.log().contains("sesame"));
}

#[test]
#[ignore = "needs prometheus-pushgateway"]
fn the_centre_hears_of_each_new_cause_of_a_new_name_and_of_silence() {
    let node = Sandbox::attached_to(bare_cluster());
    let gateway = Publisher::new(&node).start_pushgateway();
    let url = format!("http://{}", gateway.address);
    let report =
        json!({"url": url, "format": "pushgateway", "interval": "1000h", "labels": {"ring": 1}});
    node.configure(json!({"vars": {"NODE_NAME": "oslo"}, "report": report}));
    node.declare("web.yaml", [deployment("web", "app:1")]);
    let daemon = node.launch();
    let shows = |what: &str, holds: &dyn Fn(&Value) -> bool| {
        eventually(what, || {
            let answer = node.run(&["fleet", &url, "--select", "ring=1", "-o", "json"]);
            let fleet: Value = serde_json::from_str(&answer.stdout).unwrap_or_default();
            let is_it = holds(&fleet["boxes"][0]) && fleet["boxes"][1].is_null();
            is_it.then_some(answer.code).ok_or(answer.text())
        })
    };
    // No count changes with these.
    for cause in ["the \"first\" cause", "the second\ncause \\"] {
        let stalled = json!([{"type": "Progressing", "status": "False", "message": cause}]);
        node.api().set_status(
            "Deployment/web",
            &json!({"observedGeneration": 1, "conditions": stalled}),
        );
        assert_eq!(shows(cause, &|it| it["problem"]["message"] == cause), 1);
    }
    node.api()
        .set_status("Deployment/web", &json!({"conditions": []}));
    node.api().roll_out("Deployment/web");
    node.configure(json!({"vars": {"NODE_NAME": "bergen"}, "report": {"interval": "1s"}}));
    assert_eq!(
        shows("it is listed once", &|it| it["node"] == "bergen"
            && it["state"] == "healthy"),
        0
    );
    daemon.stop();
    assert_eq!(shows("it is silent", &|it| it["state"] == "silent"), 1);
}
