//! The bare repository that is kept between fetches, so that each brings only what is new.

use std::fs;
use std::path::{Path, PathBuf};

use super::program::Git;
use crate::config::{RefName, is_commit_id};
use crate::sources::snapshots::Kinship;
use crate::transfer::{Failure, FailureKind, OrFail};

/// What the server offered last.
const OFFER: &str = "refs/trueup/offer";
/// Keeps the current snapshot's commit and tag from being collected.
const CURRENT: &str = "refs/trueup/current";
/// Chooses a second repository, in the scratch folder, for commits without their files.
const HISTORY: &str = "--git-dir=history";
/// `git archive` must give the files as they were committed, whatever the repository's own attributes say.
const ATTRIBUTES: &str =
    "* -export-ignore -export-subst -text -ident -filter !working-tree-encoding\n";

pub struct Repository<'a>(&'a Git<'a>);

impl<'a> Repository<'a> {
    pub fn open(git: &'a Git<'a>) -> Result<Self, Failure> {
        let repository = Self(git);
        // It is written last.
        let attributes = fs::read(git.repository().join("info/attributes"));
        if attributes.is_ok_and(|found| found == ATTRIBUTES.as_bytes()) {
            remove_leftovers(&git.repository());
        } else {
            repository.create("sha1")?;
        }
        Ok(repository)
    }

    fn create(&self, object_format: &str) -> Result<(), Failure> {
        let folder = self.0.repository();
        let _ = fs::remove_dir_all(&folder);
        let format = format!("--object-format={object_format}");
        self.0
            .output(&["init", "--quiet", "--bare", "--template=", &format])?;
        fs::create_dir_all(folder.join("info")).at(&folder)?;
        fs::write(folder.join("info/attributes"), ATTRIBUTES).at(&folder)
    }

    pub fn git(&self) -> &Git<'a> {
        self.0
    }

    pub fn remote_tags(&self) -> Result<Vec<RefName>, Failure> {
        let listed = self.0.ask_server(&["ls-remote", "--tags", "--refs"], &[])?;
        let tag_of = |line: &str| {
            line.split_once("\trefs/tags/")?
                .1
                .to_owned()
                .try_into()
                .ok()
        };
        Ok(listed.lines().filter_map(tag_of).collect())
    }

    /// What [`Self::fetch`] would return.
    pub fn listed_offer(&self, name: &str) -> Result<String, Failure> {
        let listed = self.0.ask_server(&["ls-remote"], &[name])?;
        let mut refs = listed.lines().filter_map(|line| line.split_once('\t'));
        // A commit is no ref, and stands for itself.
        let found = refs.find(|(_, listed)| *listed == name);
        Ok(found.map_or(name, |(id, _)| id).into())
    }

    pub fn fetched_offer(&self) -> Result<String, Failure> {
        self.id_of(OFFER)
    }

    /// Returns the id of the object that `name` stands for. Unlike `ls-remote`, a fetch has the server list that one
    /// ref alone, so it is also the cheapest poll.
    pub fn fetch(&self, name: &str) -> Result<String, Failure> {
        let is_first = self.id_of(OFFER).is_err();
        let depth: &[&str] = if is_first { &["--depth=1"] } else { &[] };
        match self.fetch_with(depth, name) {
            Ok(()) => {}
            // A large file stays in the history after the commit that removes it.
            Err(failure) if failure.is_oversize() && !is_first => {
                remove_leftovers(&self.0.repository());
                self.fetch_with(&["--depth=1"], name)?;
            }
            Err(failure) => self.fetch_otherwise(name, failure)?,
        }
        self.fetched_offer()
    }

    fn fetch_otherwise(&self, name: &str, failure: Failure) -> Result<(), Failure> {
        match failure.kind() {
            FailureKind::OtherObjectFormat => {
                self.create("sha256")?;
                self.fetch_with(&[], name)
            }
            FailureKind::NoShallowFetch => self.fetch_with(&[], name),
            FailureKind::UnadvertisedObject if is_commit_id(name) => {
                self.fetch_all_refs()?;
                self.0.output(&["update-ref", OFFER, name]).map(drop)
            }
            _ => Err(failure),
        }
    }

    pub fn fetch_all_refs(&self) -> Result<(), Failure> {
        let refs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"];
        self.0.ask_server(&["fetch", "--quiet", "--prune"], &refs)?;
        Ok(())
    }

    fn fetch_with(&self, flags: &[&str], name: &str) -> Result<(), Failure> {
        let fetch = ["fetch", "--quiet", "--no-tags", "--no-write-fetch-head"];
        self.0
            .ask_server(&[&fetch, flags].concat(), &[&format!("+{name}:{OFFER}")])?;
        Ok(())
    }

    fn id_of(&self, name: &str) -> Result<String, Failure> {
        self.0.output(&["rev-parse", "--verify", name])
    }

    pub fn commit_of(&self, object: &str) -> Result<String, Failure> {
        self.id_of(&format!("{object}^{{commit}}"))
    }

    pub fn has(&self, object: &str) -> Result<bool, Failure> {
        self.succeeds(&["cat-file", "-e", object])
    }

    /// Whether the object, and each file and folder of its commit, has the content that its id names. git does not
    /// compare them when it reads one.
    pub fn is_intact(&self, object: &str) -> Result<bool, Failure> {
        self.succeeds(&[
            "rev-list",
            "--quiet",
            "--verify-objects",
            "--no-walk",
            object,
        ])
    }

    fn succeeds(&self, args: &[&str]) -> Result<bool, Failure> {
        Ok(self.0.run(args)?.status.success())
    }

    /// The first fetch was shallow, which can hide the way. So before it is no descendant, all of `name` is fetched.
    pub fn kinship(&self, commit: &str, reached: &str, name: &str) -> Result<Kinship, Failure> {
        let known = self.known_kinship(&[], commit, reached)?;
        if matches!(known, Kinship::Descendant) || !self.0.repository().join("shallow").exists() {
            return Ok(known);
        }
        match self.fetch_with(&["--unshallow"], name) {
            Ok(()) => self.known_kinship(&[], commit, reached),
            Err(failure) if failure.is_oversize() => {
                remove_leftovers(&self.0.repository());
                self.fetch_commits_alone(commit, name)?;
                self.known_kinship(&[HISTORY], commit, reached)
            }
            Err(failure) => Err(failure),
        }
    }

    /// A server that allows no filter sends the files too.
    fn fetch_commits_alone(&self, commit: &str, name: &str) -> Result<(), Failure> {
        let hash = if commit.len() == 64 { "sha256" } else { "sha1" };
        let format = format!("--object-format={hash}");
        self.0
            .output(&[HISTORY, "init", "--quiet", "--bare", "--template=", &format])?;
        let fetch = [HISTORY, "fetch", "--quiet", "--no-tags", "--filter=tree:0"];
        self.0.ask_server(&fetch, &[&format!("+{name}:{OFFER}")])?;
        Ok(())
    }

    /// The kinship that follows from the commits in the repository that `flags` choose.
    fn known_kinship(
        &self,
        flags: &[&str],
        commit: &str,
        reached: &str,
    ) -> Result<Kinship, Failure> {
        let holds =
            |question: &[&str]| self.succeeds(&[flags, question, &[reached, commit]].concat());
        if holds(&["merge-base", "--is-ancestor"])? {
            return Ok(Kinship::Descendant);
        }
        if holds(&["merge-base"])? {
            return Ok(Kinship::Related);
        }
        Ok(Kinship::Unrelated)
    }

    pub fn submodules(&self, commit: &str) -> Result<Vec<PathBuf>, Failure> {
        let folders = self.0.output(&["ls-tree", "-r", "-d", "-z", commit])?;
        let links = folders
            .split('\0')
            .filter(|entry| entry.starts_with("160000 "));
        Ok(links
            .filter_map(|entry| Some(entry.split_once('\t')?.1.into()))
            .collect())
    }

    /// The path of a tar archive of the commit, in the scratch folder.
    pub fn archive(&self, commit: &str) -> Result<PathBuf, Failure> {
        if !self.is_intact(commit)? {
            return Err(Failure::transient(format!(
                "revision {commit} is not whole in {}",
                self.0.kept_repository().display()
            )));
        }
        self.0
            .output(&["archive", "--format=tar", "--output=tree.tar", commit])
            .map_err(|failure| failure.of(format_args!("revision {commit}")))?;
        Ok(self.0.scratch("tree.tar"))
    }

    /// A failure costs only room, or a longer fetch later.
    pub fn keep(&self, offer: &str) {
        let _ = self.0.run(&["update-ref", CURRENT, offer]);
        let _ = self.0.run(&["gc", "--auto", "--quiet"]);
        // It may have been stopped for lack of room.
        remove_leftovers(&self.0.repository());
    }

    /// Removes a damaged repository, as after a power cut. Returns whether it did, and the next fetch then starts afresh.
    pub fn remove_if_damaged(&self) -> bool {
        // With no `--connectivity-only`, fsck would also refuse the odd dates and modes of old histories.
        let checks: [&[&str]; 2] = [
            &[
                "fsck",
                "--no-dangling",
                "--no-progress",
                "--connectivity-only",
            ],
            &[
                "rev-list",
                "--quiet",
                "--verify-objects",
                "--no-walk",
                "--all",
            ],
        ];
        let is_damaged = checks.iter().any(|check| self.succeeds(check) == Ok(false));
        if is_damaged {
            let _ = fs::remove_dir_all(self.0.kept_repository());
        }
        is_damaged && fs::remove_dir_all(self.0.repository()).is_ok()
    }
}

/// The locks and half-received packs of a git that was killed.
fn remove_leftovers(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_leftovers(&entry.path());
        } else if name.starts_with("tmp_") || name.ends_with(".lock") || name.ends_with(".keep") {
            let _ = fs::remove_file(entry.path());
        }
    }
}
