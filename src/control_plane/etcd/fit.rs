//! Has the data fit the programs that are there now, before a server opens it.

use std::sync::atomic::Ordering;

use super::way_back::Move;
use crate::control_plane::plane::Plane;
use crate::diagnostic::Diagnostic;
use crate::panics::blocking;
use crate::status::{BoxChange, Notice};

async fn due_move(plane: &Plane) -> Option<Move> {
    let (config, layout, programs) = (plane.config(), plane.layout.clone(), plane.programs());
    let due = blocking(move || Move::due(&config, &layout, &programs)).await;
    let is_waived = plane.lacks_way_back.load(Ordering::Relaxed);
    due.filter(|due| !(is_waived && matches!(due, Move::Keep(_))))
}

/// Call it while etcd is down.
pub async fn make_data_fit(plane: &Plane) -> anyhow::Result<()> {
    let Some(due) = due_move(plane).await else {
        return Ok(());
    };
    let goes_back = matches!(due, Move::GoBack);
    let (layout, programs, board) = (plane.layout.clone(), plane.programs(), plane.board.clone());
    match blocking(move || due.make(&layout, &programs, &board)).await {
        Ok(()) if goes_back => plane.announce_data_replaced(),
        // The old programs may be gone, and with no apiserver no commit could free any room. A trial still has them.
        Err(error) if !goes_back && !plane.board.is_on_trial(BoxChange::Programs) => {
            plane.lacks_way_back.store(true, Ordering::Relaxed);
            let warning = Diagnostic::new(format!("this upgrade has no way back: {error:#}"));
            plane
                .board
                .notice("way-back", Some(Notice::warning(warning)));
        }
        made => made?,
    }
    Ok(())
}

/// Fails, and has etcd restarted, if a program was exchanged for another minor version while etcd ran.
pub async fn require_data_that_fits(plane: &Plane) -> anyhow::Result<()> {
    if due_move(plane).await.is_some() {
        plane.announce_programs_changed();
        anyhow::bail!("the programs are of another minor version now, so etcd restarts first");
    }
    Ok(())
}
