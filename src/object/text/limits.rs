//! The stated limits, which bound the time and memory that any text can cost.

use serde_json::Value;

use super::document::{Position, TextError};

pub const MAX_FILE_BYTES: u64 = 64 << 20;
/// The most objects in one stack.
pub const MAX_OBJECTS: usize = 100_000;
pub const MAX_DEPTH: usize = 200;
const MAX_ALIAS_BYTES: usize = 16 << 20;
/// The most memory for one object, which is far above any object that an apiserver stores.
const MAX_OBJECT_MEMORY: usize = 96 << 20;

/// Roughly what a parsed node and a parsed map take in memory.
pub const NODE: usize = 64;
pub const MAP: usize = 640;

/// What one file has used up.
#[derive(Default)]
pub struct Budget {
    aliased: usize,
    memory: usize,
    anchored: usize,
}

impl Budget {
    pub fn next_object(&mut self) {
        self.memory = 0;
    }

    pub fn next_document(&mut self) {
        self.memory = 0;
        self.anchored = 0;
    }

    /// Counts the memory of an anchor's copy, which lasts as long as its document.
    pub fn retain(&mut self, memory: usize, at: Position) -> Result<(), TextError> {
        self.anchored += memory;
        self.allocate(0, at)
    }

    pub fn is_spent(&self) -> bool {
        self.aliased > MAX_ALIAS_BYTES
    }

    pub fn alias(&mut self, bytes: usize, at: Position) -> Result<(), TextError> {
        self.aliased += bytes;
        if self.is_spent() {
            let message = "aliases expand to more than the limit of 16 MiB";
            return Err(TextError::new(
                at,
                message,
                "use fewer aliases, or split the file",
            ));
        }
        Ok(())
    }

    pub fn allocate(&mut self, memory: usize, at: Position) -> Result<(), TextError> {
        self.memory += memory;
        if self.memory + self.anchored > MAX_OBJECT_MEMORY {
            let message =
                "this object, with any aliases expanded, is over the limit of 96 MiB in memory";
            return Err(TextError::new(
                at,
                message,
                "make it smaller; an apiserver takes 3 MiB of text",
            ));
        }
        Ok(())
    }
}

pub fn check_depth(depth: usize, at: Position) -> Result<(), TextError> {
    if depth > MAX_DEPTH {
        Err(too_deep(at))
    } else {
        Ok(())
    }
}

pub fn too_deep(at: Position) -> TextError {
    TextError::new(
        at,
        format!("nesting is deeper than the limit of {MAX_DEPTH} levels"),
        "flatten it",
    )
}

/// What a copy of a value costs.
pub struct Weight {
    pub bytes: usize,
    pub memory: usize,
    pub depth: usize,
}

impl Weight {
    pub fn of(value: &Value) -> Self {
        let add = |sum: Self, (key, child): (usize, &Value)| {
            let child = Self::of(child);
            Self {
                bytes: sum.bytes + key + child.bytes,
                memory: sum.memory + key + child.memory,
                depth: sum.depth.max(child.depth + 1),
            }
        };
        let empty = |memory| Self {
            bytes: 4,
            memory,
            depth: 1,
        };
        match value {
            Value::Array(items) => items
                .iter()
                .map(|item| (0, item))
                .fold(empty(2 * NODE), add),
            Value::Object(entries) => entries
                .iter()
                .map(|(key, value)| (key.len(), value))
                .fold(empty(MAP), add),
            _ => {
                let length = value.as_str().map_or(0, str::len);
                Self {
                    bytes: 16 + length,
                    memory: NODE + length,
                    depth: 0,
                }
            }
        }
    }
}
