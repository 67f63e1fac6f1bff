//! What `backup` and `restore` share: the rights that they work with, and their progress.

use std::cell::Cell;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Context as _;
use indicatif::{BinaryBytes, ProgressBar, ProgressFinish};

use super::context::{BadConfig, Context};
use super::output;
use crate::backup::{self, PlaneChild, Progress, Site, Step};
use crate::config::{Config, likely_state_dir};
use crate::daemon::node::RootConfig;
use crate::node::{self, Trust};
use crate::supervise;

/// `None` if this process may work in the state directory itself.
pub fn child<'a>(context: &Context, config: &'a Config) -> Option<PlaneChild<'a>> {
    let user = context
        .daemons_user(config)
        .filter(|_| context.flags.kubeconfig.is_none())?;
    Some(PlaneChild::as_user(config, user))
}

/// With a node this needs root, which takes nothing from the daemon's user. With none, root becomes that user, or the
/// daemon could not use what it leaves.
pub fn site(context: &Context) -> anyhow::Result<Site> {
    let config = context.running_config()?;
    if backup::has_node(&config) {
        node::require_root()?;
        let is_all_roots = likely_state_dir(&context.flags)
            .is_some_and(|state_dir| Trust::RootOnly.check(&state_dir).is_ok());
        let trust = match is_all_roots {
            true => Trust::Anything,
            false => Trust::RootOnly,
        };
        let accepted = RootConfig::read(&context.flags, trust).map_err(BadConfig)?;
        return Site::open(Arc::new(accepted.config().clone()), Some(trust));
    }
    if let Some(owner) = context.daemons_user(&config) {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("trueup").args(std::env::args_os().skip(1));
        command.env("TRUEUP_CONFIG", &config.file);
        command.env("TRUEUP_STATE_DIR", &config.state_dir);
        command.env("HOME", &config.state_dir);
        supervise::run_as(&mut command, owner.uid, owner.gid);
        return Err(command.exec()).context("cannot become the daemon's user");
    }
    Site::open(Arc::new(config), None)
}

/// The file that another trueup has opened for this one.
pub fn archive_on_stdin() -> std::io::Result<File> {
    Ok(std::io::stdin().as_fd().try_clone_to_owned()?.into())
}

/// It shows only on a terminal, and is cleared when dropped.
pub fn spinner(what: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(what);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner.with_finish(ProgressFinish::AndClear)
}

pub fn with_progress<T>(work: impl FnOnce(&Progress) -> T) -> T {
    let (spinner, shown) = (spinner(""), Cell::new(("", None)));
    let show = |Step { what, bytes }| {
        let percent = bytes.and_then(|(done, all): (u64, u64)| (done * 100).checked_div(all));
        // It is called for each block of a copy.
        if shown.replace((what, percent)) == (what, percent) {
            return;
        }
        spinner.set_message(match percent.zip(bytes) {
            Some((percent, (_, all))) => format!("{what}: {percent}% of {}", BinaryBytes(all)),
            None => what.into(),
        });
    };
    work(&Progress {
        show: &show,
        cancelled: &AtomicBool::new(false),
    })
}

pub fn print_lines(lines: &[String]) -> anyhow::Result<()> {
    for line in lines {
        output::print(format!("{}\n", output::escape(line)))?;
    }
    Ok(())
}
