//! Spares a resync the reading of files whose inodes show no change.

use std::fs::Metadata;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroU32;
use std::os::unix::fs::MetadataExt;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::render::FileContent;

/// Every file is read once in this many resyncs whatever its stamp, since some file systems keep no true times.
const TURNS: u32 = 12;
/// FAT's times, the coarsest, move every two seconds. Within such a step a second write leaves no trace.
const STEP_SECONDS: u64 = 2;

/// A hash of what the kernel changes with a file's content. No program can set `ctime` back, as it can `mtime`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileStamp(NonZeroU32);

impl FileStamp {
    /// `None` if a write after `now` could leave it as it is. A clock that is far off, either way, does no harm.
    pub fn of(file: &Metadata, now: SystemTime) -> Option<Self> {
        let now = now.duration_since(UNIX_EPOCH).ok()?.as_secs();
        if file.ctime().abs_diff(now.cast_signed()) <= STEP_SECONDS {
            return None;
        }
        let times = (
            file.ctime(),
            file.ctime_nsec(),
            file.mtime(),
            file.mtime_nsec(),
        );
        let facts = (file.dev(), file.ino(), file.len(), times);
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(facts);
        NonZeroU32::new(hash as u32).map(Self)
    }
}

pub struct StampedFile {
    pub content: FileContent,
    /// Taken before the content.
    pub stamp: Option<FileStamp>,
}

/// Which share of the unchanged files a resync reads.
#[derive(Clone, Copy, Default)]
pub struct Turn(u32);

impl Turn {
    pub fn next(self) -> Self {
        Self((self.0 + 1) % TURNS)
    }

    pub fn includes(self, stamp: FileStamp) -> bool {
        stamp.0.get() % TURNS == self.0
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::Duration;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_file_has_no_stamp_while_the_clock_is_near_its_last_change() {
        let file = tempfile::tempfile().unwrap().metadata().unwrap();
        let changed = file.modified().unwrap();
        for apart in [0, 1, 2].map(Duration::from_secs) {
            assert_eq!(FileStamp::of(&file, changed + apart), None);
            assert_eq!(FileStamp::of(&file, changed - apart), None);
        }
        assert!(FileStamp::of(&file, changed + HOUR).is_some());
        assert!(FileStamp::of(&file, changed - HOUR).is_some());
    }

    #[test]
    fn an_edit_that_keeps_the_inode_the_size_and_the_mtime_changes_the_stamp() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let save = |text: &str| {
            fs::write(&file, text).unwrap();
            file.as_file().set_modified(UNIX_EPOCH).unwrap();
            fs::metadata(&file).unwrap()
        };
        let first = save("a");
        let ctime = |file: &Metadata| (file.ctime(), file.ctime_nsec());
        let mut saves = std::iter::repeat_with(|| save("b"));
        let second = saves.find(|it| ctime(it) != ctime(&first)).unwrap();
        let later = SystemTime::now() + HOUR;
        assert_ne!(FileStamp::of(&first, later), FileStamp::of(&second, later));
    }

    #[test]
    fn any_twelve_resyncs_in_a_row_read_a_file_once() {
        let turns = std::iter::successors(Some(Turn::default()), |turn| Some(turn.next()));
        let turns: Vec<_> = turns.take(40).collect();
        for hash in [1, 11, 12, 500, u32::MAX] {
            let stamp = FileStamp(NonZeroU32::new(hash).unwrap());
            for twelve in turns.windows(12) {
                assert_eq!(twelve.iter().filter(|it| it.includes(stamp)).count(), 1);
            }
        }
    }
}
