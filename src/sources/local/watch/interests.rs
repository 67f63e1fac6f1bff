//! Who wants to hear of which name in which watched folder.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::render::names::{below, join};
use crate::stack::StackName;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WatchOwner {
    Directory(Arc<str>),
    Stack(StackName),
    AgeKey,
}

/// Paths to look at again, each with whoever looked at it before.
pub type ChangedPaths = BTreeSet<(WatchOwner, Arc<str>)>;

/// The kernel's number for a watched folder. Several paths may lead to one.
pub type Descriptor = i32;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Concern {
    /// It matters only whether the folder itself moves or goes.
    Itself,
    /// Each name in it, as a name below the interest's path.
    Contents,
    /// One name that lies on the way to the interest's path.
    Name(Box<str>),
}

#[derive(Debug)]
struct Interest {
    descriptor: Descriptor,
    concern: Concern,
    owner: WatchOwner,
    path: Arc<str>,
}

/// Both orders share their entries, since there may be one for each of 10,000 folders.
macro_rules! order {
    ($name:ident: $($field:ident),*) => {
        struct $name(Arc<Interest>);

        impl Ord for $name {
            fn cmp(&self, other: &Self) -> std::cmp::Ordering {
                ($(&self.0.$field),*).cmp(&($(&other.0.$field),*))
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
                Some(self.cmp(other))
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.cmp(other).is_eq()
            }
        }

        impl Eq for $name {}
    };
}

order!(ByFolder: descriptor, concern, owner, path);
order!(ByOwner: owner, path, descriptor, concern);

#[derive(Default)]
pub struct Interests {
    by_folder: BTreeSet<ByFolder>,
    by_owner: BTreeSet<ByOwner>,
    /// Folders that lost an interest, and may have none left.
    doubtful: Vec<Descriptor>,
}

impl Interests {
    pub fn add(
        &mut self,
        descriptor: Descriptor,
        concern: Concern,
        owner: &WatchOwner,
        path: &str,
    ) {
        let interest = Arc::new(Interest {
            descriptor,
            concern,
            owner: owner.clone(),
            path: path.into(),
        });
        self.by_folder.insert(ByFolder(interest.clone()));
        self.by_owner.insert(ByOwner(interest));
    }

    /// Drops the owner's interests in `path` and all below it.
    pub fn forget(&mut self, owner: &WatchOwner, path: &str) {
        let dropped: Vec<_> = self
            .of_owner(owner, path)
            .filter(|interest| below(&interest.path, path).is_some())
            .cloned()
            .collect();
        for interest in dropped {
            self.doubtful.push(interest.descriptor);
            self.by_folder.remove(&ByFolder(interest.clone()));
            self.by_owner.remove(&ByOwner(interest));
        }
    }

    pub fn take_unwanted(&mut self) -> Vec<Descriptor> {
        let mut doubtful = std::mem::take(&mut self.doubtful);
        doubtful.retain(|descriptor| {
            self.in_folder_from(*descriptor, Concern::Itself)
                .next()
                .is_none()
        });
        doubtful
    }

    pub fn is_named(&self, descriptor: Descriptor, name: &str) -> bool {
        self.with_concern(descriptor, Concern::Name(name.into()))
            .next()
            .is_some()
    }

    pub fn is_listed(&self, descriptor: Descriptor) -> bool {
        self.with_concern(descriptor, Concern::Contents)
            .next()
            .is_some()
    }

    /// Who has listed this folder.
    pub fn listers(&self, descriptor: Descriptor) -> impl Iterator<Item = &WatchOwner> {
        self.with_concern(descriptor, Concern::Contents)
            .map(|interest| &interest.owner)
    }

    /// The paths that an event concerns. With no name, it is about the folder itself.
    pub fn concerned(&self, descriptor: Descriptor, name: &str) -> Vec<(WatchOwner, Arc<str>)> {
        let whole = |interest: &Interest| (interest.owner.clone(), interest.path.clone());
        if name.is_empty() {
            return self
                .in_folder_from(descriptor, Concern::Itself)
                .map(whole)
                .collect();
        }
        let child =
            |interest: &Interest| (interest.owner.clone(), join(&interest.path, name).into());
        let named = self
            .with_concern(descriptor, Concern::Name(name.into()))
            .map(whole);
        self.with_concern(descriptor, Concern::Contents)
            .map(child)
            .chain(named)
            .collect()
    }

    fn of_owner<'a>(
        &'a self,
        owner: &'a WatchOwner,
        prefix: &'a str,
    ) -> impl Iterator<Item = &'a Arc<Interest>> {
        let first = Interest {
            descriptor: 0,
            concern: Concern::Itself,
            owner: owner.clone(),
            path: prefix.into(),
        };
        let onwards = self
            .by_owner
            .range(ByOwner(Arc::new(first))..)
            .map(|entry| &entry.0);
        onwards.take_while(move |interest| {
            interest.owner == *owner && interest.path.starts_with(prefix)
        })
    }

    fn in_folder_from(
        &self,
        descriptor: Descriptor,
        concern: Concern,
    ) -> impl Iterator<Item = &Interest> {
        let first = Interest {
            descriptor,
            concern,
            owner: WatchOwner::Directory(Arc::default()),
            path: Arc::default(),
        };
        let onwards = self
            .by_folder
            .range(ByFolder(Arc::new(first))..)
            .map(|entry| &*entry.0);
        onwards.take_while(move |interest| interest.descriptor == descriptor)
    }

    fn with_concern(
        &self,
        descriptor: Descriptor,
        concern: Concern,
    ) -> impl Iterator<Item = &Interest> {
        self.in_folder_from(descriptor, concern.clone())
            .take_while(move |interest| interest.concern == concern)
    }
}
