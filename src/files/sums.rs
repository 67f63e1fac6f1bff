//! `SHA256SUMS`, which holds a stack back until a copy is whole.

use super::names::{self, SUMS};
use super::observer::{Kind, Observer};
use super::read::Unread;
use crate::object::{Checksum, Diagnostic, text};

/// Absolute paths in order, with what each must hash to.
pub struct Sums(Vec<(String, Checksum)>);

impl Sums {
    pub fn load(folder: &str, observer: &mut Observer) -> Result<Self, Unread> {
        let path = names::join(folder, SUMS);
        let text = text::decode(observer.load(&path)?.bytes)
            .map_err(|diagnostic| diagnostic.in_file(&path))?;
        let refusal = |message| {
            Diagnostic::new(message)
                .in_file(&path)
                .with_remedy("write it with sha256sum in the stack's folder")
        };
        let (mut sums, mut diagnostics) = (Vec::new(), Vec::new());
        for (number, line) in (1..)
            .zip(text.lines())
            .filter(|(_, line)| !line.trim().is_empty() && !line.starts_with('#'))
        {
            let placed = |message| Diagnostic {
                line: Some(number),
                column: Some(1),
                ..refusal(message)
            };
            match parse(line).map(|(name, sum)| (names::resolve(folder, &name), sum)) {
                None => diagnostics.push(placed("this line is not a SHA-256 and a file name")),
                Some((file, _)) if names::below(&file, &names::resolve("/", folder)).is_none() => {
                    diagnostics.push(placed("this file lies outside the stack's folder"));
                }
                // `sha256sum * > SHA256SUMS` lists the list itself, which can never match.
                Some((file, _)) if file == path => {}
                Some(entry) => sums.push(entry),
            }
        }
        if sums.is_empty() && diagnostics.is_empty() {
            diagnostics.push(refusal("it lists no file"));
        }
        sums.sort();
        if diagnostics.is_empty() {
            Ok(Self(sums))
        } else {
            Err(diagnostics.into())
        }
    }

    pub fn lists(&self, path: &str) -> bool {
        self.0
            .binary_search_by(|(listed, _)| listed.as_str().cmp(path))
            .is_ok()
    }

    /// Why the stack must wait, if it must. `taken` gives the digest of a file as the stack has read
    /// it, so that what is checked is what is applied.
    pub fn objection(
        &self,
        folder: &str,
        observer: &mut Observer,
        taken: impl Fn(&str) -> Option<Checksum>,
    ) -> Result<Option<String>, Unread> {
        let mut wrong = Vec::new();
        for (path, expected) in &self.0 {
            let name = names::below(path, folder).unwrap_or(path);
            let found = match taken(path) {
                None if observer.track(folder, name, path) == Kind::File => {
                    Some(observer.load(path)?.digest)
                }
                found => found,
            };
            if found != Some(*expected) {
                wrong.push((
                    name,
                    if found.is_some() {
                        "does not match"
                    } else {
                        "is missing, but listed in"
                    },
                ));
            }
        }
        Ok(wrong.first().map(|(name, how)| match wrong.len() - 1 {
            0 => format!("{name} {how} {SUMS}"),
            more => format!("{name} {how} {SUMS}, and {more} more differ"),
        }))
    }
}

/// The forms of `sha256sum`, with and without `--tag`.
fn parse(line: &str) -> Option<(String, Checksum)> {
    let plain = line.strip_prefix('\\').unwrap_or(line);
    let (hex, name) = match plain.strip_prefix("SHA256 (") {
        Some(tagged) => tagged.rsplit_once(") = ").map(|(name, hex)| (hex, name))?,
        None => plain
            .split_once(' ')
            .map(|(hex, name)| (hex, name.strip_prefix([' ', '*']).unwrap_or(name)))?,
    };
    let name = if plain == line {
        name.to_owned()
    } else {
        name.replace("\\n", "\n").replace("\\\\", "\\")
    };
    Some((name, Checksum::parse(&format!("sha256:{}", hex.trim()))?))
        .filter(|(name, _)| !name.is_empty())
}
