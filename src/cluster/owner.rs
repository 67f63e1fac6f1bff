//! The names under which one daemon appears in the cluster.

/// Starts the field manager name of every trueup.
pub const MANAGER_PREFIX: &str = "trueup:";
/// Holds the record and the lease.
pub const HOME: &str = "kube-system";

#[derive(Clone, Debug)]
pub struct Owner {
    pub name: String,
    pub manager: String,
}

impl Owner {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            manager: format!("{MANAGER_PREFIX}{name}"),
        }
    }

    /// The name of its record and of its lease.
    pub fn object_name(&self) -> String {
        format!("trueup-{}", self.name)
    }
}
