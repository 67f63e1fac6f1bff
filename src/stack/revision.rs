//! One reading of a stack, and how it differs from another.

use std::sync::Arc;

use super::inputs::Inputs;
use super::reading::StackSettings;
use crate::object::{Checksum, Object};

#[derive(Debug, Default)]
pub struct Revision {
    pub objects: Vec<Arc<Object>>,
    pub settings: StackSettings,
    /// What the node's files were when it was read. Unknown for one stored in format 1.
    pub inputs: Option<Arc<Inputs>>,
    /// The checksum of the objects alone, so it is equal on nodes that want the same objects.
    pub content: Checksum,
    /// As `content`, but a sensitive object counts only with its kind, so no guess at a value can be tested against it.
    /// Even a name can follow from a value, as that of a Secret which kustomize generates.
    pub public_content: Checksum,
    members: Checksum,
}

impl Revision {
    /// Hashes only what differs from `earlier`.
    pub fn after(
        earlier: Option<&Self>,
        objects: Vec<Arc<Object>>,
        settings: StackSettings,
    ) -> Self {
        let (mut content, mut public_content, mut members) = earlier
            .map(|e| (e.content, e.public_content, e.members))
            .unwrap_or_default();
        let (gone, fresh) =
            Self::difference(earlier.map_or(&[], |earlier| &earlier.objects), &objects);
        for object in gone {
            content.exclude(&Self::content_of(object));
            public_content.exclude(&Self::public_content_of(object));
            members.exclude(&Self::member(object));
        }
        for object in fresh {
            content.include(&Self::content_of(object));
            public_content.include(&Self::public_content_of(object));
            members.include(&Self::member(object));
        }
        Self {
            objects,
            settings,
            inputs: None,
            content,
            public_content,
            members,
        }
    }

    pub fn read_from(self, inputs: Option<Arc<Inputs>>) -> Self {
        Self { inputs, ..self }
    }

    /// Covers the objects, their files and the settings, but no comment or line number.
    pub fn digest(&self) -> Checksum {
        let StackSettings {
            depends_on,
            hand_edits,
            health_timeout,
            rollback,
            images,
            awaits_images: _,
            windows: _,
        } = &self.settings;
        let flags = [
            hand_edits.map_or(0, |choice| 1 + choice as u8),
            u8::from(*rollback),
        ];
        let timeout = health_timeout.as_millis().to_le_bytes();
        let fixed: [&[u8]; 3] = [&self.members.0, &flags, &timeout];
        let stacks = depends_on.iter().map(|name| name.as_bytes());
        // No stack's name is empty.
        let images = images.iter().flat_map(|image| [&[], image.as_bytes()]);
        Checksum::of_parts(fixed.into_iter().chain(stacks).chain(images))
    }

    /// Identifies one declaration: this content, in this file.
    pub fn member(object: &Object) -> Checksum {
        Checksum::of_parts([&Self::content_of(object).0, object.origin.source.as_bytes()])
    }

    fn public_content_of(object: &Object) -> Checksum {
        if object.sensitive {
            return Checksum::of(object.kind().kind());
        }
        Self::content_of(object)
    }

    fn content_of(object: &Object) -> Checksum {
        Checksum::of_parts([
            object.declared.namespace().unwrap_or_default().as_bytes(),
            &object.checksum.0,
        ])
    }

    /// The parts of both lists that lie between their shared start and their shared end.
    pub fn difference<'a>(
        old: &'a [Arc<Object>],
        new: &'a [Arc<Object>],
    ) -> (&'a [Arc<Object>], &'a [Arc<Object>]) {
        let shared = |(a, b): &(&Arc<Object>, &Arc<Object>)| Arc::ptr_eq(a, b);
        let start = old.iter().zip(new).take_while(shared).count();
        let old = &old[start..];
        let new = &new[start..];
        let end = old
            .iter()
            .rev()
            .zip(new.iter().rev())
            .take_while(shared)
            .count();
        (&old[..old.len() - end], &new[..new.len() - end])
    }
}

/// What is known of a stack's stored revisions without loading one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RevisionHead {
    pub number: u32,
    pub digest: Checksum,
    pub last_healthy: Option<u32>,
    /// Bit `n` is set if the revision `n` before this one was seen healthy.
    recently_healthy: u16,
}

impl RevisionHead {
    /// How many revisions before the head the store is sure to keep.
    const STORED_BEFORE: u32 = 10;

    pub fn new(number: u32, digest: Checksum, healthy: impl IntoIterator<Item = u32>) -> Self {
        let mut head = Self {
            number,
            digest,
            last_healthy: None,
            recently_healthy: 0,
        };
        for healthy in healthy {
            head.last_healthy = head.last_healthy.max(Some(healthy));
            if let Some(age) = number
                .checked_sub(healthy)
                .filter(|age| *age <= Self::STORED_BEFORE)
            {
                head.recently_healthy |= 1 << age;
            }
        }
        head
    }

    /// The head once a revision with this digest has been added.
    pub fn after(earlier: Option<Self>, digest: Checksum) -> Self {
        let number = earlier.map_or(1, |earlier| earlier.number + 1);
        Self::new(number, digest, earlier.into_iter().flat_map(Self::healthy))
    }

    pub fn record_healthy(&mut self) {
        self.last_healthy = Some(self.number);
        self.recently_healthy |= 1;
    }

    /// The stored revisions that were seen healthy, latest first.
    pub fn healthy(self) -> impl Iterator<Item = u32> {
        let ages =
            (0..=Self::STORED_BEFORE).filter(move |age| self.recently_healthy & (1 << age) != 0);
        self.last_healthy
            .into_iter()
            .chain(ages.map(move |age| self.number - age))
    }
}
