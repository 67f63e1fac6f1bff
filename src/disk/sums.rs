//! SHA-256 sums of files, and the lines in which `sha256sum` lists them.

use std::io::{self, Read};

use sha2::{Digest, Sha256};

use crate::object::Checksum;

/// Holds one block at a time, however large the file is.
pub fn checksum_of(mut file: impl Read) -> io::Result<Checksum> {
    let mut hasher = Sha256::new();
    let mut block = vec![0; 1 << 16];
    loop {
        match file.read(&mut block)? {
            0 => return Ok(Checksum(hasher.finalize().into())),
            length => hasher.update(&block[..length]),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct SumLine {
    pub name: String,
    pub sum: Checksum,
}

impl SumLine {
    /// Reads the forms of `sha256sum`, with and without `--tag`.
    pub fn parse(line: &str) -> Option<Self> {
        // A leading backslash says that the name has escapes.
        let escaped = line.strip_prefix('\\');
        let line = escaped.unwrap_or(line);
        let (name, hex) = match line.strip_prefix("SHA256 (") {
            Some(tagged) => tagged.rsplit_once(") = ")?,
            None => {
                let (hex, rest) = line.split_once(' ')?;
                (rest.strip_prefix([' ', '*']).unwrap_or(rest), hex)
            }
        };
        if name.is_empty() {
            return None;
        }
        let name = match escaped {
            Some(_) => name.replace("\\n", "\n").replace("\\\\", "\\"),
            None => name.to_owned(),
        };
        let sum = Checksum::parse(&format!("sha256:{}", hex.trim()))?;
        Some(Self { name, sum })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The SHA-256 of `abc`, from FIPS 180.
    const SUM: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    #[test]
    fn each_form_of_line_gives_its_name_and_sum() {
        let cases = [
            ("SUM  a b.yaml", Some("a b.yaml")),
            ("SUM *a.yaml", Some("a.yaml")),
            ("SUM a.yaml", Some("a.yaml")),
            ("SHA256 (a (1).yaml) = SUM", Some("a (1).yaml")),
            (r"\SUM  a\nb", Some("a\nb")),
            (r"SUM  a\nb", Some(r"a\nb")),
            ("SUM", None),
            ("SUM  ", None),
            ("ba78  a.yaml", None),
        ];
        let sum = checksum_of(&b"abc"[..]).unwrap();
        for (line, name) in cases {
            let expected = name.map(|name| SumLine {
                name: name.into(),
                sum,
            });
            assert_eq!(
                SumLine::parse(&line.replace("SUM", SUM)),
                expected,
                "{line}"
            );
        }
    }
}
