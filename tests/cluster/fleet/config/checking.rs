//! `_config.yaml` in a checkout, as CI sees it.

use super::SEAL;
use crate::support::Sandbox;
use crate::support::upstream::Publisher;

#[test]
fn check_judges_each_sites_config_with_file_and_line() {
    let node = Sandbox::offline();
    let publisher = Publisher::new(&node);
    publisher.sh(&format!(
        r"{SEAL}; mkdir -p common/till good typo fixed locked sealed; age-keygen -o key 2>/dev/null
         echo 'substitute: true' > common/till/trueup.yaml; map till '${{TOWN}}' > common/till/a.yaml
         echo 'vars: {{TOWN: any}}' > common/_config.yaml; echo pem > ca.pem
         printf 'vars: {{TOWN: Oslo}}\nreport: {{caFile: ../ca.pem}}\n' > good/_config.yaml
         printf 'prune:\n  dealy: 1s\nreport: {{caFile: absent.pem}}\n' > typo/_config.yaml
         printf 'vars: {{A: b}}\nstateDir: /other\n' > fixed/_config.yaml
         printf 'handEdits: xyzzy-plugh\n' > sealed/_config.yaml; cp fixed/_config.yaml locked
         seal $(age-keygen -y key) locked/_config.yaml; seal $(age-keygen -y key) sealed/_config.yaml"
    ));
    let run = |command: &str, site: &str, more: &[&str]| {
        let site = format!("publisher/{site}");
        node.run(
            &[
                &[command, "--dir", "publisher/common", "--dir", &site],
                more,
            ]
            .concat(),
        )
    };
    run("check", "good", &["--strict"]).succeeds();
    run("render", "good", &[]).succeeds().says("value: Oslo");
    run("render", "good", &["--var", "TOWN=Porto"])
        .succeeds()
        .says("value: Porto");
    let errors = |site: &str, more: &[&str]| {
        let report = run("check", site, &[&["-o", "json"], more].concat())
            .exits(1)
            .json();
        assert!(!report.to_string().contains("xyzzy"), "{report}");
        let file = publisher.home.join(site).join("_config.yaml");
        let errors = report["errors"].as_array().unwrap().iter();
        let errors = errors.filter(|error| error["file"] == file.to_str().unwrap());
        Vec::from_iter(errors.map(|error| error["line"].as_u64()))
    };
    assert_eq!(errors("typo", &[]), [Some(2), Some(3)]);
    assert_eq!(errors("fixed", &[]), [Some(2)]);
    assert_eq!(errors("sealed", &[]), [None]);
    run("check", "sealed", &["--skip-encrypted"])
        .succeeds()
        .says("sealed/_config.yaml");
    assert_eq!(errors("locked", &["--skip-encrypted"]), [Some(3)]);
    node.configure(serde_json::json!({"sops": {"ageKeyFile": publisher.home.join("key")}}));
    assert_eq!(errors("sealed", &[]), [Some(1)]);
}
