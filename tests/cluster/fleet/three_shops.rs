//! Ships releases to two rings and then by a bundle, with three daemons, sshd and a Pushgateway.

use std::fs;

use serde_json::{Value, json};

use crate::support::upstream::Publisher;
use crate::support::{Sandbox, eventually};

const URL: &str = "git@git.example.com:shops/fleet.git";
const SITES: [&str; 3] = ["berlin", "oslo", "porto"];

const KEYS: &str = r#"
ssh-keygen -q -t ed25519 -N '' -f ~/fleet-key
echo "release $(cat ~/fleet-key.pub)" > ~/allowed_signers
"#;
const REPOSITORY: &str = r#"
git init -q -b canary ~/fleet && cd ~/fleet
git remote add origin git@git.example.com:shops/fleet.git
git config gpg.format ssh
git config user.signingKey ~/fleet-key
git config commit.gpgSign true

mkdir -p common/till sites/berlin sites/oslo sites/porto
echo 'substitute: true' > common/till/trueup.yaml
cat > common/till/settings.yaml <<'END'
apiVersion: v1
kind: ConfigMap
metadata:
  name: till-${SITE}
data:
  release: "1"
  currency: ${CURRENCY}
END
echo 'CURRENCY: EUR' > common/_vars.yaml
echo '# As in common.' | tee sites/berlin/_vars.yaml > sites/porto/_vars.yaml
echo 'CURRENCY: NOK' > sites/oslo/_vars.yaml

git add . && git commit -q -m 'Release 1'
git push -q origin canary canary:stable
"#;
const TO_CANARY: &str = r#"
cd ~/fleet
sed -i 's/release: "1"/release: "2"/' common/till/settings.yaml
git commit -q -a -m 'Release 2'
git push -q origin canary
"#;
const TO_STABLE: &str = r"
cd ~/fleet
git push -q origin canary:stable
";
const REVERT: &str = r"
cd ~/fleet
git revert --no-edit HEAD
git push -q origin canary canary:stable
";
const BUNDLE: &str = r"
trueup bundle create --dir ~/fleet --serial 1 --sign-key ~/fleet-key ~/site.tar
trueup bundle verify --allowed-signers ~/allowed_signers ~/site.tar
";
const GIT_CONFIG: &str = r#"
vars:
  SITE: berlin
sources:
- name: fleet
  git:
    url: git@git.example.com:shops/fleet.git
    branch: canary
    sshKeyFile: deploy_key
    knownHostsFile: known_hosts
  paths: [common, "sites/${SITE}"]
  verify:
    allowedSigners: allowed_signers
report:
  url: https://push.example.com
  format: pushgateway
  labels: {ring: canary, site: "${SITE}"}
"#;
const BUNDLE_CONFIG: &str = r#"
vars:
  SITE: oslo
sources:
- name: fleet
  bundle:
    path: /media/usb/site.tar
  paths: [common, "sites/${SITE}"]
  interval: 10s
  verify:
    allowedSigners: allowed_signers
"#;

/// Lays a config over the sandbox's, with the files that it names beside it.
fn configure(node: &Sandbox, publisher: &Publisher, text: &str, site: &str) {
    let mut config: Value = serde_yaml::from_str(text).unwrap();
    config["sources"][0]["interval"] = "1s".into();
    config["vars"] = json!({"SITE": site, "NODE_NAME": site});
    for file in ["deploy_key", "known_hosts", "allowed_signers"] {
        fs::copy(publisher.home.join(file), node.root.join(file)).unwrap();
    }
    node.configure(config);
}

#[test]
#[ignore = "needs root, sshd and prometheus-pushgateway"]
fn three_shops_follow_the_staged_rollout_and_the_pushgateway_shows_which_has_what() {
    let nodes = SITES.map(|_| Sandbox::attached());
    let publisher = Publisher::new(&nodes[0]);
    let (sshd, gateway) = (publisher.start_sshd(), publisher.start_pushgateway());
    publisher.sh(&format!(
        "git init -q --bare fleet.git; git config --global url.$HOME/fleet.git.insteadOf {URL}"
    ));
    let run = |script: &str| publisher.sh(&format!("({script}) >&2; git -C fleet rev-parse HEAD"));
    publisher.sh(KEYS);
    let first = run(REPOSITORY);
    for (node, site) in nodes.iter().zip(SITES) {
        let text = GIT_CONFIG
            .replace(URL, &publisher.ssh_url(sshd.port))
            .replace(
                "https://push.example.com",
                &format!("http://{}", gateway.address),
            )
            .replace("canary", if site == "berlin" { "canary" } else { "stable" });
        configure(node, &publisher, &text, site);
    }
    let _daemons = nodes.each_ref().map(Sandbox::start);

    let api = nodes[0].api().in_namespace("default");
    let till = |site: &str| api.field(&format!("ConfigMap/till-{site}"), "/data");
    let shows = |commits: [&str; 3], releases: [&str; 3]| {
        eventually(
            "the Pushgateway shows each box converged on its commit",
            || {
                let metrics = publisher.sh(&format!("curl -sf http://{}/metrics", gateway.address));
                let series = |name: &str, site: &str| -> Vec<&str> {
                    let is_it = |line: &&str| {
                        line.starts_with(name) && line.contains(&format!("instance=\"{site}\""))
                    };
                    metrics.lines().filter(is_it).collect()
                };
                let is_shown = SITES.iter().zip(commits).all(|(site, commit)| {
                let has_commit = matches!(series("trueup_source_info", site)[..], [only] if only.contains(commit));
                has_commit && series("trueup_converged", site)[0].ends_with(" 1")
            });
                if is_shown {
                    Ok(())
                } else {
                    Err(series("trueup_", "berlin").join("\n"))
                }
            },
        );
        for ((site, release), currency) in SITES.iter().zip(releases).zip(["EUR", "NOK", "EUR"]) {
            assert_eq!(
                till(site),
                json!({"release": release, "currency": currency})
            );
        }
    };
    shows([&first; 3].map(String::as_str), ["1"; 3]);
    let [berlin, oslo] = [0, 1].map(|index| nodes[index].status());
    assert_eq!(berlin["inputs"], oslo["inputs"]);
    assert_ne!(berlin["checksum"], oslo["checksum"]);

    let second = run(TO_CANARY);
    shows([&second, &first, &first], ["2", "1", "1"]);
    run(TO_STABLE);
    shows([&second; 3].map(String::as_str), ["2"; 3]);
    let third = run(REVERT);
    shows([&third; 3].map(String::as_str), ["1"; 3]);

    publisher.sh("echo 'CURRENCY: SEK' > fleet/sites/oslo/_vars.yaml");
    run(BUNDLE);
    let text = BUNDLE_CONFIG.replace("/media/usb", &publisher.home.to_string_lossy());
    configure(&nodes[1], &publisher, &text, "oslo");
    nodes[1].takes("1");
    assert_eq!(till("oslo")["currency"], "SEK");
}
