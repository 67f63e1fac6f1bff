//! Identity: group, kind, namespace and name. The API version and the file are no part of it.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::interned::Interned;
use super::kind_names::is_name_of;

/// An API group and a kind. Interned, because thousands of objects share a few.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GroupKind(Arc<(Box<str>, Box<str>)>);

impl Ord for GroupKind {
    fn cmp(&self, other: &Self) -> Ordering {
        // Neighbours in a sorted set are nearly always of one kind.
        if Arc::ptr_eq(&self.0, &other.0) {
            return Ordering::Equal;
        }
        self.0.cmp(&other.0)
    }
}

impl PartialOrd for GroupKind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl GroupKind {
    pub fn new(group: &str, kind: &str) -> Self {
        static KNOWN: Interned<GroupKind> = Interned::new();
        KNOWN.share(Self(Arc::new((group.into(), kind.into()))))
    }

    pub fn group(&self) -> &str {
        &self.0.0
    }

    pub fn kind(&self) -> &str {
        &self.0.1
    }

    /// Group and kind, for matching.
    pub fn pair(&self) -> (&str, &str) {
        (self.group(), self.kind())
    }

    pub fn api_version(&self, version: &str) -> String {
        if self.group().is_empty() {
            version.to_owned()
        } else {
            format!("{}/{version}", self.group())
        }
    }

    pub fn is_secret(&self) -> bool {
        self.pair() == ("", "Secret")
    }

    pub fn is_namespace(&self) -> bool {
        self.pair() == ("", "Namespace")
    }

    pub fn is_crd(&self) -> bool {
        self.pair() == ("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    pub fn is_job(&self) -> bool {
        self.pair() == ("batch", "Job")
    }

    fn from_text(text: &str) -> Self {
        let (kind, group) = text.split_once('.').unwrap_or((text, ""));
        Self::new(group, kind)
    }
}

/// Displays as `Kind`, or `Kind.group`.
impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pair() {
            ("", kind) => f.write_str(kind),
            (group, kind) => write!(f, "{kind}.{group}"),
        }
    }
}

impl Serialize for GroupKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for GroupKind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::from_text(&String::deserialize(deserializer)?))
    }
}

/// An object's identity, which is cheap to clone. Displays as `Kind/name` or `Kind/namespace/name`; `{:#}` adds the
/// group.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectId(Arc<Identity>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    kind: GroupKind,
    /// The namespace or nothing, a NUL and the name: one allocation, which sorts as the two would.
    path: Box<str>,
    name_at: u32,
    /// The hash, computed once. Identities are looked up far more often than they are made.
    hash: u32,
}

impl Hash for Identity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(self.hash);
    }
}

impl ObjectId {
    pub fn new(kind: GroupKind, namespace: Option<&str>, name: &str) -> Self {
        let path: Box<str> = [namespace.unwrap_or_default(), name].join("\0").into();
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((&kind, &path)) as u32;
        Self(Arc::new(Identity {
            kind,
            name_at: (path.len() - name.len()) as u32,
            path,
            hash,
        }))
    }

    pub fn of_namespace(name: &str) -> Self {
        Self::new(GroupKind::new("", "Namespace"), None, name)
    }

    pub fn kind(&self) -> &GroupKind {
        &self.0.kind
    }

    pub fn namespace(&self) -> Option<&str> {
        Some(&self.0.path[..self.0.name_at as usize - 1]).filter(|namespace| !namespace.is_empty())
    }

    pub fn name(&self) -> &str {
        &self.0.path[self.0.name_at as usize..]
    }

    /// An object of the core group in the same namespace.
    pub fn neighbour(&self, kind: &str, name: &str) -> Self {
        Self::new(GroupKind::new("", kind), self.namespace(), name)
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() {
            write!(f, "{}", self.kind())
        } else {
            f.write_str(self.kind().kind())
        }?;
        if let Some(namespace) = self.namespace() {
            write!(f, "/{namespace}")?;
        }
        write!(f, "/{}", self.name())
    }
}

impl fmt::Debug for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:#}")
    }
}

impl Serialize for ObjectId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{self:#}"))
    }
}

impl<'de> Deserialize<'de> for ObjectId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let named: ObjectRef = String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)?;
        Ok(Self::new(
            GroupKind::from_text(&named.kind),
            named.namespace.as_deref(),
            &named.name,
        ))
    }
}

/// An object as a person names it: `Kind[.group]/[namespace/]name`. What is left out matches anything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ObjectRef {
    kind: String,
    namespace: Option<String>,
    name: String,
}

impl ObjectRef {
    pub fn matches(&self, id: &ObjectId) -> bool {
        let (kind, group) = self
            .kind
            .split_once('.')
            .map_or((&*self.kind, None), |(k, g)| (k, Some(g)));
        self.name == id.name()
            && is_name_of(kind, id.kind().kind())
            && group.is_none_or(|group| group == id.kind().group())
            && self
                .namespace
                .as_deref()
                .is_none_or(|namespace| id.namespace() == Some(namespace))
    }
}

impl FromStr for ObjectRef {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts: Vec<_> = text.split('/').collect();
        let (kind, namespace, name) = match parts[..] {
            [kind, name] => (kind, None, name),
            [kind, namespace, name] => (kind, Some(namespace), name),
            _ => ("", None, ""),
        };
        if kind.is_empty() || name.is_empty() || namespace == Some("") {
            return Err(format!(
                "`{text}` names no object; write Kind/name or Kind/namespace/name"
            ));
        }
        Ok(Self {
            kind: kind.into(),
            namespace: namespace.map(Into::into),
            name: name.into(),
        })
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{}/{namespace}/{}", self.kind, self.name),
            None => write!(f, "{}/{}", self.kind, self.name),
        }
    }
}

impl TryFrom<String> for ObjectRef {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<ObjectRef> for String {
    fn from(named: ObjectRef) -> Self {
        named.to_string()
    }
}
