//! The ways in which files really change.

use std::io::Write;
use std::process::Command;
use std::time::SystemTime;

use super::*;
use crate::sources::local::guard::had_content::HadContent;
use crate::sources::local::read::observer::FileAccess;
use crate::sources::local::watch::file_stamp::{FileStamp, Turn};
use crate::sources::local::watch::interests::WatchOwner;

fn shell(node: &Node, script: &str) {
    assert!(
        Command::new("sh")
            .args(["-ec", script])
            .current_dir(node.root.path())
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn one_saved_file_leaves_every_other_object_as_it_was() {
    let node = Node::new();
    node.write("m/a/1.yaml", manifest("x", "1"));
    node.write(
        "m/a/2.yaml",
        [manifest("u", "1"), manifest("v", "1")].join("---\n"),
    );
    node.write("m/b.yaml", manifest("z", "1"));
    let mut follower = node.follow();
    follower.reaches("a[x=1 u=1 v=1] b[z=1]");
    let before = follower.view.objects("a");
    assert_eq!(follower.rescan(), 0);
    node.write(
        "m/a/.new",
        [manifest("u", "1"), manifest("v", "2")].join("---\n"),
    );
    node.rename("m/a/.new", "m/a/2.yaml");
    assert_eq!(follower.next("the edit").1, 1);
    let kept = before
        .iter()
        .zip(follower.view.objects("a"))
        .map(|(old, new)| Arc::ptr_eq(old, &new));
    assert_eq!(kept.collect::<Vec<_>>(), [true, true, false]);
}

#[test]
fn saves_that_remove_the_file_first_do_not_flap() {
    let node = Node::new();
    node.write("m/a.yaml", manifest("x", "0"));
    let mut follower = node.follow();
    follower.reaches("a[x=0]");
    let start = follower.history.len();
    node.write("m/.a.yaml.swp", "swap");
    node.write("m/4913", "");
    fs::remove_file(node.path("m/4913")).unwrap();
    node.rename("m/a.yaml", "m/a.yaml~");
    node.write("m/a.yaml", manifest("x", "vim"));
    follower.reaches("a[x=vim]");
    fs::remove_file(node.path("m/a.yaml")).unwrap();
    node.write("m/a.yaml", manifest("x", "git"));
    follower.reaches("a[x=git]");
    shell(&node, "sed -i s/git/sed/ m/a.yaml");
    follower.reaches("a[x=sed]");
    assert_eq!(
        follower.history[start..],
        ["a[x=vim]", "a[x=git]", "a[x=sed]"]
    );
}

#[test]
fn a_file_that_is_open_for_writing_is_never_taken() {
    let node = Node::new();
    let whole = manifest("x", "whole");
    let (head, tail) = whole.split_at(whole.find("data:").unwrap());
    fs::create_dir_all(node.path("m")).unwrap();
    let begin = |path| {
        let mut file = fs::File::create(node.path(path)).unwrap();
        file.write_all(head.as_bytes()).unwrap();
        file
    };
    let early = begin("m/a.yaml");
    let mut follower = node.follow();
    fs::create_dir(node.path("m/b")).unwrap();
    let late = begin("m/b/x.yaml");
    node.write("m/c.yaml", manifest("w", "1"));
    follower.reaches("a[pending] b[pending] c[w=1]");
    assert_eq!(follower.rescan(), 0);
    for mut file in [early, late] {
        file.write_all(tail.as_bytes()).unwrap();
    }
    follower.reaches("a[x=whole] b[x=whole] c[w=1]");
    assert!(
        !follower
            .history
            .iter()
            .any(|summary| summary.contains("x=]")),
        "{:?}",
        follower.history
    );
}

#[test]
fn new_nested_folders_are_followed_and_a_move_comes_in_one_batch() {
    let node = Node::new();
    node.write("m/keep/k.yaml", "# nothing\n");
    let mut follower = node.follow();
    node.write("m/a/x/y/z.yaml", manifest("x", "1"));
    follower.reaches("a[x=1] keep[]");
    node.write("m/a/x/y/z.yaml", manifest("x", "2"));
    follower.reaches("a[x=2] keep[]");
    node.rename("m/a/x", "m/keep/x");
    follower.next("the move");
    assert_eq!(follower.view.summary(), "a[] keep[x=2]");
    node.write("m/keep/x/y/z.yaml", manifest("x", "3"));
    fs::remove_dir(node.path("m/a")).unwrap();
    follower.reaches("keep[x=3]");
}

#[test]
fn a_root_may_appear_late_be_replaced_and_go() {
    let mut node = Node::new();
    node.config.directories = vec![node.path("mnt/site/m")];
    let mut follower = node.follow();
    assert_eq!(follower.view.directories, [LayerState::Absent]);
    node.write("mnt/site/m/a.yaml", manifest("x", "1"));
    follower.reaches("a[x=1]");
    node.write("next/site/m/a.yaml", manifest("x", "2"));
    node.rename("mnt", "old");
    node.rename("next", "mnt");
    follower.reaches("a[x=2]");
    node.write("mnt/site/m/a.yaml", manifest("x", "3"));
    follower.reaches("a[x=3]");
    fs::remove_file(node.path("mnt/site/m/a.yaml")).unwrap();
    follower.reaches("");
    assert_eq!(follower.view.directories, [LayerState::Empty]);
    fs::remove_dir_all(node.path("mnt")).unwrap();
    follower.next("the removal");
    assert_eq!(follower.view.directories, [LayerState::Absent]);
}

#[test]
fn swapped_links_are_seen_at_the_root_and_below_whatever_the_mtimes() {
    let mut node = Node::new();
    node.config.directories = vec![node.path("current/m")];
    let write = |path: &str, name, value| {
        node.write(path, manifest(name, value));
        fs::File::open(node.path(path))
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap();
    };
    write("one/m/a.yaml", "x", "1");
    node.link("current", "one");
    let mut follower = node.follow();
    write("two/m/a.yaml", "x", "2");
    write("two/m/b/..1/b.yaml", "w", "1");
    node.link("two/m/b/..data", "..1");
    node.link("two/m/b/b.yaml", "..data/b.yaml");
    write("store/c.yaml", "z", "1");
    node.link("two/m/c.yaml", node.path("store/c.yaml"));
    node.link("current", "two");
    follower.reaches("a[x=2] b[w=1] c[z=1]");
    write("two/m/b/..2/b.yaml", "w", "2");
    node.link("two/m/b/..data", "..2");
    follower.reaches("a[x=2] b[w=2] c[z=1]");
    write("store/c.yaml", "z", "2");
    follower.reaches("a[x=2] b[w=2] c[z=2]");
    assert_eq!(
        &*follower.view.objects("c")[0].origin.source,
        node.path("current/m/c.yaml").to_str().unwrap()
    );
    fs::remove_dir_all(node.path("store")).unwrap();
    follower.reaches("a[x=2] b[w=2] c[fault]");
    write("store/c.yaml", "z", "3");
    follower.reaches("a[x=2] b[w=2] c[z=3]");
}

#[test]
fn a_resync_finds_an_edit_that_raised_no_event_and_kept_the_size_and_the_mtime() {
    let node = Node::new();
    node.write("m/a/1.yaml", manifest("x", "1"));
    node.write("m/a/2.yaml", manifest("u", "1"));
    shell(&node, "ln m/a/1.yaml link; touch -d @0 link");
    await_stamp(&node.path("link"));
    let mut follower = node.follow();
    follower.reaches("a[x=1 u=1]");
    node.write("link", manifest("x", "2"));
    shell(&node, "touch -d @0 link");
    await_stamp(&node.path("link"));
    follower.sources.resync();
    follower.reaches("a[x=2 u=1]");
}

#[test]
fn an_unchanged_file_is_skipped_only_by_a_resync_and_only_out_of_its_turn() {
    let node = Node::new();
    node.write("a.yaml", manifest("x", "1"));
    let path = node.path("a.yaml");
    let stamp = await_stamp(&path);
    let mut files = FileAccess::new(HadContent::default());
    let mut is_skipped = |resync| {
        files.resync = resync;
        let observer = files.observer(WatchOwner::Stack("a".into()));
        observer.may_skip(path.to_str().unwrap(), stamp)
    };
    assert!(!is_skipped(None));
    let turns = std::iter::successors(Some(Turn::default()), |turn| Some(turn.next()));
    let skips = turns.take(12).filter(|turn| is_skipped(Some(*turn)));
    assert_eq!(skips.count(), 11);
}

/// A file has one once it has lain still for a few seconds.
fn await_stamp(path: &Path) -> FileStamp {
    loop {
        match FileStamp::of(&fs::metadata(path).unwrap(), SystemTime::now()) {
            Some(stamp) => return stamp,
            None => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}

#[test]
fn events_lost_to_an_overflow_are_made_up_for() {
    let node = Node::new();
    node.write("m/a.yaml", manifest("x", "1"));
    // With the channel full, the thread takes in no events.
    let mut follower = node.follow();
    while follower.batches.capacity() > 0 {
        follower.sources.rescan(0);
        std::thread::yield_now();
    }
    follower.sources.rescan(0);
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    node.write("m/.0", "");
    for _ in 0..limit.trim().parse::<usize>().unwrap() / 2 {
        node.rename("m/.0", "m/.1");
        node.rename("m/.1", "m/.0");
    }
    node.write("m/b/c/d.yaml", manifest("w", "1"));
    follower.reaches("a[x=1] b[w=1]");
    node.write("m/b/c/d.yaml", manifest("w", "2"));
    follower.reaches("a[x=1] b[w=2]");
}

#[test]
fn rules_take_effect_as_they_are_edited() {
    let mut node = Node::new();
    node.write("lower/a.yaml", manifest("x", "low"));
    node.write(
        "m/b/1.yaml",
        manifest("u", "${V:-none}").replace("name: u", "name: u # the first"),
    );
    node.write("m/b/sub/2.yaml", manifest("v", "1"));
    let mut follower = node.follow();
    node.write("m/b/trueup.yaml", "substitute: true");
    node.write("m/a/x.yaml", manifest("x", "high"));
    follower.reaches("a[x=high] b[u=none v=1]");
    node.config.vars.insert("V".into(), "set".into());
    follower.sources.reconfigure(Arc::new(node.config.clone()));
    node.write("m/b/sub.skip", "");
    follower.reaches("a[x=high] b[u=set frozen]");
    fs::remove_file(node.path("m/b/sub.skip")).unwrap();
    node.write("m/.trueupignore", "/a/\nb/1.*\n");
    follower.reaches("a[x=low] b[v=1]");
    node.write("m/b/1.yml", manifest("w", "ignored"));
    node.write("m/a.yaml.skip", "");
    node.write("lower/a.yaml.skip", "");
    follower.reaches("a[frozen] b[v=1]");
    node.config.directories.pop();
    follower.sources.reconfigure(Arc::new(node.config.clone()));
    follower.reaches("a[frozen]");
}

#[test]
fn sha256sums_holds_a_revision_until_every_file_matches() {
    let node = Node::new();
    node.write("m/a/1.yaml", manifest("x", "1"));
    node.write("m/a/_notes/2.txt", "1");
    shell(
        &node,
        "cd m/a; sha256sum 1.yaml ./_notes/2.txt > SHA256SUMS; cp -r . ../../next",
    );
    let mut follower = node.follow();
    follower.reaches("a[x=1]");
    shell(
        &node,
        "cd next; sed -i s/1\\\"/2\\\"/ 1.yaml; echo 2 > _notes/2.txt; sha256sum --tag 1.yaml _notes/2.txt > SHA256SUMS",
    );
    shell(&node, "cp next/1.yaml next/SHA256SUMS m/a/");
    follower.reaches("a[pending]");
    follower.rescan();
    assert!(
        matches!(&follower.view.stacks["a"], Reading::Pending { reason, .. } if reason.contains("2.txt"))
    );
    shell(&node, "cp next/_notes/2.txt m/a/_notes/");
    follower.reaches("a[x=2]");
}
