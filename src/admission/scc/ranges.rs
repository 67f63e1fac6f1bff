//! What a namespace's annotations give to the SCCs.

use serde::Deserialize;

use super::ids::IdRange;
use crate::diagnostic::Refusal;

pub const UID_RANGE: &str = "openshift.io/sa.scc.uid-range";
pub const SUPPLEMENTAL_GROUPS: &str = "openshift.io/sa.scc.supplemental-groups";
pub const MCS: &str = "openshift.io/sa.scc.mcs";

/// The three annotations, unchecked.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct RangeAnnotations {
    #[serde(rename = "openshift.io/sa.scc.uid-range")]
    pub uid_range: Option<String>,
    #[serde(rename = "openshift.io/sa.scc.supplemental-groups")]
    pub supplemental_groups: Option<String>,
    #[serde(rename = "openshift.io/sa.scc.mcs")]
    pub mcs: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ranges {
    pub(super) users: IdRange,
    /// The ranges of group ids, of which there is at least one.
    pub(super) groups: Vec<IdRange>,
    pub(super) level: String,
}

impl Ranges {
    pub fn of(namespace: &str, annotations: &RangeAnnotations) -> Result<Self, Refusal> {
        let unusable = |key: &str, example: &str| Refusal {
            cause: format!("the namespace {namespace} has no valid annotation {key}"),
            remedy: Some(format!(
                "set it to a value such as {example}, or remove all openshift.io/sa.scc annotations to get new ones"
            )),
        };
        let users = annotations.uid_range.as_deref().and_then(IdRange::parse);
        let users = users.ok_or_else(|| unusable(UID_RANGE, "2000/1000"))?;
        let groups = match &annotations.supplemental_groups {
            Some(blocks) => blocks.split(',').map(IdRange::parse).collect(),
            None => Some(vec![users]),
        };
        let groups = groups.ok_or_else(|| unusable(SUPPLEMENTAL_GROUPS, "2000/1000,5000-5009"))?;
        let level = annotations.mcs.clone().filter(|level| !level.is_empty());
        let level = level.ok_or_else(|| unusable(MCS, "s0:c900,c1"))?;
        Ok(Self {
            users,
            groups,
            level,
        })
    }
}
