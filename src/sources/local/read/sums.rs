//! `SHA256SUMS`, which holds a stack back until a copy is whole.

use super::observer::Observer;
use crate::diagnostic::Diagnostic;
use crate::disk::SumLine;
use crate::object::{Checksum, text};
use crate::render::names::{self, SUMS};
use crate::render::{PathKind, ReadFailure};

/// Absolute paths in order, with what each must hash to.
pub struct Sums(Vec<(String, Checksum)>);

impl Sums {
    pub fn load(folder: &str, observer: &mut Observer) -> Result<Self, ReadFailure> {
        let path = names::join(folder, SUMS);
        let bytes = observer.load(&path)?.bytes;
        let text = text::decode(bytes).map_err(|error| error.in_file(&path))?;
        Ok(Self::parse(folder, &text)?)
    }

    fn parse(folder: &str, text: &str) -> Result<Self, Vec<Diagnostic>> {
        let path = names::join(folder, SUMS);
        let error = |message| {
            Diagnostic::new(message).with_remedy("write it with sha256sum in the stack's folder")
        };
        let mut sums = Vec::new();
        let mut errors = Vec::new();
        for (number, line) in (1..).zip(text.lines()) {
            if line.trim().is_empty() || line.starts_with('#') {
                continue;
            }
            let Some(SumLine { name, sum }) = SumLine::parse(line) else {
                errors.push(
                    error("this line is not a SHA-256 and a file name").at_line(&path, number),
                );
                continue;
            };
            let file = names::resolve(folder, &name);
            if names::below(&file, &names::resolve("/", folder)).is_none() {
                errors.push(
                    error("this file lies outside the stack's folder").at_line(&path, number),
                );
            } else if file != path {
                // `sha256sum * > SHA256SUMS` lists the list itself, which can never match.
                sums.push((file, sum));
            }
        }
        if !errors.is_empty() {
            return Err(errors);
        }
        if sums.is_empty() {
            return Err(vec![error("it lists no file").in_file(&path)]);
        }
        sums.sort();
        Ok(Self(sums))
    }

    pub fn lists(&self, path: &str) -> bool {
        self.0
            .binary_search_by(|(listed, _)| listed.as_str().cmp(path))
            .is_ok()
    }

    /// Why the stack must wait, if it must. `digest_as_read` gives the digest of a file as the stack has read it, so
    /// that what is checked is what is applied.
    pub fn mismatch(
        &self,
        folder: &str,
        observer: &mut Observer,
        digest_as_read: impl Fn(&str) -> Option<Checksum>,
    ) -> Result<Option<String>, ReadFailure> {
        let mut mismatches = Vec::new();
        for (path, expected) in &self.0 {
            let name = names::below(path, folder).unwrap_or(path);
            let mut found = digest_as_read(path);
            if found.is_none() && observer.track(folder, name, path) == PathKind::File {
                found = Some(observer.load(path)?.digest);
            }
            if found.is_none() {
                mismatches.push(format!("{name} is missing, but listed in {SUMS}"));
            } else if found != Some(*expected) {
                mismatches.push(format!("{name} does not match {SUMS}"));
            }
        }
        Ok(match &mismatches[..] {
            [] => None,
            [only] => Some(only.clone()),
            [first, rest @ ..] => Some(format!("{first}, and {} more differ", rest.len())),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_gives_paths_inside_its_folder_or_the_place_of_each_mistake() {
        let table = [
            ("HEX  b.yaml\nHEX *./a.yaml\n", "/m/s/a.yaml /m/s/b.yaml"),
            ("# made by make\n\nSHA256 (x/../a) = HEX\n", "/m/s/a"),
            ("HEX  /m/s/a\nHEX  SHA256SUMS\n", "/m/s/a"),
            (
                "HEX  a\nHEX  ../st/a\n",
                "/m/s/SHA256SUMS:2:1: this file lies outside the stack's folder",
            ),
            (
                "\nabc  a\n",
                "/m/s/SHA256SUMS:2:1: this line is not a SHA-256 and a file name",
            ),
            ("HEX  SHA256SUMS\n", "/m/s/SHA256SUMS: it lists no file"),
            ("", "/m/s/SHA256SUMS: it lists no file"),
        ];
        for (text, expected) in table {
            let describe =
                |error: Diagnostic| format!("{}: {}", error.place().unwrap(), error.message);
            let found: Vec<_> = match Sums::parse("/m/s", &text.replace("HEX", &"ab".repeat(32))) {
                Ok(sums) => sums.0.into_iter().map(|(path, _)| path).collect(),
                Err(errors) => errors.into_iter().map(describe).collect(),
            };
            assert_eq!(found.join(" "), expected, "{text}");
        }
    }
}
