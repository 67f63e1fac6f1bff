//! Programs from bundles and from the operating system, with real servers of three minor versions.

mod earlier_release;
mod node;
mod packaged;
mod servers;
mod trueup;

use std::cell::Cell;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::program_sets::{ProgramSet, flags};
use crate::support::upstream::Publisher;
use crate::support::{Output, Sandbox, eventually_within};

/// Signs bundles of the folder `files`, and puts them where the box looks.
struct Office<'a> {
    node: &'a Sandbox,
    publisher: Publisher,
    serial: Cell<u32>,
}

impl<'a> Office<'a> {
    fn of(node: &'a Sandbox) -> Self {
        let publisher = Publisher::new(node);
        let (signers, stick) = (publisher.ssh_key("key"), publisher.home.join("site.tar"));
        let source = json!({"name": "site", "bundle": {"path": stick}, "verify": {"allowedSigners": signers}, "upgrades": true, "interval": "1s"});
        node.configure(json!({"sources": [source]}));
        publisher.sh("mkdir files; map site 1 >files/site.yaml");
        let office = Self {
            node,
            publisher,
            serial: Cell::new(0),
        };
        office.ship(&[]);
        office
    }

    fn write(&self, stack: &str, objects: &[Value]) {
        let documents: String = objects.iter().map(|it| format!("---\n{it}\n")).collect();
        std::fs::write(
            self.publisher.home.join(format!("files/{stack}.yaml")),
            documents,
        )
        .unwrap();
    }

    fn ship(&self, sets: &[&ProgramSet]) {
        self.serial.set(self.serial.get() + 1);
        self.ship_as(self.serial.get(), "key", sets);
    }

    fn ship_as(&self, serial: u32, key: &str, sets: &[&ProgramSet]) {
        self.publisher.sh(&format!(
            "trueup bundle create --dir files{} --serial {serial} --sign-key {key} next.tar
             chmod a+r next.tar; mv next.tar site.tar",
            flags(sets)
        ));
    }

    /// Waits until the box has the last bundle, and says this of its upgrade. Gives the status.
    #[track_caller]
    fn hears(&self, state: &str, reason: &str) -> Value {
        self.hears_within(Duration::from_secs(180), state, reason)
    }

    #[track_caller]
    fn hears_within(&self, limit: Duration, state: &str, reason: &str) -> Value {
        let what = format!("the upgrade is {state}: {reason}");
        eventually_within(limit, &what, || {
            let status = live_status(self.node).ok_or(Value::Null)?;
            let upgrade = &status["upgrade"];
            let serial = self.serial.get().to_string();
            let is_current = status["sources"][0]["revision"] == serial;
            let has_reason = upgrade["reason"]
                .as_str()
                .unwrap_or_default()
                .contains(reason);
            match is_current && upgrade["state"] == state && has_reason {
                true => Ok(status),
                false => Err(upgrade.clone()),
            }
        })
    }

    /// After a failure the box runs, but no pipeline may take it for healthy, and its worst problem says why.
    #[track_caller]
    fn hears_of_failure(&self, state: &str, reason: &str) -> Value {
        self.hears(state, reason);
        self.node
            .run(&["status", "--wait", "90s", "--running"])
            .succeeds();
        let status = self.hears(state, reason);
        assert_eq!(status["healthy"], false, "{status:#}");
        let problem = status["problem"]["message"].as_str().unwrap();
        assert!(problem.contains(reason), "{problem}");
        status
    }
}

/// `None` while the daemon restarts.
fn live_status(node: &Sandbox) -> Option<Value> {
    let output: Output = node.run(&["status", "-o", "json"]);
    matches!(output.code, 0 | 1).then(|| serde_json::from_str(&output.stdout).ok())?
}

/// As the apiserver itself says.
fn served_version(node: &Sandbox) -> String {
    let version = node.api().send("GET", "/version", &Value::Null).succeeds();
    version["gitVersion"].as_str().unwrap()[1..].into()
}
