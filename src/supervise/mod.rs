//! Runs services: starts each once those it needs are ready, restarts it when it fails, and stops it
//! before those it needs.

mod order;
mod service;
mod supervisor;
#[cfg(test)]
mod tests;

use futures::future::join_all;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use order::OrderError;
pub use service::{Exit, Ready, Service};
use supervisor::Supervisor;

use crate::status::{Board, ServiceState, ServiceStatus};

pub struct Manager {
    services: Vec<Service>,
    needs: Vec<Vec<usize>>,
    board: Board,
    fail_fast: bool,
}

impl Manager {
    /// The services' states are posted on `board`, in the order given here.
    pub fn new(services: Vec<Service>, board: Board) -> Result<Self, OrderError> {
        Ok(Self {
            needs: order::needs(&services)?,
            services,
            board,
            fail_fast: false,
        })
    }

    /// For one-off commands: a service that fails before it was ever ready ends the run.
    pub fn fail_fast(self) -> Self {
        Self {
            fail_fast: true,
            ..self
        }
    }

    /// Ends when every service has stopped, after `stop` is cancelled or one has failed for good.
    pub async fn run(self, stop: CancellationToken) -> anyhow::Result<()> {
        let waiting = |service: &Service| ServiceStatus {
            name: service.name.into(),
            ..Default::default()
        };
        let table = Table {
            rows: watch::Sender::new(
                self.services
                    .iter()
                    .map(|s| Row {
                        status: waiting(s),
                        off: false,
                    })
                    .collect(),
            ),
            needs: self.needs,
            board: self.board,
        };
        let stop = stop.child_token();
        let supervisors = self
            .services
            .into_iter()
            .enumerate()
            .map(|(index, service)| {
                Supervisor {
                    service,
                    index,
                    table: &table,
                    stop: &stop,
                    fail_fast: self.fail_fast,
                }
                .run()
            });
        join_all(supervisors).await.into_iter().collect()
    }
}

struct Row {
    status: ServiceStatus,
    off: bool,
}

/// The state of every service, which their supervisors share.
struct Table {
    rows: watch::Sender<Vec<Row>>,
    needs: Vec<Vec<usize>>,
    board: Board,
}

impl Table {
    fn edit(&self, index: usize, edit: impl FnOnce(&mut Row)) {
        self.rows.send_modify(|rows| edit(&mut rows[index]));
        let shown = self
            .rows
            .borrow()
            .iter()
            .filter(|row| !row.off)
            .map(|row| row.status.clone())
            .collect();
        self.board.edit(|posted| posted.services = shown);
    }

    async fn needs_ready(&self, index: usize) {
        self.all_reach(ServiceState::Ready, &self.needs[index])
            .await;
    }

    async fn dependents_stopped(&self, index: usize) {
        let dependents: Vec<_> = (0..self.needs.len())
            .filter(|&at| self.needs[at].contains(&index))
            .collect();
        self.all_reach(ServiceState::Stopped, &dependents).await;
    }

    async fn all_reach(&self, state: ServiceState, which: &[usize]) {
        let mut rows = self.rows.subscribe();
        let _ = rows
            .wait_for(|rows| which.iter().all(|&at| rows[at].status.state == state))
            .await;
    }
}
