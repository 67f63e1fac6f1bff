//! The report as JSON. The manual's test has the Pushgateway.

use serde_json::{Value, json};

use crate::support::web::{Web, WebReply};
use crate::support::{Sandbox, eventually, mentions};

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
