//! The office's `_config.yaml`, and the keys that it names. Each key changes in the manual's two steps.

use serde_json::{Value, json};

use super::{IMAGE_MIB, NODE, await_field, await_health, map_path, status};
use crate::support::eventually;
use crate::whole_box::site::Site;

/// The kubelet's default.
const MOST_PODS: usize = 110;

pub struct ShippedConfig {
    config: Value,
    changes: usize,
    most_pods: usize,
    /// The value in the encrypted stack.
    pin: &'static str,
}

impl ShippedConfig {
    /// Gives the box an age key, and commits a config with two stacks that show what is in force.
    pub fn first(site: &Site) -> Self {
        let sandbox = &site.host.sandbox;
        let age_key = site.office.sh(
            "age-keygen -o old.age; age-keygen -o new.age; chmod a+r old.age
             mkdir work/keys work/month; cp key.signers work/keys/signers
             echo 'substitute: true' >work/month/trueup.yaml; map month '${MONTH}' >work/month/map.yaml
             realpath old.age",
        );
        sandbox.configure(json!({"sops": {"ageKeyFile": age_key}}));
        let mut sources = sandbox.config()["sources"].take();
        for source in sources.as_array_mut().unwrap() {
            source["verify"]["allowedSigners"] = "keys/signers".into();
            source["interval"] = "1s".into();
        }
        let mut first = Self {
            config: json!({"sources": sources, "vars": {"MONTH": "0"}}),
            changes: 0,
            most_pods: MOST_PODS,
            pin: "",
        };
        first.write_pin(site, "for-the-old-key", &["old"]);
        first.commit(site);
        first
    }

    pub fn changes(&self) -> usize {
        self.changes
    }

    /// Each change sets a variable. Two of three also restart a server, with a new flag.
    pub fn change(&mut self, site: &Site) {
        self.changes += 1;
        let month = self.changes.to_string();
        self.config["vars"]["MONTH"] = month.as_str().into();
        match self.changes % 3 {
            1 => {
                self.most_pods = MOST_PODS - self.changes;
                let flag = format!("--max-pods={}", self.most_pods);
                self.config["node"] = json!({"extraArgs": {"kubelet": [flag]}});
            }
            2 => {
                let flag = format!("--terminated-pod-gc-threshold={}", 100 + self.changes);
                self.config["controlPlane"] = json!({"extraArgs": {"controllerManager": [flag]}});
            }
            _ => {}
        }
        self.commit(site);
        await_field(site, &map_path("month"), "/data/value", &month);
    }

    pub fn require_in_force(&self, site: &Site) {
        await_health(site);
        let (month, pods) = (self.changes.to_string(), self.most_pods.to_string());
        await_field(site, &map_path("month"), "/data/value", &month);
        await_field(site, &map_path("pin"), "/data/value", self.pin);
        await_field(site, NODE, "/status/capacity/pods", &pods);
    }

    pub fn add_signing_key(&self, site: &Site) {
        site.office.sh(r#"ssh-keygen -q -t ed25519 -N '' -f next
            echo "release $(cat next.pub)" | tee next.signers >>work/keys/signers"#);
        self.commit(site);
    }

    /// From here on the old key is the stranger's.
    pub fn drop_signing_key(&self, site: &mut Site) {
        await_health(site);
        site.office.sh(
            "for end in '' .pub; do mv key$end stranger$end; mv next$end key$end; done
             cp next.signers work/keys/signers",
        );
        site.office.send_new_image(IMAGE_MIB);
        self.commit(site);
        await_health(site);
        site.office.push_forgery(true);
        eventually("a commit with the old key is refused", || {
            let error = status(site)["sources"][0]["error"].to_string();
            error
                .contains("no valid signature")
                .then_some(())
                .ok_or(error)
        });
    }

    pub fn add_age_key(&mut self, site: &Site) {
        encrypt(site, "cat new.age", "keys/age", &["old"], "");
        self.write_pin(site, "for-both-keys", &["old", "new"]);
        self.config["sops"] = json!({"ageKeyFile": "keys/age"});
        self.commit(site);
    }

    pub fn drop_age_key(&mut self, site: &Site) {
        self.require_in_force(site);
        encrypt(site, "cat new.age", "keys/age", &["old", "new"], "");
        self.write_pin(site, "for-the-new-key", &["new"]);
        self.commit(site);
        self.require_in_force(site);
        let recipient = site.office.sh("age-keygen -y new.age");
        assert_eq!(status(site)["ageRecipients"], json!([recipient]));
    }

    fn write_pin(&mut self, site: &Site, pin: &'static str, keys: &[&str]) {
        self.pin = pin;
        let (print, flags) = (format!("map pin {pin}"), "--encrypted-regex '^data$'");
        encrypt(site, &print, "pin.yaml", keys, flags);
    }

    fn commit(&self, site: &Site) {
        site.office
            .write_file("_config.yaml", self.config.to_string());
        site.office.commit();
    }
}

/// Saves what a script prints as a file of the checkout, which these age keys open.
fn encrypt(site: &Site, print: &str, file: &str, keys: &[&str], flags: &str) {
    let recipients = keys.iter().map(|key| format!("$(age-keygen -y {key}.age)"));
    let recipients = Vec::from_iter(recipients).join(",");
    site.office.sh(&format!(
        "{print} >work/{file}; sops encrypt --age {recipients} {flags} --in-place work/{file}"
    ));
}
