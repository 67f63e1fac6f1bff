//! Runs a list of services.

use std::sync::Arc;

use futures::future::join_all;
use tokio_util::sync::CancellationToken;

use super::order::{OrderError, ServiceOrder};
use super::service::Service;
use super::supervisor::{OnFailure, Supervisor};
use super::table::ServiceTable;
use crate::status::Board;

pub struct Manager {
    services: Vec<Service>,
    table: Arc<ServiceTable>,
    on_failure: OnFailure,
}

impl Manager {
    /// The services' states are posted on `board`, in the order given here.
    pub fn new(services: Vec<Service>, board: Board) -> Result<Self, OrderError> {
        let order = ServiceOrder::of(&services)?;
        Ok(Self {
            table: Arc::new(ServiceTable::new(&services, order, board)),
            services,
            on_failure: OnFailure::Retry,
        })
    }

    /// Makes a service that fails before it was ever ready end the run, as one-off commands need.
    pub fn fail_fast(self) -> Self {
        Self {
            on_failure: OnFailure::GiveUp,
            ..self
        }
    }

    /// Resolves once all services that are [`Service::required_for_ready`] are ready at the same time.
    pub fn ready(&self) -> impl Future<Output = ()> + use<> {
        let table = self.table.clone();
        async move { table.required_are_ready().await }
    }

    /// Ends when every service has stopped. If one fails for good, this cancels `stop` itself and returns the error.
    pub async fn run(self, stop: CancellationToken) -> anyhow::Result<()> {
        let supervisors = self
            .services
            .into_iter()
            .enumerate()
            .map(|(index, service)| {
                Supervisor::new(service, index, &self.table, &stop, self.on_failure).run()
            });
        join_all(supervisors).await.into_iter().collect()
    }
}
