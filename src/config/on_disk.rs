//! A quick look at the config's files, for a reader of manifests that must not run ahead of a reload.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::files::{ConfigFiles, drop_in_folder, drop_ins};
use super::flags::ConfigFlags;
use super::load;
use super::locations::Environment;
use super::settings::Config;

/// A stamp that differs once a config file has been edited, replaced, added or removed.
#[derive(PartialEq)]
pub struct FilesStamp(Vec<FileStamp>);

#[derive(PartialEq)]
struct FileStamp {
    inode: u64,
    seconds: i64,
    nanoseconds: i64,
}

impl FilesStamp {
    pub fn of(config: &Config) -> Self {
        let stamp = |path: PathBuf| {
            let metadata = path.metadata().ok()?;
            Some(FileStamp {
                inode: metadata.ino(),
                seconds: metadata.ctime(),
                nanoseconds: metadata.ctime_nsec(),
            })
        };
        Self(files_of(config).filter_map(stamp).collect())
    }
}

/// The `vars` that a reload would bring. `None` if it would fail, or they are unknown.
pub fn vars_on_disk(config: &Config) -> Option<BTreeMap<String, String>> {
    // A pipe can be read only once, and may never end.
    if files_of(config).any(|path| path.exists() && !path.is_file()) {
        return None;
    }
    let flags = ConfigFlags {
        config: Some(config.file.clone()),
        ..ConfigFlags::default()
    };
    let environment = Environment::of_process();
    let (files, unreadable) = ConfigFiles::read(&flags, &environment).ok()?;
    let edited = load::config(&files, &flags, &environment).ok()?;
    // With a layer over them, the files do not tell.
    let stand_alone = config.shipped == edited.shipped;
    (unreadable.is_empty() && stand_alone).then_some(edited.vars)
}

fn files_of(config: &Config) -> impl Iterator<Item = PathBuf> {
    let drop_ins = drop_ins(&drop_in_folder(&config.file)).unwrap_or_default();
    std::iter::once(config.file.clone()).chain(drop_ins)
}
