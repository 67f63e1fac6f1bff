//! Seven real manifest sets at once.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use super::{read_by_kubectl, rendered, shell, without_namespace};
use crate::support::{Output, Sandbox, programs, shared_data, throughout};

#[test]
#[ignore = "reads ../shared"]
fn the_corpus_kustomizations_equal_kustomize_build() {
    let node = Sandbox::offline();
    for stack in ["local-path-provisioner", "metrics-server", "podinfo"] {
        let folder = shared_data("corpus").join(stack);
        let built = Output::of(
            Command::new(programs::path("kustomize"))
                .arg("build")
                .arg(&folder),
        )
        .succeeds();
        let ours = rendered(&node, &["--dir", folder.to_str().unwrap()]);
        assert_eq!(
            without_namespace(ours, "default"),
            without_namespace(read_by_kubectl(&built.stdout), "default")
        );
    }
}

#[test]
#[ignore = "reads ../shared"]
fn the_whole_corpus_converges_once_its_two_conflicts_are_excluded_and_stays_quiet() {
    let node = Sandbox::embedded();
    node.configure(json!({"controlPlane": {"controllerManager": {"enabled": true}}}));
    shell(
        &node.manifests,
        &format!(
            "cp -r '{}'/. .; chmod -R u+w .",
            shared_data("corpus").display()
        ),
    );
    let _daemon = node.start();
    let total = |status: &Value, field: &str| -> u64 {
        status["stacks"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|stack| stack[field].as_u64())
            .sum()
    };
    let status = node.status_when("all 200 objects are applied", |status| {
        total(status, "applied") >= 200
    });
    assert_eq!(status["converged"], false);
    let errors: Vec<_> = status["stacks"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|stack| stack["errors"].as_array().unwrap())
        .collect();
    for (object, file) in [
        (
            "APIService/v1beta1.metrics.k8s.io",
            "prometheusAdapter-apiService.yaml",
        ),
        (
            "ClusterRole/system:aggregated-metrics-reader",
            "prometheusAdapter-clusterRoleAggregatedMetricsReader.yaml",
        ),
    ] {
        let names_both = |error: &&Value| {
            [object, file, "metrics-server/"]
                .iter()
                .all(|part| error.to_string().contains(part))
        };
        assert!(errors.iter().any(names_both), "{errors:#?}");
    }
    let audit = node.audit().starting_now();
    throughout(Duration::from_secs(2), "no write follows", || {
        audit.writes().is_empty()
    });

    let exclude = "exclude: [APIService/v1beta1.metrics.k8s.io, 'ClusterRole/system:aggregated-metrics-reader']";
    node.write("kube-prometheus/trueup.yaml", exclude);
    assert_eq!(node.converge()["objects"], 200);
    assert_eq!(
        node.api().object("APIService/v1beta1.metrics.k8s.io")["spec"]["service"]["name"],
        "metrics-server"
    );
    assert!(audit.deletes().is_empty());
    let audit = node.audit().starting_now();
    throughout(Duration::from_secs(3), "no write follows", || {
        audit.writes().is_empty()
    });
}
