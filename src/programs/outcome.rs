//! What the status says of the last upgrade, whether a bundle or the operating system brought it.

use std::path::Path;

use crate::disk::Format;
use crate::status::{Board, UpgradeState, UpgradeStatus};

const FORMAT: Format = Format {
    name: "last-upgrade",
    version: 1,
};

/// Posts the stored one. It is only ever shown, so one that cannot be read is done without.
pub fn recall(state_dir: &Path, board: &Board) {
    let stored = FORMAT.read_json(&state_dir.join(FORMAT.name));
    board.edit(|posted| posted.upgrade = stored.ok().flatten());
}

pub fn posted(board: &Board) -> Option<UpgradeStatus> {
    board.subscribe().borrow().upgrade.clone()
}

/// Posts, logs and stores it, if it is new.
pub fn post(state_dir: &Path, board: &Board, status: UpgradeStatus) {
    if posted(board).as_ref() == Some(&status) {
        return;
    }
    match status.state {
        UpgradeState::Refused | UpgradeState::RolledBack => tracing::warn!("{}", status.sentence()),
        _ => tracing::info!("{}", status.sentence()),
    }
    if let Err(error) = FORMAT.write_json(&state_dir.join(FORMAT.name), &status) {
        tracing::warn!("cannot store the state of the upgrade: {error}");
    }
    board.edit(|posted| posted.upgrade = Some(status));
}
