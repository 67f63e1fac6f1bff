//! The packaged trueup as the starter of a release that a bundle has brought.
//!
//! The package may be years older than the release. So the file `launch`, the variable and the exit code here are a
//! contract with every later release, and a release on trial must write no file that the one before it cannot read.

mod release;
mod watch;

use std::convert::Infallible;
use std::env;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

pub use self::release::{FileMark, Launch, Release};
use self::watch::Ending;
use crate::config::Node;
use crate::disk::Format;
use crate::node::Trust;
use crate::object::Checksum;
use crate::programs::{Shelf, Version};

/// Holds a [`Launched`], as JSON. A process that has it launches nothing.
pub const VARIABLE: &str = "TRUEUP_LAUNCHED";
/// With this exit code, a release on trial asks to be started again.
const RESTART: i32 = 75;
/// A release in force that was started this often and never ran cannot run here, as after a rollback of the C library.
const MOST_STARTS: u32 = 5;
const STARTS: Format = Format {
    name: "starts",
    version: 1,
};

/// How this process came to run.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Launched {
    pub package: PathBuf,
    pub package_version: Version,
    /// `None` if this is the package.
    pub release: Option<Checksum>,
    /// The file that a release on trial touches, to show that it lives.
    pulse: Option<PathBuf>,
    /// Why the release on trial has failed.
    pub failure: Option<String>,
}

/// Call it early: once a package upgrade has replaced the file, the kernel no longer tells its name.
pub fn launched() -> &'static Launched {
    static LAUNCHED: LazyLock<Launched> = LazyLock::new(|| {
        let told = env::var(VARIABLE).ok();
        let told = told.and_then(|json| serde_json::from_str(&json).ok());
        told.unwrap_or_else(|| Launched {
            package: env::current_exe().unwrap_or_default(),
            package_version: Version::of_trueup(),
            release: None,
            pulse: None,
            failure: None,
        })
    });
    &LAUNCHED
}

/// It lies in the default data directory, since the package may be unable to read the release's config.
pub fn folder_of_root() -> PathBuf {
    Shelf::in_home(&Node::default().data_dir).folder().into()
}

impl Launched {
    pub fn is_on_trial(&self) -> bool {
        self.pulse.is_some()
    }

    /// Tells the launcher that this release does not hang, for as long as `ask` gets answers. That takes no room on the
    /// disk.
    pub async fn keep_showing_life<F: Future>(&self, ask: impl Fn() -> F) -> Infallible {
        while let Some(pulse) = &self.pulse {
            ask().await;
            let _ = File::open(pulse).and_then(|file| file.set_modified(SystemTime::now()));
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
        std::future::pending().await
    }

    /// Runs this process's command again, as whatever is in force by now.
    pub fn restart(&self) -> anyhow::Error {
        if self.is_on_trial() {
            std::process::exit(RESTART);
        }
        let error = self.command(&self.package).env_remove(VARIABLE).exec();
        anyhow::Error::new(error).context(format!("cannot run {}", self.package.display()))
    }

    fn command(&self, program: &Path) -> Command {
        self.passed_to(Command::new(program))
    }

    fn passed_to(&self, mut command: Command) -> Command {
        let json = serde_json::to_string(self).unwrap_or_default();
        let mut args = env::args_os();
        command.arg0(args.next().unwrap_or_default());
        command.args(args).env(VARIABLE, json);
        command
    }

    fn with(&self, release: &Release) -> Self {
        let release = Some(release.digest);
        Self {
            release,
            ..self.clone()
        }
    }
}

/// Nobody runs what another user has chosen.
fn own_launch(folder: &Path) -> Option<Launch> {
    let user = rustix::process::geteuid();
    let is_own = |path: &Path| {
        path.metadata().is_ok_and(|it| it.uid() == user.as_raw())
            && (!user.is_root() || Trust::RootOnly.check(path).is_ok())
    };
    let is_package = env::var_os(VARIABLE).is_none();
    let launch = (is_package && is_own(&Launch::file(folder))).then(|| Launch::read(folder))?;
    Some(launch.keeping(|release| release.replaces(launched()) && is_own(&release.path)))
}

/// Hands a short command to the release in force. It returns if there is none.
pub fn pass_on(folder: &Path) {
    if let Some(release) = own_launch(folder).and_then(|launch| launch.in_force) {
        let _ = launched().with(&release).command(&release.path).exec();
    }
}

/// Runs the daemon or the node as the release that is due. It returns if that is this program.
pub fn launch(folder: &Path) {
    let mut launched = launched().clone();
    let in_force = loop {
        let Some(launch) = own_launch(folder) else {
            return;
        };
        let Some(release) = launch.on_trial else {
            break launch.in_force;
        };
        let on_trial = Launched {
            pulse: Some(Launch::file(folder)),
            ..launched.with(&release)
        };
        match watch::run(&release, &on_trial) {
            Ending::Restart => {}
            Ending::Stopped(code) => std::process::exit(code),
            Ending::Failed(why) => {
                tracing::warn!("trueup {} has failed its trial: {why}", release.version);
                launched.failure = Some(why);
                break launch.in_force;
            }
        }
    };
    if let Some(release) = in_force {
        let why = match count_start(folder) {
            _ if !release.is_whole() => "its file is damaged".into(),
            ..=MOST_STARTS => (launched.with(&release).command(&release.path).exec()).to_string(),
            _ => "it does not start".into(),
        };
        tracing::warn!(
            "the package runs in place of trueup {}: {why}",
            release.version
        );
        confirm_start(folder);
    }
    if launched.failure.is_some() {
        let _ = launched.command(&launched.package).exec();
    }
}

fn count_start(folder: &Path) -> u32 {
    let file = folder.join(STARTS.name);
    let earlier: Option<u32> = STARTS.read_json(&file).unwrap_or_default();
    let starts = earlier.unwrap_or(0).saturating_add(1);
    // A full disk must not keep the release from running.
    let _ = STARTS.write_json(&file, &starts);
    starts
}

/// Says that the release can run.
pub fn confirm_start(folder: &Path) {
    let _ = fs::remove_file(folder.join(STARTS.name));
}
