//! The control socket and the metrics port as one service.

use std::sync::Arc;

use tokio::sync::watch;

use super::http;
use super::socket::{ControlSocket, Reload};
use crate::config::Config;
use crate::panics;
use crate::status::{Board, Handle};
use crate::supervise::Service;

/// The service, which is ready once the socket is open. The caller holds the state lock.
pub fn service(
    config: watch::Receiver<Arc<Config>>,
    board: Board,
    reconciler: Handle,
    reload: Reload,
) -> Service {
    Service::new("admin", move |ready, stop| {
        let config = config.clone();
        let board = board.clone();
        let reconciler = reconciler.clone();
        let reload = reload.clone();
        async move {
            let state_dir = config.borrow().state_dir.clone();
            let socket = panics::blocking(move || ControlSocket::bind(&state_dir)).await?;
            ready.signal();
            tokio::select! {
                () = stop.cancelled() => {}
                () = socket.serve(&reconciler, &reload) => {}
                () = http::serve(config, &reconciler, &board) => {}
            }
            Ok(())
        }
    })
}
