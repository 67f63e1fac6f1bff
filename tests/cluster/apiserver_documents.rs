//! The audit policy and the admission configuration are in force in the embedded apiserver.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, mpsc};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};

use crate::control_plane::{ready_after, service};
use crate::support::*;

const APISERVER: &str = "kube-apiserver";
const AUDIT_CHECKSUM: &str = "checksum/configmap-kube-apiserver-audit-policy-config";

/// A sandbox with the product's own audit flags.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::embedded();
    sandbox.configure(
        json!({"controlPlane": {"extraArgs": null}, "components": {"apiserverConfig": null}}),
    );
    sandbox
}

/// Creates a ConfigMap, and gives the level at which that was logged.
fn logged_level(sandbox: &Sandbox, name: &str) -> Value {
    sandbox
        .api()
        .create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}));
    eventually("the write is in the audit log", || {
        let log = audit_log(sandbox);
        let mut events = log.lines().flat_map(serde_json::from_str::<Value>);
        events
            .find(|event| event["objectRef"]["name"] == name)
            .map(|event| event["level"].clone())
    })
}

fn audit_log(sandbox: &Sandbox) -> String {
    fs::read_to_string(sandbox.state_dir.join("audit/audit.log")).unwrap()
}

fn policy(rule: &str) -> String {
    format!(
        "apiVersion: audit.k8s.io/v1\nkind: Policy\nomitStages: [RequestReceived]\nrules: [{rule}]\n"
    )
}

#[test]
fn the_audit_log_holds_no_secret_follows_a_new_policy_and_outlives_an_invalid_one() {
    let sandbox = sandbox();
    let daemon = sandbox.start();
    let first = sandbox.converge();
    let etcd = daemon.child_pid("etcd");
    sandbox.kubectl(&[
        "create",
        "secret",
        "generic",
        "audited",
        "--from-literal=key=tell-nobody",
    ]);
    sandbox.kubectl(&["create", "serviceaccount", "robot"]);
    let token = sandbox
        .kubectl(&["create", "token", "robot"])
        .stdout
        .trim()
        .to_owned();
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
    assert_eq!(
        sandbox.api().create(&review)["status"]["authenticated"],
        true
    );
    assert_eq!(logged_level(&sandbox, "one"), "Metadata");
    let log = audit_log(&sandbox);
    assert!(log.contains("\"audited\"") && log.contains("tokenreviews"));
    assert!(
        [
            &token,
            "tell-nobody",
            &BASE64_STANDARD.encode("tell-nobody")
        ]
        .iter()
        .all(|secret| !log.contains(secret))
    );

    let good = policy("{level: Request, verbs: [create], resources: [{resources: [configmaps]}]}");
    let file = sandbox.write(sandbox.root.join("policy.yaml"), &good);
    sandbox.configure(json!({"components": {"apiserverConfig": {"auditPolicyFile": file}}}));
    ready_after(&sandbox, APISERVER, 1);
    assert_eq!(logged_level(&sandbox, "two"), "Request");
    let checksum = sandbox.converge()["checksums"][AUDIT_CHECKSUM].clone();
    assert!(checksum.is_string() && checksum != first["checksums"][AUDIT_CHECKSUM]);

    // Only the apiserver knows that this one is wrong.
    sandbox.write(
        &file,
        policy("{level: Metadata, nonResourceURLs: [no-slash]}"),
    );
    ready_after(&sandbox, APISERVER, 2);
    let status = sandbox.status_when("it says why", |status| {
        status["notices"].to_string().contains("no-slash")
    });
    assert_eq!(
        (&status["converged"], &status["checksums"][AUDIT_CHECKSUM]),
        (&json!(false), &checksum)
    );
    assert_eq!(logged_level(&sandbox, "three"), "Request");

    sandbox.write(&file, policy("{level: Loud}"));
    sandbox.status_when("it says why", |status| {
        status["notices"].to_string().contains("Loud")
    });
    sandbox.write(&file, &good);
    sandbox.converge();
    assert_eq!(service(&sandbox, APISERVER)["restarts"], 2);
    assert_eq!(daemon.child_pid("etcd"), etcd);
}

#[test]
fn webhooks_receive_the_credentials_of_their_kubeconfigs() {
    let sandbox = sandbox();
    let (address, authority, calls) = webhook();
    let kubeconfig = |token: &str| {
        let file = json!({"apiVersion": "v1", "kind": "Config", "users": [{"name": address, "user": {"token": token}}]});
        sandbox.write(sandbox.root.join(token), file)
    };
    let settings = json!({"validatingWebhookKubeconfig": kubeconfig("for-validating"), "mutatingWebhookKubeconfig": kubeconfig("for-mutating")});
    sandbox.configure(json!({"components": {"apiserverConfig": settings}}));
    let _daemon = sandbox.start();
    let api = sandbox.api();
    for kind in ["Validating", "Mutating"] {
        api.create(&json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": format!("{kind}WebhookConfiguration"),
            "metadata": {"name": "probe"},
            "webhooks": [{
                "name": "probe.trueup.example",
                "clientConfig": {"url": format!("https://{address}/{kind}"), "caBundle": BASE64_STANDARD.encode(&authority)},
                "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["limitranges"]}],
                "sideEffects": "None",
                "failurePolicy": "Ignore",
                "admissionReviewVersions": ["v1"],
            }],
        }));
    }
    let mut heard = Vec::new();
    eventually("both webhooks were called", || {
        api.create(
            &json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"generateName": "probe-"}}),
        );
        heard.extend(calls.try_iter());
        ["/validating", "/mutating"]
            .iter()
            .all(|path| heard.iter().any(|head| head.contains(path)))
    });
    for head in heard {
        let kind = if head.contains("/validating") {
            "validating"
        } else {
            "mutating"
        };
        assert!(
            head.contains(&format!("authorization: bearer for-{kind}")),
            "{head}"
        );
    }
    assert!(
        sandbox.converge()["checksums"]["checksum/trueup-kube-apiserver-admission-config"]
            .is_string()
    );
}

/// A loopback HTTPS server: its address, its certificate, and the head of each request in lower case.
#[expect(
    deprecated,
    reason = "ring is the provider that the product is built with"
)]
fn webhook() -> (String, String, mpsc::Receiver<String>) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let tls = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::ring::default_provider().into(),
    )
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_no_client_auth()
    .with_single_cert(vec![made.cert.der().clone()], key.into());
    let (tls, listener) = (
        Arc::new(tls.unwrap()),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let (address, (heard, calls)) = (listener.local_addr().unwrap().to_string(), mpsc::channel());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut stream = rustls::StreamOwned::new(
                rustls::ServerConnection::new(tls.clone()).unwrap(),
                socket,
            );
            let lines = BufReader::new(Read::by_ref(&mut stream))
                .lines()
                .map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            if !head.is_empty() {
                let _ = heard.send(head.join("\n").to_lowercase());
            }
            let _ = stream.write_all(
                b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Length: 0\r\n\r\n",
            );
        }
    });
    (address, made.cert.pem(), calls)
}
