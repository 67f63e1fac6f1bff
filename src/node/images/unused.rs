//! Removes the images that nothing needs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::ctr::{self, Images};
use crate::node::programs::Programs;
use crate::object::{Checksum, ImageName};

/// An image that was just pulled has no container yet.
const NEW_IMAGE: Duration = Duration::from_secs(120);

/// The images that these references lead to. They are spelled as in a pod, or as containerd does.
pub fn resolve<'a>(
    images: &Images,
    references: impl Iterator<Item = &'a String>,
) -> BTreeSet<Checksum> {
    let resolve = |reference: &String| match images.get(reference) {
        Some(target) => Some(target.digest),
        None => {
            let name = ImageName::parse(reference)?;
            name.digest
                .or(images.get(&name.to_string()).map(|it| it.digest))
        }
    };
    references.filter_map(resolve).collect()
}

/// Every name of each image that `is_unused`. An image stays for as long as it has any name.
fn names_of(images: &Images, is_unused: impl Fn(Checksum) -> bool) -> Vec<&str> {
    let unused = images.iter().filter(|(_, target)| is_unused(target.digest));
    unused.map(|(name, _)| name.as_str()).collect()
}

/// What speaks for and against the images of one listing.
pub struct Wishes<'a> {
    pub listed_at: Instant,
    /// The images that kept revisions name now, and those that they have named at some time.
    pub named: &'a BTreeSet<Checksum>,
    pub once_named: &'a BTreeSet<Checksum>,
    /// Those that an archive would bring back at once.
    pub archived: BTreeSet<Checksum>,
    pub lacks_room: bool,
}

pub struct Sweeper {
    /// When each image appeared. `None` for one that was there at the start.
    arrivals: BTreeMap<Checksum, Option<Instant>>,
    /// What the last search for unused images was made for.
    swept: Option<Sweep>,
}

#[derive(Clone, Copy, PartialEq)]
struct Sweep {
    listed_at: Instant,
    lacks_room: bool,
    archived_images: usize,
    new_images: usize,
}

impl Sweeper {
    pub fn new(at_start: &Images) -> Self {
        Self {
            arrivals: at_start.values().map(|it| (it.digest, None)).collect(),
            swept: None,
        }
    }

    /// Call it with all images whenever they may have changed.
    pub fn follow(&mut self, images: BTreeSet<Checksum>) {
        self.arrivals.retain(|it, _| images.contains(it));
        for digest in images {
            self.arrivals.entry(digest).or_insert(Some(Instant::now()));
        }
    }

    /// Call it when revisions name other images.
    pub fn look_again(&mut self) {
        self.swept = None;
    }

    /// An image that a revision has named goes once no kept one does. Any other may be one that an operator picks, or
    /// that someone has put there for later, so it goes only for room. Gives whether any was removed. Blocks.
    pub fn sweep(
        &mut self,
        programs: &Programs,
        images: &Images,
        wishes: Wishes,
    ) -> anyhow::Result<bool> {
        let is_new = |since: &Option<Instant>| since.is_some_and(|it| it.elapsed() < NEW_IMAGE);
        let sweep = Sweep {
            listed_at: wishes.listed_at,
            lacks_room: wishes.lacks_room,
            archived_images: wishes.archived.len(),
            new_images: self.arrivals.values().filter(|it| is_new(it)).count(),
        };
        if self.swept == Some(sweep) {
            return Ok(false);
        }
        let may_go = |digest: Checksum| {
            let is_old = self.arrivals.get(&digest).is_some_and(|it| !is_new(it));
            (wishes.once_named.contains(&digest) || (wishes.lacks_room && is_old))
                && !wishes.named.contains(&digest)
                && !wishes.archived.contains(&digest)
        };
        let mut names = names_of(images, may_go);
        if !names.is_empty() {
            let in_use = resolve(images, ctr::containers_images(programs)?.iter());
            names = names_of(images, |it| may_go(it) && !in_use.contains(&it));
        }
        if !names.is_empty() {
            ctr::remove(programs, &names)?;
            let tags = names.iter().filter(|name| !name.contains("sha256:"));
            let tags = Vec::from_iter(tags.copied()).join(", ");
            tracing::info!("removed images that nothing needs: {tags}");
        }
        self.swept = Some(sweep);
        Ok(!names.is_empty())
    }
}
