//! Killed between making its log and entering itself there as a member, etcd would wait for ever for a
//! leader. So a sentinel file stands until a first start has succeeded, and one that was cut short begins again.
//! Every function here blocks.

use std::fs;
use std::io;

use crate::disk::{Layout, create_private_dir, sync, write_atomic};

const SENTINEL: &str = "first-start";

/// Begins a first start. No apiserver runs before [`end`], so what an unfinished first start left holds nothing.
pub fn begin(layout: &Layout) -> io::Result<()> {
    let data = layout.etcd_data();
    let cut_short = data.join(SENTINEL).exists() && !data.join(Layout::VERSIONS).exists();
    if cut_short && data.join("member").exists() {
        fs::remove_dir_all(data.join("member"))?;
    }
    if !layout.has_etcd_data() {
        create_private_dir(&data)?;
        write_atomic(&data.join(SENTINEL), b"")?;
    }
    Ok(())
}

pub fn is_under_way(layout: &Layout) -> bool {
    layout.etcd_data().join(SENTINEL).exists() && !layout.snapshot().exists()
}

pub fn end(layout: &Layout) -> io::Result<()> {
    if !layout.etcd_data().join(SENTINEL).try_exists()? {
        return Ok(());
    }
    fs::remove_file(layout.etcd_data().join(SENTINEL))?;
    sync(&layout.etcd_data())
}
