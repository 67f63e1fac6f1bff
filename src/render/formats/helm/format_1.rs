//! Charts' cached outputs in **format 1**, which name no release, have another key, and run their hooks as waves.
//!
//! Such an output must give the very same objects for as long as its inputs stay. Any other would be a new revision,
//! which runs the hooks again and ends a rollback.

use serde_json::Value;

use crate::object::{Checksum, keys};
use crate::render::cache::ProgramOutput;
use crate::render::files::FileContent;
use crate::stack::{Hook, HookEvent};

/// The wave of post hooks, and negated that of pre hooks.
const OFFSET: i64 = 100_000;

/// The parts of a [`Key`]. Unlike a job's own key, it counts what `.helmignore` covers, and no hidden file.
pub struct KeyParts(pub Vec<Vec<u8>>);

impl KeyParts {
    pub fn add_file(&mut self, staged: &str, file: &FileContent) {
        self.0.extend([staged.into(), file.digest.0.into()]);
    }

    pub fn add_variables(&mut self, used: Checksum) {
        self.0.push(used.0.into());
    }

    pub fn key(&self) -> Key {
        Key(Checksum::of_parts(&self.0))
    }
}

/// The key under which format 1 keeps a chart's output. Its hooks are stamped with it.
#[derive(Clone, Copy)]
pub struct Key(Checksum);

impl Key {
    /// Whether an output that was cached under `key` is in format 1, and has these inputs.
    pub fn fits(self, key: Checksum, output: &ProgramOutput) -> bool {
        output.release.is_none() && key == self.0
    }

    /// The stamp and the waves of the output's hooks, if it is in format 1.
    pub fn hooks_of(self, output: &ProgramOutput) -> Option<(Checksum, Waves)> {
        if output.release.is_some() {
            return None;
        }
        let text = &output.text;
        let has_pre_event = text.contains("pre-install") || text.contains("pre-upgrade");
        let has_pre_hook = has_pre_event && text.contains(keys::HELM_HOOK);
        Some((self.0, Waves { has_pre_hook }))
    }
}

/// The waves that put the objects of one output in Helm's order.
#[derive(Clone, Copy)]
pub struct Waves {
    has_pre_hook: bool,
}

impl Waves {
    pub fn of_crds(self) -> Option<i64> {
        self.has_pre_hook.then_some(-2 * OFFSET)
    }

    pub fn of_hook(self, hook: &Value, events: &[HookEvent]) -> i64 {
        let is_pre = events.iter().any(|event| event.is_pre());
        let base = if is_pre { -OFFSET } else { OFFSET };
        base + Hook::weight_of(hook).clamp(-OFFSET / 2, OFFSET / 2)
    }
}
