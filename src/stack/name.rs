//! The name of a stack: that of its file or folder, or `builtin:` and a component's.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::layer::BUILTIN_PREFIX;

/// A thin pointer, because the table holds four for each object.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StackName(Arc<String>);

impl StackName {
    /// Also true of a directory's stack that replaces a built-in one.
    pub fn is_builtin(&self) -> bool {
        self.0.starts_with(BUILTIN_PREFIX)
    }
}

impl Deref for StackName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for StackName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl From<&str> for StackName {
    fn from(name: &str) -> Self {
        name.to_owned().into()
    }
}

impl From<String> for StackName {
    fn from(name: String) -> Self {
        Self(name.into())
    }
}

impl fmt::Display for StackName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for StackName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}
