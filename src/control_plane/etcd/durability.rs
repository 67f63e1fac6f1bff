//! Moves data on from an etcd that acknowledges a write before it is on the disk.
//!
//! The old one runs meanwhile, since a box with no network is better off with it than with none.

use std::time::Duration;

use tokio::time::sleep;

use crate::control_plane::plane::Plane;
use crate::diagnostic::Diagnostic;
use crate::programs::{FoundProgram, Tool};
use crate::status::Notice;
use crate::timing::doubling;

const NOTICE: &str = "etcd-version";
const FIRST_DELAY: Duration = Duration::from_secs(60);
const LONGEST_DELAY: Duration = Duration::from_secs(6 * 3600);

/// Resolves once a start would choose a better etcd than `running`, and never if that is sound.
pub async fn until_replaceable(plane: &Plane, running: &FoundProgram) {
    let Some(weakness) = Tool::Etcd.weakness(running.version) else {
        plane.board.notice(NOTICE, None);
        return std::future::pending().await;
    };
    let mut failures = 0;
    while let Err(error) = plane.sound_program(Tool::Etcd).await {
        let warning = Diagnostic::new(format!("etcd {} {weakness}", running.version))
            .in_file(&running.path)
            .with_remedy(format!("it needs etcd 3.5.10 or a later 3.5: {error:#}"));
        plane.board.notice(NOTICE, Some(Notice::warning(warning)));
        sleep(doubling(FIRST_DELAY, LONGEST_DELAY, failures)).await;
        failures += 1;
    }
}
