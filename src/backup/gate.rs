//! Holds `restic backup` back until its files are ready, so that it can derive its key and take its lock meanwhile.
//!
//! restic reads its patterns of exclusion after those steps, and before it opens any file that it saves. It gets a single
//! pattern through a pipe, in two halves. The first alone is not valid, so restic saves nothing if this process dies.

use std::io::{self, PipeReader, PipeWriter, Write};

/// A snapshot has nothing at this path.
const PATTERN: [&str; 2] = ["/nothing[", "0]\n"];

pub struct Gate(PipeWriter);

impl Gate {
    pub const OPTION: &str = "--exclude-file=/dev/stdin";

    /// Also gives restic's standard input.
    pub fn new() -> io::Result<(Self, PipeReader)> {
        let (reader, mut writer) = io::pipe()?;
        writer.write_all(PATTERN[0].as_bytes())?;
        Ok((Self(writer), reader))
    }

    pub fn open(mut self) {
        // restic may have ended, and then says why.
        let _ = self.0.write_all(PATTERN[1].as_bytes());
    }
}
