//! Single objects of the repository that is kept, for a proof.

use std::fs::File;

use super::program::Git;
use crate::config::GitSource;
use crate::sources::remote::fetch::Fetch;
use crate::transfer::{Failure, OrFail};

pub struct Objects<'a>(Git<'a>);

impl<'a> Objects<'a> {
    pub fn of(fetch: &'a Fetch, source: &'a GitSource) -> Result<Self, Failure> {
        Git::prepare(fetch, source).map(Self)
    }

    /// The bytes whose hash is the id: `KIND SIZE`, a NUL and the content.
    pub fn read(&self, id: &str) -> Result<Vec<u8>, Failure> {
        let git = &self.0;
        git.write("wanted", format!("{id}\n").as_bytes())?;
        let wanted = git.scratch("wanted");
        let mut command = git.command("git");
        command.args(["cat-file", "--batch=%(objecttype) %(objectsize)"]);
        let ended = git.run_command(command.stdin(File::open(&wanted).at(&wanted)?))?;
        let mut bytes = ended.stdout;
        // A line break ends both the header and the content.
        bytes.pop();
        let end = bytes.iter().position(|byte| *byte == b'\n');
        let missing = || Failure::transient(format!("the box's repository lacks the object {id}"));
        bytes[end.filter(|_| ended.status.success()).ok_or_else(missing)?] = 0;
        Ok(bytes)
    }
}
