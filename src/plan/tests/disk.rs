//! The files of a random history, as plain data. Objects are numbers, and a number fixes all but the content.

use std::collections::BTreeMap;

pub type Stack = &'static str;
pub type Kind = &'static str;

pub const STACKS: [Stack; 4] = ["a", "b", "c", "d"];
pub const KINDS: [Kind; 5] = [
    "ConfigMap",
    "Secret",
    "Service",
    "PersistentVolumeClaim",
    "Namespace",
];
pub const OBJECTS: usize = 40;
pub const LOWER: usize = 0;
pub const UPPER: usize = 1;
/// Content that the apiserver refuses.
pub const INVALID: u8 = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Number(pub usize);

impl Number {
    pub fn kind(self) -> Kind {
        match self.0 {
            0 | 1 => "Namespace",
            5 | 18 | 31 => "PersistentVolumeClaim",
            number => ["ConfigMap", "Service", "Secret", "Service"][number % 4],
        }
    }

    /// The Namespace that it lives in, if that is one of the objects.
    pub fn namespace(self) -> Option<Self> {
        match self.0 {
            2 | 18 => Some(Self(0)),
            3 | 7 => Some(Self(1)),
            _ => None,
        }
    }

    /// The value of its `trueup/prune` annotation.
    pub fn prune(self) -> Option<bool> {
        match self.0 {
            0 | 31 => Some(true),
            7 | 22 => Some(false),
            _ => None,
        }
    }
}

/// What the garbage collector would delete with an owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owned {
    /// One that a controller made.
    Claim,
    Object(Number),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Folder {
    pub objects: BTreeMap<Number, u8>,
    /// One of its files is empty or does not parse.
    pub broken: bool,
    /// It is a link to `/dev/null`.
    pub mask: bool,
    pub depends_on_a: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Directory {
    pub absent: bool,
    /// It is one of a source's `paths`. Both directories are, or neither.
    pub in_source: bool,
    pub stacks: BTreeMap<Stack, Folder>,
}

impl Directory {
    fn is_blank(&self) -> bool {
        self.absent || self.stacks.is_empty()
    }

    pub fn get(&self, stack: Stack) -> Option<&Folder> {
        self.stacks.get(stack).filter(|_| !self.absent)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Disk(pub [Directory; 2]);

impl Disk {
    /// It is missing or empty. A source is empty only as a whole.
    pub fn is_away(&self, layer: usize) -> bool {
        let directory = &self.0[layer];
        if directory.in_source {
            directory.absent || self.0.iter().all(Directory::is_blank)
        } else {
            directory.is_blank()
        }
    }

    /// The folder that goes by this name once the upper directory has replaced and masked, and its layer.
    pub fn stack(&self, stack: Stack) -> Option<(usize, &Folder)> {
        let found = [UPPER, LOWER]
            .into_iter()
            .find_map(|layer| Some((layer, self.0[layer].get(stack)?)));
        found.filter(|(_, folder)| !folder.mask)
    }

    pub fn stacks(&self) -> impl Iterator<Item = (Stack, usize, &Folder)> {
        STACKS.into_iter().filter_map(|name| {
            self.stack(name)
                .map(|(layer, folder)| (name, layer, folder))
        })
    }

    /// Each readable stack that declares the object, with its layer and the content.
    pub fn declarations(&self, number: Number) -> impl Iterator<Item = (usize, Stack, u8)> {
        let readable = self.stacks().filter(|(.., folder)| !folder.broken);
        readable.filter_map(move |(name, layer, folder)| {
            Some((layer, name, *folder.objects.get(&number)?))
        })
    }

    pub fn wants(&self, number: Number) -> bool {
        self.declarations(number).next().is_some()
    }

    /// Whether the upper directory masks this stack, or replaces the lower one's.
    pub fn covers(&self, stack: Stack) -> bool {
        self.0[UPPER]
            .get(stack)
            .is_some_and(|upper| upper.mask || self.0[LOWER].get(stack).is_some())
    }
}
