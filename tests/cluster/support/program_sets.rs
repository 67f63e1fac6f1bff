//! Folders of programs for `bundle create --programs` and `programs.binDir`: real ones of several versions, and scripts
//! that run them or fail in their place.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Output, Sandbox, programs};

pub const SERVERS: [&str; 3] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];
pub const KUBERNETES: [&str; 5] = [SERVERS[0], SERVERS[1], SERVERS[2], "kubelet", "kube-proxy"];
pub const OLDEST: &str = "1.32.3";
pub const OLDER: &str = "1.33.4";
pub const PINNED: &str = "1.34.3";

pub struct ProgramSet {
    pub folder: PathBuf,
}

impl ProgramSet {
    /// In the sandbox, since the build directory may be closed to the daemon's user.
    pub fn new(node: &Sandbox, name: &str) -> Self {
        let folder = node.root.join(name);
        fs::create_dir_all(&folder).unwrap();
        Self { folder }
    }

    pub fn with_file(self, name: &str, program: &Path) -> Self {
        let _ = fs::remove_file(self.folder.join(name));
        programs::link_or_copy(program, &self.folder.join(name));
        self
    }

    pub fn with_kubernetes(self, version: &str, names: &[&str]) -> Self {
        let add = |set: Self, name: &&str| set.with_file(name, &kubernetes(version, name));
        names.iter().fold(self, add)
    }

    /// Puts a script in the place of each of these, which is far quicker to bundle. It runs `first` unless it is asked
    /// for its version, and then the program.
    pub fn wrapping(self, names: &[&str], first: &str) -> Self {
        for name in names {
            let real = self.folder.join(format!(".{name}")).join(name);
            if !real.exists() {
                fs::create_dir_all(real.parent().unwrap()).unwrap();
                fs::rename(self.folder.join(name), &real).unwrap();
            }
            let real = real.display();
            let script = format!(
                "#!/bin/sh\n[ \"$1\" = --version ] || {{ {first}\n}}\nexec {real} \"$@\"\n"
            );
            // Written by another process: a file that this one has had open for writing may still be busy.
            let mut write = Command::new("sh");
            write.args([
                "-c",
                r#"cat >"$0.new"; chmod 755 "$0.new"; mv "$0.new" "$0""#,
            ]);
            Output::with_input(write.arg(self.folder.join(name)), &script).succeeds();
        }
        self
    }
}

fn kubernetes(version: &str, name: &str) -> PathBuf {
    match version {
        PINNED if SERVERS.contains(&name) => programs::path(name),
        PINNED => programs::for_a_node()
            .into_iter()
            .find(|it| it.ends_with(name))
            .unwrap(),
        _ if SERVERS.contains(&name) => {
            programs::from_conda_forge("kubernetes-server", version).join(name)
        }
        _ => programs::from_conda_forge("kubernetes-node", version).join(name),
    }
}

/// The flags of `bundle create` for these.
pub fn flags(sets: &[&ProgramSet]) -> String {
    let flag = |set: &&ProgramSet| format!(" --programs {}", set.folder.display());
    sets.iter().map(flag).collect()
}
