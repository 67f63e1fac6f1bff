//! A file on a server, of which only a few small pieces are read.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use http::{Method, StatusCode};

use super::budget::Budget;
use super::client::{Client, Request};
use super::failure::Failure;
use crate::config::HttpUrl;

/// Each block is a request.
const BLOCK: u64 = 4 << 10;

pub struct RemoteFile<'a> {
    client: &'a Client,
    url: &'a HttpUrl,
    position: u64,
    block: Block,
    failure: Option<Failure>,
}

struct Block {
    start: u64,
    bytes: Vec<u8>,
    file_size: u64,
}

impl<'a> RemoteFile<'a> {
    /// Reads the first block. `None` if the server sends only whole files.
    pub fn open(client: &'a Client, url: &'a HttpUrl) -> Result<Option<Self>, Failure> {
        Ok(Block::at(0, client, url)?.map(|block| Self {
            client,
            url,
            position: 0,
            block,
            failure: None,
        }))
    }

    pub fn size(&self) -> u64 {
        self.block.file_size
    }

    /// The block that was read last.
    pub fn block(&self) -> &[u8] {
        &self.block.bytes
    }

    /// Why a read has failed. A reader would take that for the fault of the file.
    pub fn into_failure(self) -> Option<Failure> {
        self.failure
    }

    fn read_block(&mut self) -> Result<(), Failure> {
        let block = Block::at(self.position, self.client, self.url)?;
        let block = block.filter(|block| block.file_size == self.size());
        self.block = block.ok_or_else(|| Failure::transient("the server sent another file"))?;
        Ok(())
    }
}

impl Block {
    fn at(start: u64, client: &Client, url: &HttpUrl) -> Result<Option<Self>, Failure> {
        let range = format!("bytes={start}-{}", start.saturating_add(BLOCK - 1));
        let request = Request {
            headers: &[("range", &range)],
            ..Request::new(Method::GET, url)
        };
        let (head, bytes) = client.transfer(&request, Path::new(""), |head| {
            let is_asked = head.first_byte() == Some(start)
                && head.content_length().is_none_or(|size| size <= BLOCK);
            Ok(is_asked.then(|| (Vec::new(), Budget::of_answer(BLOCK))))
        })?;
        // That is the answer for an empty file.
        if head.status != StatusCode::RANGE_NOT_SATISFIABLE {
            head.require_success()?;
        }
        Ok(bytes.zip(head.total_size()).map(|(bytes, file_size)| Self {
            start,
            bytes,
            file_size,
        }))
    }

    fn from(&self, position: u64) -> &[u8] {
        let offset = position.checked_sub(self.start);
        let rest = offset.and_then(|it| self.bytes.get(usize::try_from(it).ok()?..));
        rest.unwrap_or_default()
    }
}

impl Read for RemoteFile<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let is_due = self.position < self.size() && self.block.from(self.position).is_empty();
        if is_due && let Err(failure) = self.read_block() {
            return Err(io::Error::other(self.failure.insert(failure).clone()));
        }
        let length = self.block.from(self.position).read(buffer)?;
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for RemoteFile<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.size().checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
