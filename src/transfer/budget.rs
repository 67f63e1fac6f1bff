//! How much one transfer may bring in.

use std::path::Path;

use super::failure::{Failure, OrFail};
use crate::disk::Allowance;

#[derive(Clone, Copy)]
pub struct Budget<'a> {
    /// The most bytes, with what has `arrived`.
    limit: u64,
    /// The bytes from earlier transfers of the same file.
    arrived: u64,
    /// `None` for an answer that is not kept. A report must go out even from a full disk.
    folder: Option<&'a Path>,
}

impl<'a> Budget<'a> {
    pub fn of_answer(limit: u64) -> Self {
        Self {
            limit,
            arrived: 0,
            folder: None,
        }
    }

    /// The budget for what is kept in `folder`, and so needs room there too.
    pub fn of_copy(folder: &'a Path, limit: u64, arrived: u64) -> Self {
        Self {
            limit,
            arrived,
            folder: Some(folder),
        }
    }

    /// The most that the transfer may bring in all, now that it has `written` so much.
    pub fn most(&self, written: u64) -> Result<u64, Failure> {
        let room = match self.folder {
            Some(folder) => Allowance(folder).total(self.arrived + written).at(folder)?,
            None => u64::MAX,
        };
        Ok(room.min(self.limit).saturating_sub(self.arrived))
    }

    /// The failure for a transfer of this size, which is more than it may bring.
    pub fn refusal(&self, size: u64) -> Failure {
        if self.arrived.saturating_add(size) <= self.limit {
            return Failure::no_room(&Allowance::refusal().to_string());
        }
        Failure::too_large(self.limit)
    }
}
