//! Which parts there are, and what the daemon has to say.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::archive::{Archive, Contents};
use super::{cluster, machine, settings};
use crate::check::{self, CheckReport, DesiredSet};
use crate::config::Config;
use crate::disk::Owner;
use crate::object::PrivateValues;
use crate::status::{Reply, Request, StackState, Status};
use crate::{admin, sources, store, supervise};

const DAEMON_LIMIT: Duration = Duration::from_secs(10);
/// The number of stacks, the worst first, of which the archive holds more than the status has.
const MOST_STACKS: usize = 50;

/// Writes the support archive. Blocks. It works with the daemon and the apiserver up or down, and installs no program.
/// Only the journal and the file take more rights than `user` has.
pub fn write_archive(
    config: &Config,
    file: &Path,
    user: Option<Owner>,
) -> anyhow::Result<Contents> {
    // The archive takes the name by a rename, which would replace a device such as /dev/stdout.
    let is_special = file.symlink_metadata().is_ok_and(|found| !found.is_file());
    ensure!(!is_special, "{} is not a regular file", file.display());
    let mut archive = supervise::act_as(user, || daemons_parts(config))?;
    archive.add_text("journal.txt", machine::journal());

    let file = std::path::absolute(file)?;
    archive
        .write(&file)
        .with_context(|| format!("cannot write {}", file.display()))
}

fn daemons_parts(config: &Config) -> Archive {
    let mut reading = config.clone();
    reading.programs.install = false;
    let desired = check::read_offline(&reading);
    let mut archive = Archive::masking(private_values(&reading, &desired));

    let status = status(&config.state_dir);
    let stacks = status
        .as_ref()
        .map(|(status, _)| stacks(&config.state_dir, status))
        .ok();
    archive.add_json(
        "status.json",
        status.and_then(|(status, live)| {
            let mut document = serde_json::to_value(status)?;
            document["live"] = live.into();
            Ok(document)
        }),
    );
    archive.add_json("stacks.json", stacks.context("there is no status"));
    archive.add_json("check.json", Ok(CheckReport::of(&reading, &desired)));
    archive.add_json("config.json", settings::without_secrets(config));
    archive.add_json("cluster.json", cluster::overview(config));
    archive.add_text("machine.txt", Ok(machine::describe(config)));
    archive.add_text("files.txt", Ok(machine::list_files(config)));
    archive
}

fn private_values(config: &Config, desired: &DesiredSet) -> PrivateValues {
    let inputs = sources::private_inputs(config);
    let mut private = inputs.decrypted;
    private.extend(inputs.variables);
    private.extend(settings::secrets(config));
    let salvaged = sources::objects_beside_errors(config);
    let objects = desired
        .objects()
        .chain(salvaged.iter().map(|(_, object)| object));
    for secret in objects.filter(|object| object.kind().is_secret()) {
        let secret = secret.to_value(&secret.declared);
        for map in ["data", "stringData"] {
            let values = secret[map]
                .as_object()
                .into_iter()
                .flat_map(|map| map.values());
            for value in values.filter_map(Value::as_str) {
                private.insert_base64(value);
            }
        }
    }
    private
}

/// The status, and whether it is live and not what the daemon last saved.
fn status(state_dir: &Path) -> anyhow::Result<(Status, bool)> {
    match admin::ask(state_dir, &Request::Status, DAEMON_LIMIT) {
        Ok(Reply::Status(status)) => Ok((*status, true)),
        Ok(_) => bail!("the daemon's answer does not fit the question"),
        Err(error) => Ok((store::saved_status(state_dir)?.ok_or(error)?, false)),
    }
}

/// The stored revisions of each, and those of its objects that are not healthy.
fn stacks(state_dir: &Path, status: &Status) -> Vec<Value> {
    let mut stacks: Vec<_> = status.stacks.iter().collect();
    stacks.sort_by_key(|stack| stack.state == StackState::Ready);
    let mut does_answer = true;
    let mut details = Vec::new();
    for stack in stacks.into_iter().take(MOST_STACKS) {
        let mut objects = Vec::new();
        if does_answer && stack.state != StackState::Ready {
            let request = Request::Objects {
                target: stack.name.to_string(),
            };
            match admin::ask(state_dir, &request, DAEMON_LIMIT) {
                Ok(Reply::Objects(all)) => objects.extend(all.into_iter().filter(|it| !it.healthy)),
                _ => does_answer = false,
            }
        }
        let history = store::history(state_dir, &stack.name).unwrap_or_default();
        details.push(json!({"name": stack.name, "history": history, "unhealthyObjects": objects}));
    }
    details
}
