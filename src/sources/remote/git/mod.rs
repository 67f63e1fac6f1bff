//! A branch, tag or commit of a git repository. Its revision is the commit.

mod program;
mod repository;
mod signature;

use std::path::PathBuf;

use self::program::Git;
use self::repository::Repository;
use super::fetch::{Accepted, Fetch};
use super::unpack::unpack_file;
use crate::config::{GitSource, RefName, parse_version};
use crate::object::Checksum;
use crate::render::names::is_ignored;
use crate::sources::snapshots::Mark;
use crate::transfer::Failure;

/// What to ask the server for.
struct Wanted {
    /// A full ref, `HEAD` or a commit.
    name: String,
    tag: Option<String>,
}

pub fn fetch(fetch: &Fetch, source: &GitSource) -> Result<(), Failure> {
    let pinned = source.commit.as_ref().map(|commit| commit.to_lowercase());
    if pinned.as_ref().is_some_and(|commit| fetch.has(commit)) {
        return Ok(());
    }
    let git = Git::prepare(fetch, source)?;
    let repository = Repository::open(&git)?;
    let outcome = resolve(&repository, source, pinned)
        .and_then(|wanted| fetch_wanted(fetch, source, &repository, &wanted));
    if outcome.is_err() && !fetch.cancellation.is_cancelled() {
        repository.remove_if_damaged();
    }
    outcome
}

fn resolve(
    repository: &Repository,
    source: &GitSource,
    pinned: Option<String>,
) -> Result<Wanted, Failure> {
    let mut tag = source.tag.as_ref().map(|tag| tag.as_str().to_owned());
    if let Some(range) = &source.semver {
        let highest = range.highest(repository.remote_tags()?, RefName::as_str);
        let no_tag = || Failure::refused(format!("{} has no tag in the range {range}", source.url));
        tag = Some(highest.ok_or_else(no_tag)?.as_str().to_owned());
    }
    let name = match (&source.branch, &tag, pinned) {
        (Some(branch), ..) => format!("refs/heads/{}", branch.as_str()),
        (_, Some(tag), _) => format!("refs/tags/{tag}"),
        (.., Some(commit)) => commit,
        _ => "HEAD".into(),
    };
    Ok(Wanted { name, tag })
}

fn fetch_wanted(
    fetch: &Fetch,
    source: &GitSource,
    repository: &Repository,
    wanted: &Wanted,
) -> Result<(), Failure> {
    let offer = repository.fetch(&wanted.name)?;
    if fetch.has(&offer) {
        return Ok(());
    }
    let commit = repository.commit_of(&offer)?;
    let mut mark = None;
    if fetch.source.verify.is_on() {
        mark = Some(verify(fetch, source, repository, wanted, &offer)?);
    }
    refuse_submodules(fetch, repository, &commit)?;
    let archive = repository.archive(&commit)?;
    let accepted = Accepted {
        offer,
        revision: commit.clone(),
        mark,
        ..Accepted::default()
    };
    fetch.land(accepted, &|tree| unpack_file(&archive, tree))?;
    repository.keep(&commit);
    Ok(())
}

/// A submodule would be an empty folder, which reads as an order to delete what its files declared.
fn refuse_submodules(fetch: &Fetch, repository: &Repository, commit: &str) -> Result<(), Failure> {
    let paths = fetch.paths();
    let is_read = |submodule: &&PathBuf| {
        paths.iter().any(|path| match submodule.strip_prefix(path) {
            Ok(inside) => !inside
                .iter()
                .any(|name| is_ignored(&name.to_string_lossy())),
            Err(_) => path.starts_with(submodule),
        })
    };
    match repository.submodules(commit)?.iter().find(is_read) {
        Some(submodule) => Err(Failure::refused(format!(
            "revision {commit}: {} is a submodule, and those are not fetched; commit its files, or leave it out of `paths`",
            submodule.display()
        ))),
        None => Ok(()),
    }
}

fn verify(
    fetch: &Fetch,
    source: &GitSource,
    repository: &Repository,
    wanted: &Wanted,
    offer: &str,
) -> Result<Mark, Failure> {
    let commit = repository.commit_of(offer)?;
    let tag = wanted.tag.as_deref();
    let signed = signature::verify(repository.git(), &fetch.source.verify, offer, &commit, tag)?;
    let line = (
        &source.url,
        &source.branch,
        &source.tag,
        &source.semver,
        &source.commit,
    );
    let mark = Mark {
        line: Checksum::of(serde_json::json!(line).to_string()),
        version: source.semver.as_ref().and(wanted.tag.clone()),
        ..Mark::default()
    };
    let Some((current, reached)) = fetch.mark_on(mark.line) else {
        return Ok(mark);
    };
    let version_of = |mark: &Mark| parse_version(mark.version.as_ref()?);
    if version_of(&mark) < version_of(reached) {
        return Err(Failure::refused(format!(
            "tag {} is older than {}, which this node has, and a verified source never goes backwards; tag a higher version",
            tag.unwrap_or_default(),
            reached.version.as_deref().unwrap_or_default(),
        )));
    }
    // Releases on two branches do not descend from each other. But only a signed tag proves its version.
    let is_higher = signed == signature::Signed::Tag && version_of(&mark) > version_of(reached);
    if !is_higher && !repository.descends(&commit, current, &wanted.name)? {
        return Err(Failure::refused(format!(
            "commit {commit} does not descend from {current}, which this node has, and a verified source never goes backwards; push a revert, or pin `commit` in the config"
        )));
    }
    Ok(mark)
}
