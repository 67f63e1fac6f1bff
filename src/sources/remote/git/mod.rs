//! A branch, tag or commit of a git repository. Its revision is the commit.

mod objects;
mod program;
mod repository;
mod signature;

use std::path::PathBuf;

pub use self::objects::Objects;
use self::program::Git;
use self::repository::Repository;
use self::signature::Verifier;
pub use self::signature::gpg_keys;
use super::fetch::{Accepted, Fetch, Order};
use super::unpack::unpack_file;
use crate::config::{GitSource, RefName};
use crate::object::Checksum;
use crate::render::names::is_ignored;
use crate::sources::snapshots::{About, Backwards, Mark, Reached, Signer, Trust};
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
    let was_damaged = || !fetch.cancellation.is_cancelled() && repository.remove_if_damaged();
    // git lists no tags from within a repository whose config is damaged.
    let wanted = match resolve(&repository, source, pinned.clone()) {
        Err(_) if was_damaged() => resolve(&Repository::open(&git)?, source, pinned)?,
        wanted => wanted?,
    };
    // To ask before the fetch costs a request, so only a try after a refusal does.
    let mut listed = String::new();
    if fetch.has_refused_lately() {
        listed = repository.listed_offer(&wanted.name)?;
        fetch.repeat_refusal(&listed)?;
    }
    let mut outcome = fetch_wanted(fetch, source, &repository, &wanted);
    if outcome.is_err() && was_damaged() {
        outcome = fetch_wanted(fetch, source, &Repository::open(&git)?, &wanted);
    }
    match &outcome {
        Ok(()) => git.keep_repository(),
        Err(failure) => {
            // A fetch that was stopped for its size has not told its commit.
            let fetched = repository.fetched_offer().ok();
            let offer = fetched.filter(|_| !failure.is_oversize()).unwrap_or(listed);
            let wasted = git.growth();
            drop(git);
            fetch.note_refusal(&offer, failure, wasted);
        }
    }
    outcome
}

/// Writes the snapshot again from the repository that is kept.
pub fn restore(fetch: &Fetch, source: &GitSource, about: &About) -> Result<(), Failure> {
    let git = Git::prepare(fetch, source)?;
    let archive = Repository::open(&git)?.archive(&about.revision)?;
    fetch.write(about, &|tree| unpack_file(&archive, tree))
}

pub fn trust(fetch: &Fetch, source: &GitSource, reached: &Reached) -> Result<Trust, Failure> {
    let git = Git::prepare(fetch, source)?;
    let repository = Repository::open(&git)?;
    trust_in(&repository, &Verifier::prepare(fetch, &git)?, reached)
}

fn trust_in(
    repository: &Repository,
    verifier: &Verifier,
    reached: &Reached,
) -> Result<Trust, Failure> {
    if !repository.has(&reached.offer)? {
        return Ok(Trust::Unknown);
    }
    match verifier.verify(&reached.offer, &reached.revision)? {
        Ok(_) => Ok(Trust::Trusted),
        // A damaged object has no valid signature either.
        Err(_) if repository.is_intact(&reached.offer)? => Ok(Trust::Withdrawn),
        Err(_) => Ok(Trust::Unknown),
    }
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
    let accepted = if fetch.source.verify.is_on() {
        verify(fetch, source, repository, wanted, &offer, &commit)?
    } else {
        Accepted {
            offer: offer.clone(),
            revision: commit.clone(),
            ..Accepted::default()
        }
    };
    refuse_submodules(fetch, repository, &commit)?;
    let archive = repository.archive(&commit)?;
    fetch.land(accepted, &|tree| unpack_file(&archive, tree))?;
    repository.keep(&offer);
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
    commit: &str,
) -> Result<Accepted, Failure> {
    let verifier = Verifier::prepare(fetch, repository.git())?;
    let signature = verifier.require(offer, commit, wanted.tag.as_deref())?;
    let offered = Reached {
        revision: commit.into(),
        offer: offer.into(),
        mark: Mark {
            source_identity: identity(source),
            // Anyone who may push can put a tag of any version on a signed commit.
            version: source.semver.as_ref().and(signature.tag),
            created: signature.date,
            signer: Some(Signer {
                key: signature.key,
                proof: String::new(),
            }),
            ..Mark::default()
        },
    };
    let order = Order {
        is_pinned: source.commit.is_some(),
        kinship: &|reached| {
            // A release of a branch that is gone from the cache can still be had by its tag.
            if source.semver.is_some() && !repository.has(&reached.revision)? {
                repository.fetch_all_refs()?;
            }
            let kinship = repository.kinship(commit, &reached.revision, &wanted.name)?;
            Ok(Some(kinship))
        },
        trust: &|reached| trust_in(repository, &verifier, reached),
        explain: &|reached, why| explain(wanted, commit, reached, why),
    };
    fetch.advance(offered, &order)
}

/// What a mark counts for.
pub fn identity(source: &GitSource) -> Checksum {
    let GitSource {
        url,
        branch,
        tag,
        semver,
        commit,
        ..
    } = source;
    Checksum::of(serde_json::json!((url, branch, tag, semver, commit)).to_string())
}

fn explain(wanted: &Wanted, commit: &str, reached: &Reached, why: Backwards) -> (String, String) {
    let current = &reached.revision;
    let (cause, remedy) = match (why, &wanted.tag, &reached.mark.version) {
        (Backwards::Version, Some(tag), Some(version)) if tag != version => (
            format!("tag {tag} is older than {version}"),
            "tag a higher version",
        ),
        (Backwards::Unrelated, Some(tag), _) => (
            format!("tag {tag} may be of another repository: it shares no history with {current}"),
            "delete the tag, or pin `commit` in the config",
        ),
        _ => (
            format!("commit {commit} does not descend from {current}"),
            "push a revert, or pin `commit` in the config",
        ),
    };
    (cause, remedy.into())
}
