//! Answers commands while the loop is down, so that `status` says why instead of hanging.

use std::sync::Arc;

use tokio::sync::{Mutex, mpsc};

use crate::diagnostic::Diagnostic;
use crate::status::{Apiserver, Board, Notice, PendingRequest, Reply, Request, Status, Timestamp};

pub async fn answer(
    requests: Arc<Mutex<mpsc::Receiver<PendingRequest>>>,
    name: String,
    board: Board,
    why: String,
) {
    let diagnostic = Diagnostic::new(why);
    let notice = Notice::blocking(diagnostic);
    let mut requests = requests.lock().await;
    while let Some((request, reply)) = requests.recv().await {
        let answer = match request {
            Request::Status
            | Request::Sync
            | Request::Fetch
            | Request::SyncNow
            | Request::Wait { .. } => Reply::Status(Box::new(status(&name, &board, &notice))),
            _ => Reply::Refused(notice.diagnostic.to_string()),
        };
        let _ = reply.send(answer);
    }
}

/// Not converged, and with no stacks, since only the loop knows them.
fn status(name: &str, board: &Board, notice: &Notice) -> Status {
    let posted = board.subscribe().borrow().clone();
    let message = Some("not asked while the reconciler is down".into());
    Status {
        version: env!("CARGO_PKG_VERSION").into(),
        node: crate::host::name(),
        name: name.into(),
        time: Timestamp::now(),
        apiserver: Apiserver {
            reachable: false,
            message,
            since: notice.since,
        },
        notices: [notice.clone()]
            .into_iter()
            .chain(posted.notices.into_values())
            .collect(),
        services: posted.services,
        checksums: posted.checksums,
        labels: posted.labels,
        age_recipients: posted.age_recipients,
        backup: posted.backup.or(posted.node.backup),
        upgrade: posted.upgrade,
        ..Status::default()
    }
    .with_worst_problem()
}
