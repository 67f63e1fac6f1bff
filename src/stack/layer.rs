//! The ordered layers from which stacks come. A later layer outranks an earlier one.

use std::path::Path;
use std::sync::Arc;

use crate::diagnostic::Diagnostic;

/// Starts the name of a built-in stack, and the `trueup/source` annotation of its objects.
pub(super) const BUILTIN_PREFIX: &str = "builtin:";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layer {
    pub kind: LayerKind,
    /// How every source in it starts. For a directory, its absolute path with links unresolved.
    pub root: Arc<str>,
    pub state: LayerState,
    /// For a directory of a source, the link to the snapshot that it lies in.
    pub snapshot: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LayerKind {
    Builtin,
    Directory,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LayerState {
    Present,
    /// It holds no stack at all, as an absent mount would look.
    Empty,
    Absent,
    /// A folder that its source's revision lacks, or one that a missing directory has replaced in the config. The
    /// text says which. Unlike an absent mount, it hides no files, so nothing can have moved there.
    Withdrawn(Arc<str>),
    Unreadable(Diagnostic),
}

/// A layer's place in the order. The default is that of the built-ins, which are lowest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LayerRank(u32);

/// The built-ins, then each directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layers(Vec<Layer>);

impl Layer {
    pub fn directory(root: Arc<str>, state: LayerState) -> Self {
        Self {
            kind: LayerKind::Directory,
            root,
            state,
            snapshot: None,
        }
    }

    fn contains(&self, source: &str) -> bool {
        match self.kind {
            LayerKind::Builtin => source.starts_with(&*self.root),
            LayerKind::Directory => Path::new(source).starts_with(&*self.root),
        }
    }
}

impl Layers {
    /// These layers, lowest first, above the built-ins.
    pub fn above_builtins(layers: impl IntoIterator<Item = Layer>) -> Self {
        let builtins = Layer {
            kind: LayerKind::Builtin,
            root: BUILTIN_PREFIX.into(),
            state: LayerState::Present,
            snapshot: None,
        };
        Self(std::iter::once(builtins).chain(layers).collect())
    }

    pub fn directories(&self) -> impl DoubleEndedIterator<Item = &Layer> {
        self.0
            .iter()
            .filter(|layer| layer.kind == LayerKind::Directory)
    }

    /// The layer of a source, which is a path or a `trueup/source` annotation. Of nested directories it is
    /// the innermost. `None` if no configured layer has it.
    pub fn locate(&self, source: &str) -> Option<(LayerRank, &Layer)> {
        let ranked = (0..).map(LayerRank).zip(&self.0);
        ranked
            .filter(|(_, layer)| layer.contains(source))
            .max_by_key(|(_, layer)| layer.root.len())
    }

    /// As [`Self::locate`], but `None` for a built-in too.
    pub fn directory_of(&self, source: &str) -> Option<(LayerRank, &Layer)> {
        self.locate(source)
            .filter(|(_, layer)| layer.kind == LayerKind::Directory)
    }

    pub fn ranks_in_snapshot(&self, link: &str) -> impl Iterator<Item = LayerRank> {
        let ranked = (0..).map(LayerRank).zip(&self.0);
        ranked
            .filter(move |(_, layer)| layer.snapshot.as_deref() == Some(link))
            .map(|(rank, _)| rank)
    }

    /// A source outside every layer ranks lowest.
    pub fn rank_of(&self, source: &str) -> LayerRank {
        self.locate(source)
            .map(|(rank, _)| rank)
            .unwrap_or_default()
    }
}

impl Default for Layers {
    fn default() -> Self {
        Self::above_builtins([])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_belongs_to_the_innermost_layer_that_contains_it() {
        let roots = ["/m/site", "/m", "/etc"];
        let layers = Layers::above_builtins(
            roots.map(|root| Layer::directory(root.into(), LayerState::Present)),
        );
        let table = [
            ("builtin:scc-crd/crd.yaml", Some((0, "builtin:"))),
            ("/m/site/a.yaml", Some((1, "/m/site"))),
            ("/m/sites/a.yaml", Some((2, "/m"))),
            ("/etc/builtin:scc-crd.yaml", Some((3, "/etc"))),
            ("/elsewhere/a.yaml", None),
        ];
        for (source, expected) in table {
            let found = layers
                .locate(source)
                .map(|(rank, layer)| (rank.0, &*layer.root));
            assert_eq!(found, expected, "{source}");
        }
    }
}
