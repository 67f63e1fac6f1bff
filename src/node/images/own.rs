//! The images that trueup makes from the machine's own programs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::json;
use tar::{Builder, EntryType, Header};

use crate::disk::{create_private_dir, write_atomic};
use crate::host;
use crate::node::programs::Programs;
use crate::node::runtime::PAUSE;
use crate::object::Checksum;

/// A shell and a web server, for the example and for looking into a node that has no registry.
const BUSYBOX: &str = "localhost/trueup/busybox:1";

enum Entry {
    File(Vec<u8>),
    Link(&'static str),
    Folder { mode: u32 },
}

type Tree = BTreeMap<PathBuf, Entry>;

/// Equal programs give equal archives, which are left alone. Blocks.
pub fn write_archives(programs: &Programs, folder: &Path) -> anyhow::Result<()> {
    let pause = tree_of(programs, "catatonit", "pause")?;
    let start = json!({"Entrypoint": ["/pause", "-P"], "User": "65535:65535"});
    write(&folder.join("pause.tar"), &archive(PAUSE, pause, start)?)?;
    if programs.find("busybox").is_some() {
        let start = json!({"Cmd": ["/bin/sh"], "Env": ["PATH=/bin"]});
        write(
            &folder.join("busybox.tar"),
            &archive(BUSYBOX, busybox_tree(programs)?, start)?,
        )?;
    }
    Ok(())
}

fn write(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    if fs::read(path).is_ok_and(|found| found == bytes) {
        return Ok(());
    }
    create_private_dir(path.parent().unwrap_or(path))
        .and_then(|()| write_atomic(path, bytes))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn busybox_tree(programs: &Programs) -> anyhow::Result<Tree> {
    let mut tree = tree_of(programs, "busybox", "bin/busybox")?;
    for applet in programs.output("busybox", &["--list"])?.lines() {
        tree.entry(Path::new("bin").join(applet))
            .or_insert(Entry::Link("busybox"));
    }
    let users = "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n";
    tree.insert("etc/passwd".into(), Entry::File(users.into()));
    tree.insert("tmp".into(), Entry::Folder { mode: 0o1777 });
    Ok(tree)
}

/// One program at `place`, and the shared libraries that it needs at theirs.
fn tree_of(programs: &Programs, name: &str, place: &str) -> anyhow::Result<Tree> {
    let program = programs.require(name)?;
    let read = |path: &Path| {
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        bytes.map(Entry::File)
    };
    let mut tree = Tree::from([(place.into(), read(&program)?)]);
    // It fails on a static program.
    let libraries = programs
        .output("ldd", &[&program.to_string_lossy()])
        .unwrap_or_default();
    for library in libraries.split_whitespace() {
        if let Some(place) = library.strip_prefix('/') {
            tree.insert(place.into(), read(Path::new(library))?);
        }
    }
    Ok(tree)
}

/// An image of one layer, as `docker save` writes it.
fn archive(name: &str, tree: Tree, start: serde_json::Value) -> anyhow::Result<Vec<u8>> {
    let layer = tar(tree)?;
    let config = json!({
        "architecture": host::go_arch(),
        "os": "linux",
        "config": start,
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", Checksum::of(&layer).hex())]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
    tar(Tree::from([
        ("config.json".into(), Entry::File(config.to_string().into())),
        (
            "manifest.json".into(),
            Entry::File(manifest.to_string().into()),
        ),
        ("layer.tar".into(), Entry::File(layer)),
    ]))
}

fn tar(mut tree: Tree) -> anyhow::Result<Vec<u8>> {
    let parents = tree.keys().flat_map(|path| path.ancestors().skip(1));
    let parents: BTreeSet<PathBuf> = parents
        .filter(|path| *path != Path::new(""))
        .map(Into::into)
        .collect();
    for parent in parents {
        tree.entry(parent).or_insert(Entry::Folder { mode: 0o755 });
    }
    let mut builder = Builder::new(Vec::new());
    for (path, entry) in tree {
        let mut header = roots_header(0);
        match entry {
            Entry::File(bytes) => append_file(&mut builder, path, &bytes)?,
            Entry::Link(target) => {
                header.set_entry_type(EntryType::Symlink);
                builder.append_link(&mut header, path, target)?;
            }
            Entry::Folder { mode } => {
                header.set_entry_type(EntryType::Directory);
                header.set_mode(mode);
                builder.append_data(&mut header, path, io::empty())?;
            }
        }
    }
    Ok(builder.into_inner()?)
}

pub fn append_file(
    archive: &mut Builder<impl Write>,
    path: impl AsRef<Path>,
    bytes: &[u8],
) -> io::Result<()> {
    archive.append_data(&mut roots_header(bytes.len()), path, bytes)
}

fn roots_header(size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_uid(0);
    header.set_gid(0);
    header.set_mode(0o755);
    header.set_size(size as u64);
    header
}
