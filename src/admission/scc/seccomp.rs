//! Seccomp profiles, which an SCC names as the old annotations did: `runtime/default`, `unconfined`, `localhost/PATH`.

use serde::{Deserialize, Serialize};

pub const POD_ANNOTATION: &str = "seccomp.security.alpha.kubernetes.io/pod";
pub const CONTAINER_ANNOTATION: &str = "container.seccomp.security.alpha.kubernetes.io/";
const RUNTIME_DEFAULT: [&str; 2] = ["runtime/default", "docker/default"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SeccompProfile {
    r#type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    localhost_profile: Option<String>,
}

impl SeccompProfile {
    /// The profile of this name, or `None` for a name that means nothing.
    pub fn named(name: &str) -> Option<Self> {
        let path = name.strip_prefix("localhost/");
        let kind = match path {
            Some("") => return None,
            Some(_) => "Localhost",
            None if name == "unconfined" => "Unconfined",
            None if RUNTIME_DEFAULT.contains(&name) => "RuntimeDefault",
            None => return None,
        };
        Some(Self {
            r#type: kind.into(),
            localhost_profile: path.map(String::from),
        })
    }

    /// The profile's name, which is empty for one that the apiserver will refuse anyway.
    pub fn name(&self) -> String {
        match (self.r#type.as_str(), &self.localhost_profile) {
            ("Unconfined", _) => "unconfined".into(),
            ("RuntimeDefault", _) => RUNTIME_DEFAULT[0].into(),
            ("Localhost", Some(path)) => format!("localhost/{path}"),
            _ => String::new(),
        }
    }
}

/// An SCC's `seccompProfiles`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct AllowedProfiles(Vec<String>);

impl AllowedProfiles {
    pub fn default_name(&self) -> Option<&str> {
        self.0.iter().map(String::as_str).find(|name| *name != "*")
    }

    /// Whether the profile is allowed. `name` is empty for no profile, which is all that an SCC without a list allows.
    pub fn allow(&self, name: &str) -> bool {
        let is_runtime_default = |name: &str| RUNTIME_DEFAULT.contains(&name);
        let covers = |allowed: &String| {
            allowed == "*"
                || allowed == name
                || (is_runtime_default(allowed) && is_runtime_default(name))
        };
        self.0.iter().any(covers) || (self.0.is_empty() && name.is_empty())
    }

    pub fn limit(&self) -> String {
        match self.0.join(", ").as_str() {
            "" => "allows no seccomp profile to be set".into(),
            names => format!("allows only the seccomp profiles {names}"),
        }
    }
}
