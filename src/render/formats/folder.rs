//! What a format is given, and what it makes of it.

use std::sync::Arc;

use crate::render::files::Listing;
use crate::render::job::RenderJob;
use crate::render::options::StackOptions;

/// A stack that is a folder.
pub struct StackFolder<'a> {
    pub name: &'a str,
    pub path: &'a str,
    pub listing: &'a Listing,
    pub options: &'a Arc<StackOptions>,
}

pub enum FolderRender {
    Job(Arc<RenderJob>),
    /// One of the inputs has this `.skip`. Any object may depend on that input, so none is written or pruned.
    Frozen {
        skip: String,
    },
}
