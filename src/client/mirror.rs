//! A small collection, held in memory and kept up by a watch.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use super::connection::Connection;
use super::error::ApiError;
use super::watch::{Query, Watch};
use super::watch_stream::{Update, WatchEvent};
use crate::object::ObjectId;

/// The part of an object that a [`Mirror`] keeps. An update that leaves this part equal is no change.
pub trait Mirrored: DeserializeOwned + PartialEq {
    fn id(&self) -> ObjectId;
}

/// Empty until the first list is complete. During a later list, and after an error, it keeps its last
/// complete content.
pub struct Mirror<T> {
    watch: Watch<T>,
    content: MirrorContent<T>,
}

impl<T: Mirrored> Mirror<T> {
    pub fn new(connection: Connection, query: Query) -> Self {
        Self {
            watch: Watch::new(connection, query),
            content: MirrorContent::new(),
        }
    }

    /// Waits for a change, and names the object that was added, updated or deleted. After a list it names
    /// every object that is there, and returns even if there is none.
    ///
    /// After an error the next call lists afresh; the caller supplies the backoff. Cancelling loses nothing.
    pub async fn changed(&mut self) -> Result<Vec<ObjectId>, ApiError> {
        loop {
            let event = self.watch.next().await?;
            if let Some(changed) = self.content.apply(event) {
                return Ok(changed);
            }
        }
    }

    pub fn objects(&self) -> &BTreeMap<ObjectId, T> {
        &self.content.objects
    }
}

struct MirrorContent<T> {
    objects: BTreeMap<ObjectId, T>,
    /// The pages so far of a list that is not complete.
    pages: Vec<T>,
}

impl<T: Mirrored> MirrorContent<T> {
    fn new() -> Self {
        Self {
            objects: BTreeMap::new(),
            pages: Vec::new(),
        }
    }

    /// `None` if `objects` is as it was.
    fn apply(&mut self, event: WatchEvent<T>) -> Option<Vec<ObjectId>> {
        match event.collect(&mut self.pages, |item| item)? {
            Update::Listed(items) => {
                self.objects = items.into_iter().map(|item| (item.id(), item)).collect();
                Some(self.objects.keys().cloned().collect())
            }
            Update::Changed(item) => {
                let id = item.id();
                if self.objects.get(&id) == Some(&item) {
                    return None;
                }
                self.objects.insert(id.clone(), item);
                Some(vec![id])
            }
            Update::Deleted(item) => {
                let (id, _) = self.objects.remove_entry(&item.id())?;
                Some(vec![id])
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::WatchEvent::{Changed, Deleted, Listing, Page};
    use super::*;
    use crate::object::GroupKind;

    impl Mirrored for (char, u8) {
        fn id(&self) -> ObjectId {
            ObjectId::new(GroupKind::new("", "Node"), None, &self.0.to_string())
        }
    }

    #[test]
    fn only_a_complete_list_or_a_real_change_shows() {
        let page = |name, last| Page {
            items: vec![(name, 1)],
            last,
        };
        let mut content = MirrorContent::new();
        for (row, (event, changed, held)) in [
            (Listing, None, ""),
            (page('a', false), None, ""),
            (page('b', true), Some("ab"), "ab"),
            (Changed(('a', 1)), None, "ab"),
            (Changed(('a', 2)), Some("a"), "ab"),
            (Deleted(('z', 1)), None, "ab"),
            (Deleted(('b', 1)), Some("b"), "a"),
            // This list breaks off after one page.
            (Listing, None, "a"),
            (page('c', false), None, "a"),
            (Listing, None, "a"),
            (page('d', true), Some("d"), "d"),
        ]
        .into_iter()
        .enumerate()
        {
            let named = content.apply(event);
            let named = named.map(|ids| ids.iter().map(ObjectId::name).collect::<String>());
            assert_eq!(named.as_deref(), changed, "row {row}");
            let names: String = content.objects.keys().map(ObjectId::name).collect();
            assert_eq!(names, held, "row {row}");
        }
    }
}
