//! kustomize stays inside a snapshot, even where it reads a kustomization otherwise than trueup does.

use std::process::Command;

use serde_json::json;

use super::archives::Archive;
use crate::support::upstream::Publisher;
use crate::support::web::{Ending, Web, WebReply};
use crate::support::{Output, Sandbox, programs};

#[test]
#[ignore = "needs strace"]
fn kustomize_reads_no_file_and_no_server_outside_with_landlock_or_without() {
    let (node, web, elsewhere) = (Sandbox::attached(), Web::http(), Web::http());
    let publisher = Publisher::new(&node);
    node.follow(json!({"archive": {"url": format!("{}/fleet.tar.gz", web.url)}}));
    let key = node.write(node.root.join("ca.key"), "sesame");
    let unsigned = node.config_map("unsigned", "sesame");
    elsewhere.answer(move |_| WebReply::ok(&*unsigned));
    let (key, server) = (key.display(), &elsewhere.url);
    // trueup does not look into a List of generators.
    let files = format!(
        "mkdir above long_file long_url listed_file listed_url
         hide() {{ echo \"{{apiVersion: v1, kind: List, items: [{{apiVersion: builtin, kind: ConfigMapGenerator,
           metadata: {{name: taken, namespace: $NS}}, files: ['value=$1']}}]}}\"; }}
         map b above > _b.yaml; printf shared > _value
         echo \"{{resources: [../_b.yaml], configMapGenerator: [{{name: c, namespace: $NS, files: [value=../_value],
           options: {{disableNameSuffixHash: true}}}}]}}\" > above/kustomization.yaml
         echo '{{configMapGenerator: [{{name: a, files: [../_value]}}, {{name: b, file\u{17f}: [{key}]}}]}}' > long_file/kustomization.yaml
         echo 're\u{17f}ources: [\"{server}/a.yaml\"]' > long_url/kustomization.yaml
         hide {key} > listed_file/list.yaml
         echo '{{configMapGenerator: [{{name: a, files: [../_value]}}], generators: [list.yaml]}}' > listed_file/kustomization.yaml
         hide {server}/a > listed_url/list.yaml; echo 'generators: [list.yaml]' > listed_url/kustomization.yaml"
    );
    let archive = Archive::of(&publisher, &files);
    archive.serve(&web, Ending::Whole);
    let daemon = node.start();
    node.takes(&archive.digest);
    node.api().await_value("b", "above");
    node.api().await_value("c", "shared");
    for (stack, cause) in [
        ("long_file", "leads out of the source"),
        ("long_url", "leads out of the source"),
        ("listed_file", "permission denied"),
        ("listed_url", "permission denied"),
    ] {
        node.problem(stack, cause);
    }
    daemon.stop();

    std::fs::remove_dir_all(node.state_dir.join("renders")).unwrap();
    let render_without_landlock = |stack: &str| {
        let mut traced = Command::new("strace");
        traced.args(["-f", "--seccomp-bpf", "-o", "/dev/null"]);
        traced.args(["-e", "trace=landlock_create_ruleset"]);
        traced.args(["-e", "inject=landlock_create_ruleset:error=ENOSYS"]);
        traced
            .arg(programs::trueup())
            .args(["render", stack, "--config"]);
        Output::of(traced.arg(&node.config_file))
    };
    render_without_landlock("above")
        .succeeds()
        .says("value: above")
        .says("value: shared");
    render_without_landlock("listed_file")
        .exits(1)
        .says("is not in or below");
    render_without_landlock("listed_url")
        .exits(1)
        .says("permission denied");
    assert!(elsewhere.requests().is_empty());
}
