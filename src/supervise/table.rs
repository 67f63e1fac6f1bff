//! The state of every service. Supervisors write their own row, and wait on the others'.

use tokio::sync::watch;

use super::order::ServiceOrder;
use super::service::{Readiness, Service};
use crate::status::{Board, ServiceState, ServiceStatus};

pub struct ServiceTable {
    rows: watch::Sender<Vec<ServiceRow>>,
    order: ServiceOrder,
    required_for_ready: Vec<usize>,
    board: Board,
}

struct ServiceRow {
    status: ServiceStatus,
    listed: bool,
    turned_off: bool,
}

impl ServiceTable {
    pub fn new(services: &[Service], order: ServiceOrder, board: Board) -> Self {
        let waiting = |service: &Service| ServiceRow {
            status: ServiceStatus {
                name: service.name().into(),
                ..ServiceStatus::default()
            },
            listed: service.is_listed(),
            turned_off: false,
        };
        let required = (0..services.len()).filter(|&index| services[index].is_required_for_ready());
        let table = Self {
            rows: watch::Sender::new(services.iter().map(waiting).collect()),
            order,
            required_for_ready: required.collect(),
            board,
        };
        table.post();
        table
    }

    pub fn starting(&self, service: usize) {
        self.edit(service, |row| row.status.state = ServiceState::Starting);
    }

    pub fn reported(&self, service: usize, readiness: Readiness) {
        self.edit(service, |row| {
            row.status.state = match readiness {
                Readiness::Waiting => ServiceState::Waiting,
                Readiness::Ready | Readiness::Off => ServiceState::Ready,
            };
            row.status.message = None;
            row.turned_off = readiness == Readiness::Off;
        });
    }

    pub fn restarting(&self, service: usize, reason: String) {
        self.edit(service, |row| {
            // A service that the config turns on ends its idle attempt, which is not a restart to the user.
            if !row.turned_off {
                row.status.restarts += 1;
            }
            row.status.state = ServiceState::Restarting;
            row.status.message = Some(reason);
            row.turned_off = false;
        });
    }

    pub fn stopped(&self, service: usize) {
        self.edit(service, |row| row.status.state = ServiceState::Stopped);
    }

    pub async fn may_start(&self, service: usize) {
        self.all_reach(ServiceState::Ready, self.order.starts_after(service))
            .await;
    }

    pub async fn may_stop(&self, service: usize) {
        self.all_reach(ServiceState::Stopped, self.order.stops_after(service))
            .await;
    }

    pub async fn required_are_ready(&self) {
        self.all_reach(ServiceState::Ready, &self.required_for_ready)
            .await;
    }

    async fn all_reach(&self, state: ServiceState, services: &[usize]) {
        let reached =
            |rows: &Vec<ServiceRow>| services.iter().all(|&at| rows[at].status.state == state);
        // This cannot fail, since `self` holds the sender.
        let _ = self.rows.subscribe().wait_for(reached).await;
    }

    fn edit(&self, service: usize, edit: impl FnOnce(&mut ServiceRow)) {
        self.rows.send_modify(|rows| edit(&mut rows[service]));
        self.post();
    }

    fn post(&self) {
        let rows = self.rows.borrow();
        let shown = rows.iter().filter(|row| row.listed && !row.turned_off);
        let statuses = shown.map(|row| row.status.clone()).collect();
        self.board.edit(|posted| posted.services = statuses);
    }
}
