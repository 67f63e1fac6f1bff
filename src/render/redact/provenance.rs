//! The text of a render's inputs, sorted by whether it may be shown. All of it is kept in lower case, and
//! questions are asked in lower case.

use std::collections::HashSet;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};

/// The words of the errors of helm, kustomize and Go. A word that is missing here is only masked more often.
const PROGRAM_WORDS: &str = include_str!("program_words.txt");

/// The shortest run that is masked. Programs cut long values short, so any run of this many characters gives one away.
const TELLING_RUN: usize = 6;
/// A shorter word is part of too many others, and a shorter number is more likely a line or an index.
const TELLING_WORD: usize = 4;
/// A shorter value may be a phrase that the program uses too, such as "not found".
const TELLING_VALUE: usize = 12;

pub struct Provenance {
    /// Words that are shown wherever they stand: those of keys, paths and schemas, and the programs' own.
    names: HashSet<String>,
    /// Templates and manifests, one text a line. A weak password can be one of their words by chance.
    public: String,
    /// One value a line.
    secret: String,
}

impl Provenance {
    pub fn new() -> Self {
        let names = PROGRAM_WORDS
            .split_whitespace()
            .map(str::to_owned)
            .collect();
        Self {
            names,
            public: String::new(),
            secret: String::new(),
        }
    }

    pub fn add_name(&mut self, name: &str) {
        let name = name.to_ascii_lowercase();
        self.names
            .extend(words(&name).map(|word| name[word].to_owned()));
        self.add_public(&name);
    }

    pub fn add_public(&mut self, text: &str) {
        push_line(&mut self.public, text);
    }

    /// Adds a secret value, also in base64, and decoded if it is base64, as on its way into or out of a Secret.
    pub fn add_secret(&mut self, value: &str) {
        push_line(&mut self.secret, value);
        if value.len() >= TELLING_WORD {
            push_line(&mut self.secret, &BASE64_STANDARD.encode(value));
        }
        if let Some(decoded) = BASE64_STANDARD
            .decode(value)
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok())
        {
            push_line(&mut self.secret, &decoded);
        }
    }

    pub(super) fn is_name(&self, word: &str) -> bool {
        self.names.contains(word)
    }

    pub(super) fn is_public(&self, phrase: &str) -> bool {
        has_phrase(&self.public, phrase)
    }

    pub(super) fn is_whole_value(&self, word: &str) -> bool {
        self.secret.lines().any(|value| value == word)
    }

    pub(super) fn is_secret_word(&self, word: &str) -> bool {
        if word.len() < TELLING_WORD {
            return word.parse::<u32>().is_err() && has_phrase(&self.secret, word);
        }
        let run = TELLING_RUN.min(word.len());
        let mut runs = (0..=word.len() - run).filter_map(|start| word.get(start..start + run));
        self.secret.contains(word) || runs.any(|run| self.secret.contains(run))
    }

    /// Whether this is a secret pair: two words with what parts them. This finds a secret made of innocent words, such
    /// as `my-secret-key`.
    pub(super) fn is_secret_pair(&self, pair: &str) -> bool {
        let is_program_word =
            |word: &str| PROGRAM_WORDS.split_whitespace().any(|known| known == word);
        let is_program_phrase =
            pair.contains(' ') && words(pair).all(|word| is_program_word(&pair[word]));
        !is_program_phrase && has_phrase(&self.secret, pair) && !self.is_public(pair)
    }

    pub(super) fn whole_values_in(&self, line: &str) -> Vec<Range<usize>> {
        let has_odd_symbol = |value: &str| value.contains(|c: char| "!#$%&*+?@^|~".contains(c));
        let is_telling = |value: &&str| {
            value.len()
                >= if has_odd_symbol(value) {
                    TELLING_WORD
                } else {
                    TELLING_VALUE
                }
        };
        let values = self.secret.lines().filter(is_telling);
        let found = values.flat_map(|value| line.match_indices(value));
        found
            .filter(|(_, value)| !self.is_public(value))
            .map(|(at, value)| at..at + value.len())
            .collect()
    }
}

/// Runs of letters and digits.
pub(super) fn words(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(|word| {
            let start = word.as_ptr().addr() - text.as_ptr().addr();
            start..start + word.len()
        })
}

/// The text on one line, with single spaces. An escaped line end would otherwise join the word after it.
pub(super) fn fold(text: &str) -> String {
    let text = text
        .replace("\\n", " ")
        .replace("\\t", " ")
        .replace("\\r", " ");
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn push_line(lines: &mut String, text: &str) {
    lines.push_str(&fold(text).to_ascii_lowercase());
    lines.push('\n');
}

/// Whether the text has the phrase as whole words.
fn has_phrase(text: &str, phrase: &str) -> bool {
    text.match_indices(phrase).any(|(at, _)| {
        !text[..at].ends_with(char::is_alphanumeric)
            && !text[at + phrase.len()..].starts_with(char::is_alphanumeric)
    })
}
