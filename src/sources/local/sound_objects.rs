//! The sound objects of stacks that have an error elsewhere.

use std::sync::Arc;

use super::once::with_catalog;
use crate::config::Config;
use crate::object::Object;

/// Each with its stack's file or folder. Only plain manifests can be read in part. Blocks.
pub fn objects_beside_errors(config: &Config) -> Vec<(Arc<str>, Arc<Object>)> {
    with_catalog(config, |catalog| {
        let mut objects = Vec::new();
        for stack in catalog.stacks() {
            let Some(parsed) = stack.parsed().filter(|it| !it.errors.is_empty()) else {
                continue;
            };
            objects.extend(
                parsed
                    .objects
                    .into_iter()
                    .map(|it| (stack.path().clone(), it)),
            );
        }
        objects
    })
}
