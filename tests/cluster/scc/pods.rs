//! What is admitted, with which defaults, and for whom.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::*;

/// The cases are model-derived from OpenShift's source, and were not run against OpenShift.
#[test]
fn each_case_is_judged_as_on_openshift() {
    let cases: Vec<Value> =
        serde_json::from_str(include_str!("../../fixtures/scc-cases.json")).unwrap();
    assert!(cases.len() > 30);
    for case in cases {
        let name = case["name"].as_str().unwrap();
        println!("{name}");
        let annotations = case["namespaceAnnotations"].clone();
        let project = Project::of(
            enforcing(),
            namespace(name).with("/metadata/annotations", annotations),
        );
        for scc in each(&case["granted"]) {
            project.grant(scc.as_str().unwrap(), "default");
        }
        let (answer, expected) = (project.create(&case["pod"]), &case["expect"]);
        if expected["admitted"] == false {
            let texts: Vec<_> = each(&expected["mentions"])
                .filter_map(Value::as_str)
                .collect();
            assert_refused(&answer, 403, &texts);
            continue;
        }
        let pod = answer.succeeds();
        let field = |pointer: &str| pod.pointer(pointer).unwrap_or(&Value::Null);
        assert_eq!(field(SCC), &expected["scc"]);
        for (pointer, value) in expected["fields"].as_object().unwrap() {
            assert_eq!(field(pointer), value, "{pointer}");
        }
    }
}

#[test]
fn the_command_in_a_refusal_grants_the_scc_and_deleting_the_binding_takes_it_back() {
    let project = Project::new(enforcing(), "granting");
    let refusal = project.create(&privileged("a"));
    assert_refused(
        &refusal,
        403,
        &["pods \"a\" is forbidden", "containers[0].privileged"],
    );
    let command = refusal.body["message"]
        .as_str()
        .unwrap()
        .rsplit('`')
        .nth(1)
        .unwrap();
    enforcing().kubectl(&command.split(' ').skip(1).collect::<Vec<_>>());
    eventually("the pod is admitted", || {
        project.create(&privileged("a")).code == 201
    });
    assert_eq!(project.admin.field("Pod/a", SCC), "privileged");

    let other_account = privileged("b").with("/spec/serviceAccountName", "user");
    assert_eq!(project.dry_run(&other_account).code, 403);
    project.admin.delete("RoleBinding/default-privileged");
    eventually("it is refused again", || {
        project.dry_run(&privileged("b")).code == 403
    });
}

#[test]
fn a_users_own_scc_counts_and_an_invalid_one_stops_no_other() {
    let project = Project::new(enforcing(), "own-scc");
    let mut own = project
        .admin
        .object("SecurityContextConstraints/restricted-v2");
    own["metadata"] = json!({"name": "uid-77"});
    own["priority"] = 5.into();
    own["users"] = json!(["system:serviceaccount:own-scc:default"]);
    own["runAsUser"] = json!({"type": "MustRunAs"});
    project.admin.create(&own);
    notice(
        enforcing(),
        "the SCC uid-77 admits no pod: runAsUser is MustRunAs, but has no uid",
    );
    assert_eq!(
        project.create(&pod("a")).succeeds().pointer(SCC).unwrap(),
        "restricted-v2"
    );

    let fixed = json!({"runAsUser": {"uid": 77}});
    project
        .admin
        .patch("SecurityContextConstraints/uid-77", "tests", &fixed);
    eventually("the notice goes", || {
        !mentions(&enforcing().status()["notices"], "uid-77")
    });
    let admitted = project.create(&pod("b")).succeeds();
    assert_eq!(admitted.pointer(SCC).unwrap(), "uid-77");
    assert_eq!(admitted.pointer(CONTEXT).unwrap()["runAsUser"], 77);
}

#[test]
fn updates_debug_containers_and_sessions_need_an_scc_that_admits_the_pod() {
    let project = Project::new(enforcing(), "updates");
    let label = || json!({"metadata": {"labels": {"a": "b"}}});
    let debugger = |name, context| json!({"spec": {"ephemeralContainers": [{"name": name, "image": "sh:1", "securityContext": context}]}});
    let session = |api: &Api, target: &str| {
        api.send(
            "POST",
            &format!("{}/{target}?stdout=true", project.pods()),
            &Value::Null,
        )
    };

    let plain = project.create(&pod("plain")).succeeds();
    project.patch("plain", label()).succeeds();
    let required =
        json!({"metadata": {"annotations": {"openshift.io/required-scc": "restricted-v2"}}});
    assert_refused(
        &project.patch("plain", required),
        403,
        &["required-scc is immutable"],
    );
    let refused = project.patch(
        "plain/ephemeralcontainers",
        debugger("root", json!({"runAsUser": 0})),
    );
    assert_refused(&refused, 403, &["ephemeralContainers[0].runAsUser"]);
    let debugged = project
        .patch("plain/ephemeralcontainers", debugger("sh", json!({})))
        .succeeds();
    let context = &debugged["spec"]["ephemeralContainers"][0]["securityContext"];
    assert_eq!(context, plain.pointer(CONTEXT).unwrap());

    project
        .admin
        .create(&privileged("root").with("/metadata/finalizers", json!(["example.test/keep"])));
    let image = json!({"spec": {"containers": [{"name": "main", "image": "other:1"}]}});
    assert_refused(&project.patch("root", image), 403, &["privileged"]);
    assert_refused(&project.patch("root", label()), 403, &["privileged"]);
    project
        .patch("root", json!({"metadata": {"finalizers": null}}))
        .succeeds();
    for verb in ["exec", "attach"] {
        assert_refused(
            &session(&project.user, &format!("root/{verb}")),
            403,
            &[verb, "privileged"],
        );
        // This is as far as a session gets without a kubelet.
        assert_refused(
            &session(&project.admin, &format!("root/{verb}")),
            400,
            &["host assigned"],
        );
        assert_refused(
            &session(&project.user, &format!("plain/{verb}")),
            400,
            &["host assigned"],
        );
    }
    assert_refused(&session(&project.user, "absent/exec"), 404, &["not found"]);
}

#[test]
fn exempt_namespaces_are_left_alone() {
    let labelled =
        namespace("run-level").with("/metadata/labels", json!({"openshift.io/run-level": "1"}));
    let pod = Project::of(enforcing(), labelled)
        .create(&privileged("a"))
        .succeeds();
    assert_eq!(pod.pointer(SCC), None);
    let api = enforcing().api();
    api.await_present("ServiceAccount/default");
    assert_eq!(api.create(&super::pod("exempt")).pointer(CONTEXT), None);
}

type Stream = rustls::StreamOwned<rustls::ClientConnection, TcpStream>;

/// Returns what opens a connection to the webhook, and the path of that.
fn webhook_client(sandbox: &Sandbox) -> (impl Fn() -> Stream, String) {
    let hook = eventually("it is registered", || {
        webhooks(&sandbox.api()).into_iter().next()
    });
    let hook = &hook["clientConfig"];
    let authority = BASE64_STANDARD
        .decode(hook["caBundle"].as_str().unwrap())
        .unwrap();
    assert_eq!(
        authority,
        std::fs::read(sandbox.state_dir.join("pki/ca.crt")).unwrap()
    );
    let mut roots = rustls::RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_slice(&authority).unwrap())
        .unwrap();
    #[expect(
        deprecated,
        reason = "ring is the provider that the product is built with"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let tls = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let tls = Arc::new(tls);
    let url: http::Uri = hook["url"].as_str().unwrap().parse().unwrap();
    assert_eq!(url.host(), Some("127.0.0.1"));
    let path = url.path().to_owned();
    let connect = move || {
        let client = rustls::ClientConnection::new(tls.clone(), "127.0.0.1".try_into().unwrap());
        let tcp = TcpStream::connect(url.authority().unwrap().as_str()).unwrap();
        tcp.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        tcp.set_nodelay(true).unwrap();
        Stream::new(client.unwrap(), tcp)
    };
    (connect, path)
}

fn status_for(stream: &mut Stream, path: &str, length: usize, body: &str) -> String {
    let head = format!("POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n");
    stream.write_all((head + body).as_bytes()).unwrap();
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    String::from_utf8_lossy(&start[9..]).into_owned()
}

#[test]
fn idle_connections_to_the_webhook_keep_no_pod_from_starting() {
    // Its own, since the apiserver's connections are closed too.
    let sandbox = Sandbox::embedded().anchored();
    sandbox.configure(json!({"controlPlane": {"controllerManager": {"enabled": true}}}));
    set_enforcement(&sandbox, "enforce");
    let _daemon = sandbox.launch();
    let (connect, path) = webhook_client(&sandbox);
    let mut idle = Vec::new();
    for _ in 0..300 {
        let mut stream = connect();
        assert_eq!(status_for(&mut stream, &path, 2, "{}"), "400");
        idle.push(stream);
    }
    Project::new(&sandbox, "idle").create(&pod("a")).succeeds();
}

#[test]
fn a_review_that_is_too_large_or_no_review_is_refused_unread() {
    let (connect, path) = webhook_client(enforcing());
    assert_eq!(status_for(&mut connect(), &path, (7 << 20) + 1, ""), "413");
    assert_eq!(status_for(&mut connect(), &path, 2, "{}"), "400");

    let project = Project::new(enforcing(), "large");
    let variable = json!([{"name": "A", "value": "x".repeat(1 << 20)}]);
    project
        .create(&pod("a").with("/spec/containers/0/env", variable))
        .succeeds();
    project
        .patch("a", json!({"metadata": {"labels": {"a": "b"}}}))
        .succeeds();
}
