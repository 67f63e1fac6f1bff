//! Stacks, as their sources hand them to the planner.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::inputs::Inputs;
use super::layer::Layers;
use super::name::StackName;
use super::release::{Release, Unrendered};
use super::window::Window;
use crate::diagnostic::Diagnostic;
use crate::object::Object;

/// What to do with fields that someone added with kubectl.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub enum HandEdits {
    #[default]
    Report,
    Revert,
}

/// Whether a class of removals is pruned after the delay, or waits for approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum PrunePolicy {
    Prune,
    Hold,
}

/// The part of `trueup.yaml` that outlasts rendering.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StackSettings {
    pub depends_on: Vec<StackName>,
    pub hand_edits: Option<HandEdits>,
    pub health_timeout: Duration,
    pub rollback: bool,
    /// The images to fetch ahead, besides those of the pods.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
    /// Whether a new revision waits for its images. Like the windows, it is no part of the revision.
    #[serde(skip)]
    pub awaits_images: bool,
    /// The windows that replace the config's. They say when a revision goes out, and are no part of it.
    #[serde(skip)]
    pub windows: Option<Box<[Window]>>,
}

impl Default for StackSettings {
    fn default() -> Self {
        let health_timeout = Duration::from_secs(300);
        Self {
            depends_on: Vec::new(),
            hand_edits: None,
            health_timeout,
            rollback: false,
            images: Vec::new(),
            awaits_images: true,
            windows: None,
        }
    }
}

/// What a stack declares.
#[derive(Clone, Debug, Default)]
pub struct Content {
    /// In a stable order. An object of an unchanged file is the same `Arc` as last time, which is how
    /// the planner's work follows the size of the change. Duplicates are the planner's to judge.
    pub objects: Vec<Arc<Object>>,
    pub settings: StackSettings,
    /// Files and folders with a `.skip`: live objects from there are neither written nor pruned.
    pub frozen: Vec<Arc<str>>,
    pub warnings: Vec<Diagnostic>,
    /// Set for a chart.
    pub release: Option<Arc<Release>>,
}

#[derive(Clone, Debug)]
pub enum Reading {
    Read(Content),
    /// Never empty.
    Failed(Vec<Diagnostic>),
    /// Being written or rendered, or its `SHA256SUMS` does not match yet. Holds all pruning.
    Pending {
        reason: String,
        /// A result follows with no one's help, so a pass waits for it.
        working: bool,
    },
    /// Holds all pruning too.
    Unrendered(Box<Unrendered>),
}

/// One change in the sources. The planner takes a batch of them whole, so a move is never seen half done.
#[derive(Debug)]
pub enum SourceUpdate {
    /// Sent first, and on every change.
    Layers(Layers),
    /// Sent on every change, before the stacks that it describes.
    Inputs(Arc<Inputs>),
    /// The stack that now goes by this name, after layering and masking.
    Stack {
        name: StackName,
        /// The absolute path of its file or folder with links unresolved, or its `builtin:` name.
        path: Arc<str>,
        reading: Reading,
        /// Whether it may take over objects that someone else made.
        may_adopt: bool,
    },
    Removed(StackName),
    /// The mask or replacement with which a directory now covers a stack of a lower one, or a built-in.
    Cover {
        name: StackName,
        path: Option<Arc<str>>,
    },
    /// Files are coming or going in this directory or stack, even if no reading shows it yet.
    Activity {
        path: Arc<str>,
        stack: Option<StackName>,
    },
}
