//! Why enforcement stays off although the config asks for it.

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::admission::view::SCCS;
use crate::client::{ApiError, Call, Connection};
use crate::config::{Config, DefaultSccs};
use crate::diagnostic::Diagnostic;
use crate::object::keys;

const CRD: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/securitycontextconstraints.security.openshift.io";
const APISERVERS: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";

#[derive(Clone)]
pub enum Hindrance {
    Native,
    Disabled,
    SeveralApiservers(usize),
    /// The apiserver could not be asked, with what the apiserver said.
    Unreachable(String),
}

impl Hindrance {
    /// Looks for a hindrance: all but [`Self::Unreachable`], which takes a probe.
    pub async fn find(
        connection: &Connection,
        config: &Config,
        settings: &DefaultSccs,
    ) -> Result<Option<Self>, ApiError> {
        if !config.embedded() && are_native(connection).await? {
            return Ok(Some(Self::Native));
        }
        if !settings.enabled {
            return Ok(Some(Self::Disabled));
        }
        if config.embedded() || config.leader_election.enabled {
            return Ok(None);
        }
        let slice: Option<Value> = connection.find(Call::get(APISERVERS)).await?;
        let count = slice.and_then(|slice| Some(slice["endpoints"].as_array()?.len()));
        Ok(count
            .filter(|count| *count > 1)
            .map(Self::SeveralApiservers))
    }

    pub fn diagnostic(&self) -> Diagnostic {
        let (why, remedy) = match self {
            Self::Native => (
                "SCCs are native to this cluster, as on OpenShift and MicroShift, since their API is not trueup's".into(),
                "set `enforcement: none`; if the cluster does not enforce them, delete its CRD, and trueup installs one",
            ),
            Self::Disabled => (
                "`components.defaultSccs.enabled` is false".into(),
                "set it to true, or set `enforcement: none`",
            ),
            Self::SeveralApiservers(count) => (
                format!("the cluster has {count} apiservers, and only one on this machine can reach its loopback"),
                "run trueup beside each of them, with `leaderElection`",
            ),
            Self::Unreachable(said) => (
                format!("the apiserver cannot reach this machine's loopback: {said}"),
                "run trueup on the apiserver's machine and in its network namespace",
            ),
        };
        Diagnostic::new(format!("SCC enforcement stays off: {why}")).with_remedy(remedy)
    }
}

/// The API is there, and no trueup installed it.
async fn are_native(connection: &Connection) -> Result<bool, ApiError> {
    // Asked first: our own CRD may be installed between the two requests.
    let listed = connection.json::<IgnoredAny>(Call::get(format!("{SCCS}?limit=1")));
    let is_served = match listed.await {
        Err(error) if error.code() == Some(404) => false,
        listed => listed.map(|_| true)?,
    };
    let crd: Option<Value> = connection.find(Call::get(CRD).metadata_only()).await?;
    Ok(match crd {
        Some(crd) => {
            let metadata = &crd["metadata"];
            metadata["labels"][keys::OWNER_LABEL].is_null()
                && metadata["annotations"][keys::STACK].is_null()
        }
        None => is_served,
    })
}
