//! Other projects' manifests, unchanged.

use std::fs;

use serde_json::json;

use crate::support::objects::CONTAINER;
use crate::support::{Output, Sandbox, bare_cluster, eventually, shared_data};

#[test]
#[ignore = "reads ../shared"]
fn four_real_sets_converge_from_an_empty_cluster_stay_quiet_and_upgrade() {
    let sandbox = Sandbox::embedded();
    sandbox.configure(
        json!({"controlPlane": {"controllerManager": {"enabled": true}}, "resyncInterval": "2s"}),
    );
    for set in ["kube-prometheus", "ingress-nginx", "metallb", "gateway-api"] {
        let mut copy = std::process::Command::new("cp");
        copy.args(["-R", "--no-preserve=mode"])
            .arg(shared_data("corpus").join(set))
            .arg(&sandbox.manifests);
        Output::of(&mut copy).succeeds();
    }
    let _daemon = sandbox.start();
    let status = sandbox.status_when("it has converged unaided", |status| {
        status["converged"] == true
    });
    assert_eq!(
        (&status["objects"], &status["held"]),
        (&json!(181), &json!([]))
    );

    let (api, audit) = (sandbox.api().in_namespace("ingress-nginx"), sandbox.audit());
    let finish_jobs = || {
        eventually("both Jobs have run and deleted themselves", || {
            api.run_pods();
            api.list("Job").is_empty()
        })
    };
    finish_jobs();
    eventually("the controllers have been through all of it", || {
        !api.list("/api/v1/namespaces/monitoring/pods").is_empty()
    });
    sandbox.give_every_chance();
    assert_eq!(audit.written().len(), 181, "each object was written once");
    assert_eq!(sandbox.status()["converged"], true);

    let audit = audit.starting_now();
    let file = sandbox.manifests.join("ingress-nginx/deploy.yaml");
    let upgraded = fs::read_to_string(&file)
        .unwrap()
        .replace("image: registry.k8s.io/", "image: mirror.example.test/");
    sandbox.write(&file, upgraded);
    sandbox.converge();
    let image = api.field(
        "Deployment/ingress-nginx-controller",
        &format!("{CONTAINER}/image"),
    );
    assert!(image.as_str().unwrap().starts_with("mirror.example.test/"));
    finish_jobs();
    sandbox.stays_quiet();
    assert_eq!((audit.created("jobs"), audit.written().len()), (2, 3));
}

#[test]
#[ignore = "reads ../shared"]
fn a_file_cut_where_it_still_parses_deletes_nothing() {
    let sandbox = Sandbox::attached_to(bare_cluster());
    let whole = fs::read_to_string(shared_data(
        "corpus/local-path-provisioner/local-path-storage.yaml",
    ))
    .unwrap();
    sandbox.write("local-path.yaml", &whole);
    let _daemon = sandbox.launch();

    sandbox.write(
        "local-path.yaml",
        whole.split_inclusive('\n').take(24).collect::<String>(),
    );
    sandbox.held("local-path-config", "half");
    sandbox.deletes_nothing();
    sandbox.write("local-path.yaml", &whole);
    assert_eq!(sandbox.converge()["held"], json!([]));
}
