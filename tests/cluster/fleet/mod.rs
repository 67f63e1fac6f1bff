//! From a commit to many boxes: sources, variables, windows and reports.

mod archives;
mod bundles;
mod charts;
mod config;
mod damage;
mod fence;
mod git;
mod hangs;
mod leaks;
mod oci;
mod paths;
mod report;
mod room;
mod signatures;
mod snapshots;
mod three_shops;
mod variables;
mod windows;

use std::fs;

use crate::support::Sandbox;

const PASSWORD: &str = "open sesame";
/// The `Authorization` header for the user `Aladdin` with that password, from RFC 7617.
const BASIC: &str = "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==";

/// Asserts that the password is in no log, no status and no process's arguments.
#[track_caller]
fn keeps_password_to_itself(node: &Sandbox) {
    let mut shown = vec![
        node.log(),
        node.status().to_string(),
        node.run(&["config"]).stdout,
    ];
    let is_ours = |process: &fs::DirEntry| {
        fs::read_link(process.path().join("cwd")).is_ok_and(|cwd| cwd.starts_with(&node.state_dir))
    };
    for process in fs::read_dir("/proc").unwrap().flatten().filter(is_ours) {
        for part in ["cmdline", "environ"] {
            shown.push(fs::read_to_string(process.path().join(part)).unwrap_or_default());
        }
    }
    for text in shown {
        assert!(
            !text.contains("sesame") && !text.contains(&BASIC[6..]),
            "{text}"
        );
    }
}
