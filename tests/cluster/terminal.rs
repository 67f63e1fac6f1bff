//! What commands tell a person: completion, the manual page, comparisons, and the next step.

use std::process::Command;

use serde_json::json;

use crate::sops::Key;
use crate::support::objects::{Manifest, config_map, deployment};
use crate::support::{Output, Sandbox, programs};

/// What bash offers for the last word of `line`.
fn completions(sandbox: &Sandbox, line: &str) -> Vec<String> {
    const SCRIPT: &str = r#"
        source <(trueup completions bash)
        COMP_LINE=$1 COMP_POINT=${#1}
        read -ra COMP_WORDS <<<"$1"
        [[ $1 == *' ' ]] && COMP_WORDS+=('')
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _trueup trueup "${COMP_WORDS[COMP_CWORD]}" "${COMP_WORDS[COMP_CWORD - 1]}"
        printf '%s\n' "${COMPREPLY[@]}"
    "#;
    let mut bash = Command::new("bash");
    bash.args(["-c", SCRIPT, "bash", line])
        .current_dir(&sandbox.root)
        .env("PATH", programs::path_with_trueup())
        .env("TRUEUP_CONFIG", &sandbox.config_file);
    let offered = Output::of(&mut bash).succeeds().stdout;
    offered.split_whitespace().map(Into::into).collect()
}

#[test]
fn bash_completes_commands_flags_and_stacks() {
    let sandbox = Sandbox::offline();
    for file in ["shop.yaml", "site/a.yaml", "web.yaml", "../next/other.yaml"] {
        sandbox.write(file, "# nothing yet");
    }
    for (line, expected) in [
        ("trueup status ", &["shop", "site", "web"][..]),
        ("trueup pause --for 1h s", &["shop", "site"]),
        ("trueup --dir next history ", &["other"]),
        ("trueup rollback sh", &["shop"]),
        ("trueup comp", &["completions"]),
        ("trueup status --he", &["--healthy", "--help"]),
    ] {
        assert_eq!(completions(&sandbox, line), expected, "{line}");
    }
    for line in [
        "trueup rollback shop ",
        "trueup pause --reason ",
        "trueup backup ",
    ] {
        assert!(
            !completions(&sandbox, line).contains(&"web".into()),
            "{line}"
        );
    }
    for shell in ["zsh", "fish"] {
        sandbox
            .run(&["completions", shell])
            .says("trueup complete-stack");
    }
    sandbox
        .run(&["completions", "zsh"])
        .says(":_trueup_stacks'");
}

#[test]
#[ignore = "needs groff"]
fn the_manual_page_is_valid_roff() {
    let page = Sandbox::offline().run(&["man"]).succeeds().stdout;
    let mut groff = Command::new("groff");
    groff.args(["-man", "-ww", "-Tascii", "-P-cbou"]);
    let shown = Output::with_input(&mut groff, &page).succeeds();
    assert_eq!(shown.stderr, "");
    shown.says("--wait DURATION").says("EXIT STATUS");
}

#[test]
fn history_compares_revisions_and_a_pause_and_a_rollback_say_what_comes_next() {
    let sandbox = Sandbox::attached();
    let declare = |image: &str, pin: &str, other: &str| {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}});
        let secret = secret.with("/stringData/pin", pin);
        sandbox.declare(
            "shop.yaml",
            [deployment("web", image), secret, config_map(other, "1")],
        );
    };
    declare("web:1", "MARKER-1", "old");
    let daemon = sandbox.launch();
    declare("web:2", "MARKER-2", "new");
    sandbox.converge();
    let compare = || {
        let shown = sandbox
            .run(&["history", "shop", "--diff", "1", "2"])
            .succeeds();
        assert!(!shown.text().contains("MARKER"), "{shown:?}");
        shown
            .says(r#".image: "web:1" -> "web:2""#)
            .says("stringData.pin: *** -> ***")
            .says("1 added, 2 changed, 1 removed");
    };
    compare();
    sandbox
        .run(&["history", "shop", "--diff", "1", "9"])
        .exits(1)
        .says("no revision 9");
    sandbox
        .run(&["status", "deploy/web"])
        .succeeds()
        .says("shop.yaml:");

    sandbox.run(&["pause", "shop", "--for", "8h"]).succeeds();
    sandbox
        .run(&["status"])
        .says("Ends in 8h")
        .says("no change is pending");
    sandbox
        .run(&["rollback", "shop", "1"])
        .says("nothing has changed yet")
        .says("trueup resume shop");
    sandbox.run(&["resume"]).succeeds();
    sandbox
        .run(&["status"])
        .exits(1)
        .says("trueup rollback shop 2");
    sandbox.run(&["rollback", "shop", "2"]).succeeds();
    sandbox.converge();
    // A deletion that is still to come does not keep a box from being converged.
    sandbox.api().await_gone("ConfigMap/old");

    sandbox.run(&["pause", "shop"]).succeeds();
    declare("web:3", "MARKER-2", "new");
    let web = format!("Deployment/{}/web", sandbox.namespace);
    sandbox
        .run(&["sync"])
        .says(&format!("changes are pending for {web}\n"));
    let summary = sandbox.run(&["diff", "--summary"]).exits(1).stdout;
    assert_eq!(
        summary,
        format!("change    {web}  (1 field, restarts pods)\n\n1 to change\n")
    );
    daemon.stop();
    compare();
}

#[test]
fn diff_gives_the_error_of_a_broken_stack_and_not_its_running_objects() {
    let sandbox = Sandbox::attached();
    sandbox.write("shop.yaml", sandbox.config_map("running", "1"));
    sandbox.run(&["apply"]).succeeds();
    sandbox.write("shop.yaml", "kind: [");
    let shown = sandbox.run(&["diff"]).exits(2).says("shop.yaml:1").text();
    assert!(
        !shown.contains("running") && !shown.contains("prune"),
        "{shown}"
    );
}

#[test]
fn a_bad_config_edit_stops_neither_diff_nor_backup() {
    let sandbox = Sandbox::embedded();
    let _daemon = sandbox.launch();
    sandbox.configure(json!({"prun": {}}));
    sandbox
        .run(&["diff"])
        .succeeds()
        .says("did you mean `prune`");
    let first = sandbox.run(&["backup", "saved.tar.gz"]).succeeds();
    assert!(!first.stdout.contains("replaced"), "{first:?}");
    sandbox
        .run(&["backup", "saved.tar.gz"])
        .succeeds()
        .says("replaced the file");
}

#[test]
fn the_diff_of_a_chart_with_encrypted_values_masks_only_what_may_be_secret() {
    let sandbox = Sandbox::attached();
    let key = Key::new(&sandbox, "age.key");
    sandbox.configure(json!({"sops": {"ageKeyFile": key.file}}));
    sandbox.write(
        "shop/Chart.yaml",
        "{apiVersion: v2, name: shop, version: 1.0.0}",
    );
    sandbox.write(
        "shop/trueup.yaml",
        "{namespace: @NS@, helm: {valuesFiles: [secrets.yaml]}}",
    );
    let mut web = deployment("web", "{{ .Values.image }}");
    let containers = &mut web["spec"]["template"]["spec"]["containers"];
    containers[0]["env"] =
        json!([{"name": "PIN", "value": "{{ .Values.pin | sha1sum | printf `MARKER%s` }}"}]);
    let private = json!({"name": "private", "image": "{{ .Values.registry }}/web"});
    containers.as_array_mut().unwrap().push(private);
    sandbox.write("shop/templates/web.yaml", web);
    let set = |version: u32| {
        sandbox.write("shop/values.yaml", format!("image: web:{version}"));
        let secrets = format!("pin: pin-{version}\nregistry: MARKER-{version}");
        key.encrypt(&sandbox, "shop/secrets.yaml", &secrets);
    };
    set(1);
    sandbox.run(&["apply"]).succeeds();
    set(2);
    let shown = sandbox.run(&["diff"]).exits(1);
    assert!(!shown.text().contains("MARKER"), "{shown:?}");
    shown
        .says(r#".image: "web:1" -> "web:2""#)
        .says("[private].image: *** -> ***")
        .says(".value: *** -> ***");
}

#[test]
fn a_file_that_is_encrypted_with_pgp_is_not_blamed_on_the_age_key() {
    let sandbox = Sandbox::offline();
    let key = Key::new(&sandbox, "age.key");
    key.encrypt(&sandbox, "a.yaml", &sandbox.config_map("a", "1"));
    let for_age = std::fs::read_to_string(sandbox.manifests.join("a.yaml")).unwrap();
    let for_pgp = for_age
        .replace("AGE ENCRYPTED FILE", "PGP MESSAGE")
        .replace(" age:", " pgp:")
        .replace(
            "recipient:",
            "created_at: \"2026-01-01T00:00:00Z\"\n          fp:",
        );
    sandbox.write("a.yaml", for_pgp);
    for key_file in [json!(null), json!(key.file)] {
        sandbox.configure(json!({"sops": {"ageKeyFile": key_file}}));
        sandbox.run(&["check"]).exits(1).says("encrypted with PGP");
    }
}
