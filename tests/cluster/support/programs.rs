//! The programs that tests run: found on `PATH`, or installed once under the build directory.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, OnceLock};

use super::Output;

const INSTALLED_BY_SETUP: [&str; 9] = [
    "etcd",
    "etcdctl",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubectl",
    "kustomize",
    "helm",
    "sops",
];

static TRUEUP: OnceLock<PathBuf> = OnceLock::new();

pub fn trueup() -> &'static Path {
    TRUEUP.get_or_init(|| env!("CARGO_BIN_EXE_trueup").into())
}

/// Puts another build under test. Call it first.
pub fn use_trueup(binary: PathBuf) {
    TRUEUP.set(binary).expect("no sandbox was made yet");
}

/// For `programs.binDir`. What it lacks is on `PATH`.
pub fn bin_dir() -> &'static Path {
    static BIN: LazyLock<PathBuf> = LazyLock::new(|| {
        let _lock = lock_cache();
        if INSTALLED_BY_SETUP.iter().any(|name| find(name).is_none()) {
            let mut setup = Command::new(trueup());
            Output::of(setup.args(["setup", "--config", "/dev/null", "--state-dir"]).arg(cache())).succeeds();
        }
        cache().join("bin")
    });
    &BIN
}

/// One of the programs that `trueup setup` installs, or `age-keygen`.
pub fn path(name: &str) -> PathBuf {
    bin_dir();
    let _lock = lock_cache();
    if name == "age-keygen" && find(name).is_none() {
        let manager = ["micromamba", "mamba", "conda"].into_iter().find_map(find);
        let mut create = Command::new(manager.expect("age-keygen, micromamba, mamba or conda on PATH"));
        create.args(["create", "--yes", "--no-deps", "--override-channels", "--channel", "conda-forge"]);
        Output::of(create.arg("--prefix").arg(cache().join("age")).arg("age=1.3.1")).succeeds();
    }
    find(name).unwrap_or_else(|| panic!("{name} is neither on PATH nor installed by `trueup setup`"))
}

fn find(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders =
        ["bin", "age/bin"].map(|folder| cache().join(folder)).into_iter().chain(env::split_paths(&path));
    folders.map(|folder| folder.join(name)).find(|file| file.is_file())
}

fn cache() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("programs")
}

fn lock_cache() -> File {
    fs::create_dir_all(cache()).unwrap();
    let lock = File::create(cache().with_extension("lock")).unwrap();
    lock.lock().unwrap();
    lock
}
