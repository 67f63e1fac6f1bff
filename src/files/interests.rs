//! Who wants to hear of which name in which watched folder.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::names::{below, join};
use crate::object::StackName;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Directory(Arc<str>),
    Stack(StackName),
    AgeKey,
}

/// The kernel's number for a watched folder. Several paths may lead to one.
pub type Descriptor = i32;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// Only whether the folder itself moves or goes.
    Itself,
    /// Each name in it, as a name below the interest's path.
    Contents,
    /// One name that lies on the way to the interest's path.
    Name(Box<str>),
}

#[derive(Debug)]
struct Interest {
    descriptor: Descriptor,
    subject: Subject,
    owner: Owner,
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

order!(ByFolder: descriptor, subject, owner, path);
order!(ByOwner: owner, path, descriptor, subject);

#[derive(Default)]
pub struct Interests {
    by_folder: BTreeSet<ByFolder>,
    by_owner: BTreeSet<ByOwner>,
    /// Folders that lost an interest, and may have none left.
    doubtful: Vec<Descriptor>,
}

impl Interests {
    pub fn add(&mut self, descriptor: Descriptor, subject: Subject, owner: &Owner, path: &str) {
        let interest = Arc::new(Interest {
            descriptor,
            subject,
            owner: owner.clone(),
            path: path.into(),
        });
        self.by_folder.insert(ByFolder(interest.clone()));
        self.by_owner.insert(ByOwner(interest));
    }

    /// Drops the owner's interests in `path` and all below it.
    pub fn forget(&mut self, owner: &Owner, path: &str) {
        let dropped: Vec<_> = self
            .of(owner, path)
            .filter(|i| below(&i.path, path).is_some())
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
        doubtful.retain(|descriptor| self.from(*descriptor, Subject::Itself).next().is_none());
        doubtful
    }

    pub fn is_named(&self, descriptor: Descriptor, name: &str) -> bool {
        self.with(descriptor, Subject::Name(name.into()))
            .next()
            .is_some()
    }

    pub fn is_listed(&self, descriptor: Descriptor) -> bool {
        self.with(descriptor, Subject::Contents).next().is_some()
    }

    /// Who has listed this folder.
    pub fn listers(&self, descriptor: Descriptor) -> impl Iterator<Item = &Owner> {
        self.with(descriptor, Subject::Contents)
            .map(|interest| &interest.owner)
    }

    /// The paths that an event concerns. With no name, it is about the folder itself.
    pub fn concerned(&self, descriptor: Descriptor, name: &str) -> Vec<(Owner, Arc<str>)> {
        let whole = |interest: &Interest| (interest.owner.clone(), interest.path.clone());
        if name.is_empty() {
            return self.from(descriptor, Subject::Itself).map(whole).collect();
        }
        let child =
            |interest: &Interest| (interest.owner.clone(), join(&interest.path, name).into());
        let named = self.with(descriptor, Subject::Name(name.into())).map(whole);
        self.with(descriptor, Subject::Contents)
            .map(child)
            .chain(named)
            .collect()
    }

    fn of<'a>(
        &'a self,
        owner: &'a Owner,
        prefix: &'a str,
    ) -> impl Iterator<Item = &'a Arc<Interest>> {
        let first = Interest {
            descriptor: 0,
            subject: Subject::Itself,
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

    fn from(&self, descriptor: Descriptor, subject: Subject) -> impl Iterator<Item = &Interest> {
        let first = Interest {
            descriptor,
            subject,
            owner: Owner::Directory(Arc::default()),
            path: Arc::default(),
        };
        let onwards = self
            .by_folder
            .range(ByFolder(Arc::new(first))..)
            .map(|entry| &*entry.0);
        onwards.take_while(move |interest| interest.descriptor == descriptor)
    }

    fn with(&self, descriptor: Descriptor, subject: Subject) -> impl Iterator<Item = &Interest> {
        self.from(descriptor, subject.clone())
            .take_while(move |interest| interest.subject == subject)
    }
}
