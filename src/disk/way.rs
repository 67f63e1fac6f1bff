//! The steps by which the kernel reaches a path.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The kernel's own limit, past which the path cannot be opened.
const MOST_LINKS: u8 = 40;

/// Gives each folder, link and file on the way, whether it exists or not. A link is read only after it was given, so
/// the caller can watch it first. Blocks.
pub struct Way {
    /// The last step that was given.
    reached: PathBuf,
    /// The names that are still to come, with the next one last.
    ahead: Vec<OsString>,
    /// `reached` is a step, and not the start, so it is followed if it is a link.
    has_begun: bool,
    links: u8,
}

pub struct Step {
    /// No part of it is a link, except the last one and those of the start.
    pub path: PathBuf,
    /// The way ends here, unless this is a link.
    pub is_last: bool,
}

impl Way {
    /// A relative `path` leads from the folder `start`.
    pub fn new(start: &Path, path: &Path) -> Self {
        let mut way = Self {
            reached: start.into(),
            ahead: Vec::new(),
            has_begun: false,
            links: 0,
        };
        way.go_by(path);
        way
    }

    fn go_by(&mut self, path: &Path) {
        let names = path.iter().filter(|name| *name != ".");
        self.ahead.extend(names.rev().map(Into::into));
    }
}

impl Iterator for Way {
    type Item = Step;

    fn next(&mut self) -> Option<Step> {
        if self.has_begun
            && self.links < MOST_LINKS
            && let Ok(target) = self.reached.read_link()
        {
            self.links += 1;
            self.reached.pop();
            self.go_by(&target);
        }
        self.has_begun = true;
        let name = self.ahead.pop()?;
        if name == ".." {
            self.reached = self.reached.canonicalize().unwrap_or(self.reached.clone());
            self.reached.pop();
        } else {
            self.reached.push(name);
        }
        Some(Step {
            path: self.reached.clone(),
            is_last: self.ahead.is_empty(),
        })
    }
}
