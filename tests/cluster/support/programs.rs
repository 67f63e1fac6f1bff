//! The programs that tests run: found on `PATH`, or installed once under the build directory.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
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

const CONDA_MANAGERS: [&str; 3] = ["micromamba", "mamba", "conda"];

static TRUEUP: OnceLock<PathBuf> = OnceLock::new();

/// This build, unless `TRUEUP_TEST_BINARY` names another, such as an earlier release.
pub fn trueup() -> &'static Path {
    TRUEUP.get_or_init(|| {
        env::var_os("TRUEUP_TEST_BINARY")
            .unwrap_or(env!("CARGO_BIN_EXE_trueup").into())
            .into()
    })
}

/// A `PATH` on which scripts find the build under test as `trueup`, and the programs of [`bin_dir`].
pub fn path_with_trueup() -> OsString {
    let own = [trueup().parent().unwrap(), bin_dir()].map(PathBuf::from);
    let inherited = env::var_os("PATH").unwrap_or_default();
    env::join_paths(own.into_iter().chain(env::split_paths(&inherited))).unwrap()
}

/// Puts another build under test. Call it first.
pub fn use_trueup(binary: PathBuf) {
    TRUEUP.set(binary).expect("no sandbox was made yet");
}

/// The folder for `programs.binDir`. Unless all the programs are on `PATH`, it gets the pinned release of each, so that
/// a stray kubectl of another version plays no part.
pub fn bin_dir() -> &'static Path {
    static BIN: LazyLock<PathBuf> = LazyLock::new(|| {
        let _lock = lock_cache();
        let installed = INSTALLED_BY_SETUP
            .iter()
            .all(|name| cache().join("bin").join(name).exists());
        let on_path = INSTALLED_BY_SETUP
            .into_iter()
            .all(|name| on_path(name).is_some());
        if !(installed || on_path) || has_outdated_etcd() {
            let installers = installers();
            let mut setup = Command::new(trueup());
            setup
                .args(["setup", "--config", "/dev/null", "--state-dir"])
                .arg(cache());
            Output::of(setup.env("PATH", installers.path())).succeeds();
        }
        cache().join("bin")
    });
    &BIN
}

/// A build directory can outlive the release that filled it.
fn has_outdated_etcd() -> bool {
    let version = |etcd| Output::of(Command::new(etcd).arg("--version")).stdout;
    find("etcd").is_some_and(|etcd| version(etcd).contains("etcd Version: 3.4."))
}

/// The folder of conda-forge's etcd 3.4.16, which upgraded boxes may still have.
pub fn etcd_3_4() -> PathBuf {
    from_conda_forge("etcd", "3.4.16")
}

/// The folder of that package's programs.
pub fn from_conda_forge(package: &str, version: &str) -> PathBuf {
    let _lock = lock_cache();
    let prefix = cache().join(format!("{package}-{version}"));
    if !prefix.join("bin").exists() {
        install_from_conda_forge(&prefix, &[&format!("{package}={version}")]);
    }
    prefix.join("bin")
}

pub fn link_or_copy(from: &Path, to: &Path) {
    let from = from.canonicalize().unwrap();
    if fs::hard_link(&from, to).is_err() {
        Output::of(Command::new("cp").arg(from).arg(to)).succeeds();
    }
}

/// A `PATH` on which `trueup setup` finds the means to install, and nothing else.
fn installers() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for program in CONDA_MANAGERS
        .into_iter()
        .chain(["apt-get"])
        .filter_map(on_path)
    {
        symlink(&program, folder.path().join(program.file_name().unwrap())).unwrap();
    }
    folder
}

/// All that `trueup setup --node` installs.
pub fn for_a_node() -> Vec<PathBuf> {
    let mut programs = Vec::from(INSTALLED_BY_SETUP.map(path));
    programs.push(path("restic"));
    let _lock = lock_cache();
    let data_dir = cache().join("node");
    let own = ["kubelet", "kube-proxy", "coredns"].map(|name| data_dir.join("bin").join(name));
    if !own.iter().all(|file| file.exists()) {
        let installers = installers();
        let config = installers.path().join("config.yaml");
        fs::write(
            &config,
            serde_json::json!({"node": {"dataDir": data_dir}}).to_string(),
        )
        .unwrap();
        let mut setup = Command::new(trueup());
        setup.args(["setup", "--node", "--config"]).arg(config);
        setup.arg("--state-dir").arg(cache());
        Output::of(setup.env("PATH", installers.path())).succeeds();
    }
    programs.extend(own);
    programs
}

/// One of the programs that `trueup setup` installs, or `age-keygen`. restic is in [`bin_dir`] afterwards.
pub fn path(name: &str) -> PathBuf {
    bin_dir();
    let _lock = lock_cache();
    if name == "age-keygen" && find(name).is_none() {
        install_from_conda_forge(&cache().join("age"), &["age=1.3.1"]);
    }
    if name == "restic" && !bin_dir().join(name).exists() {
        let prefix = cache().join("restic");
        install_from_conda_forge(&prefix, &["restic=0.18.1"]);
        fs::create_dir_all(bin_dir()).unwrap();
        fs::rename(prefix.join("bin/restic"), bin_dir().join(name)).unwrap();
    }
    find(name)
        .unwrap_or_else(|| panic!("{name} is neither on PATH nor installed by `trueup setup`"))
}

pub fn install_from_conda_forge(prefix: &Path, packages: &[&str]) {
    let manager = CONDA_MANAGERS.into_iter().find_map(on_path);
    let mut create = Command::new(manager.expect("micromamba, mamba or conda on PATH"));
    create
        .args(["create", "--yes", "--no-deps", "--override-channels"])
        .args(["--channel", "conda-forge", "--prefix"]);
    Output::of(create.arg(prefix).args(packages)).succeeds();
}

fn find(name: &str) -> Option<PathBuf> {
    let installed = ["bin", "age/bin"].map(|folder| cache().join(folder).join(name));
    installed
        .into_iter()
        .find(|file| file.is_file())
        .or_else(|| on_path(name))
}

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(|file| file.is_file())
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
