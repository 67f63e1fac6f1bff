//! Whether the apiserver can be worked with.

use std::time::Duration;

use super::observed::Observed;
use super::owner::HOME;
use super::{ApiError, Call, Connection};

const DEADLINE: Duration = Duration::from_secs(5);

/// Returns the uid of `kube-system`, which names the cluster; empty if we may not read it.
pub async fn probe(connection: &Connection) -> Result<String, ApiError> {
    // Until it is ready, a server may answer as if CRDs and roles did not exist.
    match connection.send(Call::get("/readyz").within(DEADLINE)).await {
        Err(error) if matches!(error.code(), Some(403 | 404 | 429)) => {}
        Err(ApiError::Refused(refusal)) if refusal.code == 500 => {
            return Err(ApiError::Unreachable("it is not ready".into()));
        }
        answer => drop(answer?),
    }
    match connection
        .json::<Observed>(
            Call::get(format!("/api/v1/namespaces/{HOME}"))
                .metadata_only()
                .within(DEADLINE),
        )
        .await
    {
        Err(error) if error.code() == Some(403) => Ok(String::new()),
        Err(error) if error.code() == Some(401) => Err(ApiError::Unreachable(
            "it does not accept the kubeconfig's credentials".into(),
        )),
        home => Ok(home?.metadata.uid),
    }
}
