//! Whether the apiserver can be worked with.

use std::time::Duration;

use super::observed::Observed;
use super::owner::HOME;
use crate::client::{ApiError, Call, Connection};

const DEADLINE: Duration = Duration::from_secs(5);

/// Returns the uid of `kube-system`, which names the cluster; empty if we may not read it.
pub async fn probe(connection: &Connection) -> Result<String, ApiError> {
    check_ready(connection).await?;
    let call = Call::get(format!("/api/v1/namespaces/{HOME}"))
        .metadata_only()
        .within(DEADLINE);
    match connection.json::<Observed>(call).await {
        Ok(home) => Ok(home.metadata.uid),
        Err(error) => match error.code() {
            Some(403) => Ok(String::new()),
            Some(401) => Err(ApiError::Unreachable(
                "it does not accept the kubeconfig's credentials".into(),
            )),
            _ => Err(error),
        },
    }
}

/// Until it is ready, a server may answer as if CRDs and roles did not exist.
async fn check_ready(connection: &Connection) -> Result<(), ApiError> {
    let Err(error) = connection.send(Call::get("/readyz").within(DEADLINE)).await else {
        return Ok(());
    };
    match error.code() {
        // It answers, but will not tell us.
        Some(403 | 404 | 429) => Ok(()),
        Some(500) => Err(ApiError::Unreachable("it is not ready".into())),
        _ => Err(error),
    }
}
