//! git's objects, read without git. A part is one object, with its header, under its id.

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};

use super::git_signature::{Signed, header};
use crate::config::{GitSource, Source, is_commit_id};
use crate::sources::remote::parts::{Floor, Parts, forged};
use crate::transfer::Failure;

/// Each is a part, and the dates of two commits nearly always tell their order.
const MOST_ANCESTORS: usize = 500;
/// The kernel's own limit.
const MOST_LINKS: usize = 40;

pub struct Commit<'a> {
    parts: Parts<'a>,
    id: String,
    tree: String,
}

struct Object {
    kind: String,
    content: Vec<u8>,
}

impl<'a> Commit<'a> {
    /// `offer` is a commit, or a tag of one. A tag with no signature stands on its commit's.
    pub fn open(
        source: &Source,
        git: &GitSource,
        offer: &str,
        parts: Parts<'a>,
        scratch: &Path,
    ) -> Result<(Floor, Self), Failure> {
        let (mut id, mut found) = (offer.to_owned(), object(parts, offer)?);
        let mut signed = None;
        if found.kind == "tag" {
            signed = Signed::tag(&found.content);
            let name = header(&found.content, "tag ");
            let wanted = git.tag.as_ref().map(|tag| tag.as_str());
            if signed.is_some() && wanted.is_some_and(|wanted| name.as_deref() != Some(wanted)) {
                return Err(forged());
            }
        }
        while found.kind == "tag" {
            id = header(&found.content, "object ").ok_or_else(forged)?;
            found = object(parts, &id)?;
        }
        let is_other = |pinned: &String| !pinned.eq_ignore_ascii_case(&id);
        if found.kind != "commit" || git.commit.as_ref().is_some_and(is_other) {
            return Err(forged());
        }
        let signed = signed.or_else(|| Signed::commit(&found.content, id.len()));
        let signed = signed.ok_or_else(|| Failure::refused("it is not signed"))?;
        signed.check(&source.verify, scratch)?;
        let reached = Floor {
            revision: id.clone(),
            created: signed.date,
            ..Floor::default()
        };
        let tree = header(&found.content, "tree ").ok_or_else(forged)?;
        Ok((reached, Self { parts, id, tree }))
    }

    pub fn descends_from(&self, ancestor: &str) -> bool {
        let (mut ahead, mut seen) = (VecDeque::from([self.id.clone()]), BTreeSet::new());
        while let Some(id) = ahead.pop_front().filter(|_| seen.len() < MOST_ANCESTORS) {
            if id == ancestor {
                return true;
            }
            if seen.insert(id.clone())
                && let Ok(commit) = object(self.parts, &id)
            {
                let text = String::from_utf8_lossy(&commit.content);
                let headers = text.lines().take_while(|line| !line.is_empty());
                ahead.extend(headers.filter_map(|it| Some(it.strip_prefix("parent ")?.into())));
            }
        }
        false
    }

    /// Follows links as the kernel would in a snapshot.
    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Failure> {
        let steps = |path: &str| path.rsplit('/').map(String::from).collect::<Vec<_>>();
        let mut ahead = steps(&path.to_string_lossy());
        let (mut folders, mut links) = (vec![self.tree.clone()], 0);
        while let Some((step, folder)) = ahead.pop().zip(folders.last()) {
            match step.as_str() {
                "" | "." => continue,
                ".." => {
                    folders.pop();
                    continue;
                }
                _ => {}
            }
            let Some((mode, id)) = self.entry(folder, &step)? else {
                break;
            };
            match mode.trim_start_matches('0') {
                "40000" => folders.push(id),
                "120000" => {
                    let target = object(self.parts, &id)?.content;
                    links += 1;
                    if target.starts_with(b"/") || links > MOST_LINKS {
                        break;
                    }
                    ahead.extend(steps(&String::from_utf8_lossy(&target)));
                }
                file if file.starts_with("100") && ahead.is_empty() => {
                    return Ok(Some(object(self.parts, &id)?.content));
                }
                _ => break,
            }
        }
        Ok(None)
    }

    /// The mode and the id of a tree's entry, which git stores as `MODE NAME`, a NUL and the id in binary.
    fn entry(&self, tree: &str, name: &str) -> Result<Option<(String, String)>, Failure> {
        let content = object(self.parts, tree)?.content;
        let mut rest = &content[..];
        while let Some(end) = rest.iter().position(|byte| *byte == 0) {
            let head = String::from_utf8_lossy(&rest[..end]);
            let split = rest[end + 1..].split_at_checked(tree.len() / 2);
            let (id, after) = split.ok_or_else(forged)?;
            if let Some((mode, _)) = head.split_once(' ').filter(|(_, found)| *found == name) {
                return Ok(Some((mode.into(), hex::encode(id))));
            }
            rest = after;
        }
        Ok(None)
    }
}

fn object(parts: Parts, id: &str) -> Result<Object, Failure> {
    if !is_commit_id(id) {
        return Err(forged());
    }
    let bytes = parts.read(id)?;
    let algorithm = match id.len() {
        40 => &SHA1_FOR_LEGACY_USE_ONLY,
        _ => &SHA256,
    };
    if hex::encode(digest(algorithm, &bytes)) != id {
        return Err(forged());
    }
    let end = bytes.iter().position(|byte| *byte == 0);
    let (head, content) = bytes.split_at(end.ok_or_else(forged)? + 1);
    let head = String::from_utf8_lossy(head);
    Ok(Object {
        kind: head.split(' ').take(1).collect(),
        content: content.into(),
    })
}
