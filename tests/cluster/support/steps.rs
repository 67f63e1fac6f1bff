//! The steps and waits that tests of the loop share.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::Path;
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::objects::{Manifest, object};
use super::{Api, Audit, Daemon, Request, Sandbox, eventually, throughout};

/// Long enough for a wrong reaction to show, since right ones take milliseconds.
pub const MOMENT: Duration = Duration::from_millis(400);

/// A second shared cluster, with a Node and no controllers: there a test writes every status itself.
pub fn bare_cluster() -> &'static Sandbox {
    static BARE: LazyLock<(Sandbox, Daemon)> = LazyLock::new(|| {
        let sandbox = Sandbox::embedded();
        let daemon = sandbox.start();
        sandbox.api().create(&object("v1", "Node", "edge"));
        (sandbox, daemon)
    });
    &BARE.0
}

/// The entries of a JSON array; none if it is absent.
pub fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Whether the text occurs anywhere in the value.
pub fn mentions(value: &Value, text: &str) -> bool {
    value.to_string().contains(text)
}

/// Waits until a measurement stays the same for `span`, and returns it.
#[track_caller]
pub fn at_rest<T: PartialEq + Debug>(span: Duration, what: &str, measure: impl Fn() -> T) -> T {
    eventually(what, || {
        let before = measure();
        sleep(span);
        let after = measure();
        if before == after {
            Ok(after)
        } else {
            Err((before, after))
        }
    })
}

impl Sandbox {
    /// Saves objects as one file, in the sandbox's namespace unless they name another.
    pub fn declare(&self, path: impl AsRef<Path>, objects: impl IntoIterator<Item = Value>) {
        let document = |object: Value| match object["metadata"]["namespace"] {
            Value::Null => format!(
                "---\n{}\n",
                object.with("/metadata/namespace", &*self.namespace)
            ),
            _ => format!("---\n{object}\n"),
        };
        self.write(
            path,
            format!(
                "# Saved by a test.\n{}",
                objects.into_iter().map(document).collect::<String>()
            ),
        );
    }

    /// Adds a stack with no objects, so that the directory is never wholly empty.
    pub fn anchored(self) -> Self {
        self.declare("anchor.yaml", []);
        self
    }

    /// Starts the daemon and waits until it has converged.
    #[must_use = "dropping a daemon kills it"]
    #[track_caller]
    pub fn launch(&self) -> Daemon {
        let daemon = self.start();
        self.converge();
        daemon
    }

    /// The status after a pass over everything, converged or not.
    #[track_caller]
    pub fn sync(&self) -> Value {
        self.run(&["sync", "-o", "json"]).json()
    }

    #[track_caller]
    pub fn stack_in_state(&self, name: &str, state: &str) -> Value {
        eventually(&format!("stack {name} is {state}"), || {
            let stack = self.stack(name);
            if stack["state"] == state {
                Ok(stack)
            } else {
                Err(stack.to_string())
            }
        })
    }

    /// Waits for an error of the stack that mentions `text`.
    #[track_caller]
    pub fn problem(&self, stack: &str, text: &str) -> Value {
        eventually(&format!("stack {stack} reports {text:?}"), || {
            let stack = self.stack(stack);
            each(&stack["errors"])
                .find(|error| mentions(error, text))
                .cloned()
                .ok_or(stack.to_string())
        })
    }

    /// Waits until the deletion of the object called `name` is held for a reason that mentions `why`.
    #[track_caller]
    pub fn held(&self, name: &str, why: &str) -> Value {
        let is_it = |held: &&Value| {
            held["object"]
                .as_str()
                .unwrap()
                .ends_with(&format!("/{name}"))
                && mentions(&held["reason"], why)
        };
        eventually(
            &format!("the deletion of {name} is held for {why:?}"),
            || {
                let held = &self.status()["held"];
                each(held).find(is_it).cloned().ok_or(held.to_string())
            },
        )
    }

    /// The objects of these collections by name, or why an apiserver that may be down has not listed them.
    pub fn objects_in<const N: usize>(
        &self,
        collections: [&str; N],
    ) -> Result<BTreeMap<String, Value>, String> {
        let api = self.kubeconfig.exists().then(|| self.api());
        let api = api
            .filter(Api::is_ready)
            .ok_or("the apiserver is not ready")?;
        let mut objects = BTreeMap::new();
        for collection in collections {
            let list = api.send("GET", collection, &Value::Null);
            if list.code != 200 {
                return Err(format!("{collection}: {}", list.body));
            }
            for item in each(&list.body["items"]) {
                let name = item["metadata"]["name"].as_str().unwrap();
                objects.insert(name.to_owned(), item.clone());
            }
        }
        Ok(objects)
    }

    /// Asserts that the daemon leaves the cluster alone, even when asked for a pass.
    #[track_caller]
    pub fn stays_quiet(&self) {
        let audit = self.audit().starting_now();
        self.give_every_chance();
        assert_eq!(audit.writes(), []);
    }

    /// Asserts that the daemon has deleted nothing so far, and does not when asked for a pass.
    #[track_caller]
    pub fn deletes_nothing(&self) {
        self.give_every_chance();
        assert_eq!(self.audit().deletes(), []);
    }

    /// Lets the daemon do all that it is going to, so that a test can then show what it has not done.
    ///
    /// `sync` answers only once the daemon has reread the files and its writes and deletes have been answered.
    /// Timers that the first pass set run out during the moment, so however busy the machine is, the second pass
    /// has acted on them. The third follows up on what the second led to, such as a watch event.
    #[track_caller]
    pub fn give_every_chance(&self) {
        self.completed_pass();
        sleep(MOMENT);
        self.completed_pass();
        self.completed_pass();
    }

    /// A daemon that cannot reach the cluster is quiet for the wrong reason.
    #[track_caller]
    fn completed_pass(&self) {
        eventually("the daemon completes a pass", || {
            let apiserver = &self.sync()["apiserver"];
            if apiserver["reachable"] == true {
                Ok(())
            } else {
                Err(apiserver.to_string())
            }
        });
    }
}

impl Api {
    /// The value at a JSON pointer, or null if it or the object is absent.
    #[track_caller]
    pub fn field(&self, object: &str, pointer: &str) -> Value {
        self.object(object).pointer(pointer).cloned().into()
    }

    #[track_caller]
    pub fn uid(&self, object: &str) -> String {
        self.field(object, "/metadata/uid")
            .as_str()
            .unwrap_or_else(|| panic!("{object} is absent"))
            .into()
    }

    #[track_caller]
    pub fn await_field(&self, object: &str, pointer: &str, expected: impl Into<Value>) {
        let expected = expected.into();
        eventually(&format!("{pointer} of {object} is {expected}"), || {
            let found = self.field(object, pointer);
            if found == expected {
                Ok(())
            } else {
                Err(found)
            }
        });
    }

    /// `data.value` of a ConfigMap.
    #[track_caller]
    pub fn value(&self, name: &str) -> Value {
        self.field(&format!("ConfigMap/{name}"), "/data/value")
    }

    #[track_caller]
    pub fn await_value(&self, name: &str, expected: &str) {
        self.await_field(&format!("ConfigMap/{name}"), "/data/value", expected);
    }

    #[track_caller]
    pub fn keeps_value(&self, name: &str, expected: &str) {
        throughout(MOMENT, &format!("{name} holds {expected}"), || {
            self.value(name) == expected
        });
    }

    /// Edits a ConfigMap's value, as `kubectl edit` would.
    #[track_caller]
    pub fn edit_value(&self, name: &str, value: &str) {
        self.patch(
            &format!("ConfigMap/{name}"),
            "kubectl-edit",
            &json!({"data": {"value": value}}),
        );
    }

    #[track_caller]
    pub fn await_present(&self, object: &str) -> Value {
        eventually(&format!("{object} exists"), || self.get(object))
    }

    #[track_caller]
    pub fn await_gone(&self, object: &str) {
        eventually(&format!("{object} is gone"), || !self.exists(object));
    }

    /// Reports every pod of the namespace as a kubelet would: ready, or succeeded if it runs to an end.
    pub fn run_pods(&self) {
        for pod in self
            .list("Pod")
            .iter()
            .filter(|pod| pod["status"]["phase"] == "Pending")
        {
            let status = match pod["spec"]["restartPolicy"].as_str() {
                Some("Always") => {
                    json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})
                }
                _ => json!({"phase": "Succeeded"}),
            };
            // It may be gone by now.
            self.send(
                "PATCH merge",
                &format!("{}/status", self.path_of(&pod_id(pod))),
                &json!({"status": status}),
            );
        }
    }

    /// On a cluster with no controllers, reports a Deployment's one replica as rolled out.
    #[track_caller]
    pub fn roll_out(&self, deployment: &str) {
        let generation = &self.await_present(deployment)["metadata"]["generation"];
        let status = json!({
            "observedGeneration": generation,
            "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
        });
        self.set_status(deployment, &status);
    }
}

/// Items of a list carry no kind.
fn pod_id(pod: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": pod["metadata"]})
}

impl Audit {
    /// The names of the objects that the server did change or delete, in the order of the requests.
    pub fn written(&self) -> Vec<String> {
        let mut writes = self.writes();
        writes.sort_by(|a, b| a.time.cmp(&b.time));
        writes
            .into_iter()
            .filter(|write| write.code < 300)
            .map(|write| write.name)
            .collect()
    }

    /// A write can show in the cluster before it shows in the log, so exact claims wait.
    #[track_caller]
    pub fn await_written(&self, names: &[&str]) {
        eventually(&format!("just {names:?} were written"), || {
            let written = self.written();
            if written == names {
                Ok(())
            } else {
                Err(written)
            }
        });
    }

    #[track_caller]
    pub fn await_deletes(&self, count: usize) -> Vec<Request> {
        eventually(&format!("just {count} deletes were sent"), || {
            let deletes = self.deletes();
            if deletes.len() == count {
                Ok(deletes)
            } else {
                Err(deletes)
            }
        })
    }

    /// How many objects of a plural `resource` were created.
    pub fn created(&self, resource: &str) -> usize {
        self.writes()
            .iter()
            .filter(|write| write.resource == resource && write.code == 201)
            .count()
    }
}
