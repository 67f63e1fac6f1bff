//! The pods that are stopped, and the hook that keeps their containers from starting. Everything here blocks.
//!
//! A pod that was deleted would only be made anew, and go on writing. One that stays, but cannot start, leaves its
//! volume to a Job that cleans up, and is replaced as usual by a commit that changes it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::disk::{Format, ReadError, write_if_changed};
use crate::node::paths::{DataDir, in_run_dir};
use crate::node::programs::Programs;

const STOPPED: Format = Format {
    name: "stopped-pods",
    version: 1,
};

/// Its field names are stored.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Stopped {
    /// `NAMESPACE/NAME`.
    pub pod: String,
    /// What it had filled, in words.
    pub cause: String,
    /// The free bytes, with the ballast's, once it had stopped.
    pub room: u64,
}

pub struct Gate {
    file: PathBuf,
    /// The stopped pods, by uid.
    pub stopped: BTreeMap<String, Stopped>,
    saved: BTreeMap<String, Stopped>,
}

impl Gate {
    pub fn open(data_dir: &DataDir) -> Result<Self, ReadError> {
        let file = data_dir.root().join(STOPPED.name);
        let stored = STOPPED.read_json(&file).or_else(ReadError::or_rebuild)?;
        let stopped: BTreeMap<_, _> = stored.unwrap_or_default();
        Ok(Self {
            file,
            saved: stopped.clone(),
            stopped,
        })
    }

    /// Tells the hook. That takes no room on the disk.
    pub fn enforce(&self) -> anyhow::Result<()> {
        let lines: String = self.stopped.keys().map(|uid| format!("{uid}\n")).collect();
        write_if_changed(&uid_list(), &lines)
    }

    /// Saves the list for the next boot. While the disk is too full for it, each call tries again.
    pub fn save(&mut self) {
        if self.stopped != self.saved && STOPPED.write_json(&self.file, &self.stopped).is_ok() {
            self.saved = self.stopped.clone();
        }
    }
}

fn uid_list() -> PathBuf {
    in_run_dir("stopped-pods")
}

/// containerd's own default for every container, with our hook. The hook's input has the pod's uid.
pub fn base_runtime_spec(programs: &Programs) -> anyhow::Result<Value> {
    let mut spec: Value = serde_json::from_str(&programs.output("ctr", &["oci", "spec"])?)?;
    // containerd drops this limit of 1024 files from its default, but not from one that it is given.
    if let Some(process) = spec["process"].as_object_mut() {
        process.remove("rlimits");
    }
    let script = r#"if [ -s "$1" ] && "$0" -qFf "$1"; then
        echo 'this pod filled the disk, and waits for room; see trueup status' >&2; exit 1
    fi"#;
    let args = json!(["sh", "-c", script, programs.require("grep")?, uid_list()]);
    spec["hooks"] = json!({"createRuntime": [{"path": programs.require("sh")?, "args": args}]});
    Ok(spec)
}
