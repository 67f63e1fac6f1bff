//! Known values that must not be shown, and how to find them in other text.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{PoisonError, RwLock};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::mask::MASK;

/// A shorter value is part of too many words, so it counts only as a whole one.
const TELLING_LENGTH: usize = 4;

/// A set of secret values. It has no `Debug`. Case is ignored, since a value may end up in a name in lower case.
#[derive(Default)]
pub struct PrivateValues(BTreeSet<String>);

/// What the config has brought encrypted. Any program may quote its flags and addresses, so the whole process hides them.
static CONCEALED: RwLock<PrivateValues> = RwLock::new(PrivateValues(BTreeSet::new()));

/// Keeps the values out of the log and the status from now on.
pub fn conceal(values: PrivateValues) {
    let concealed = CONCEALED.write();
    concealed
        .unwrap_or_else(PoisonError::into_inner)
        .extend(values);
}

/// Masks what [`conceal`] was given.
pub fn mask_concealed(text: &mut String) {
    let values = CONCEALED.read().unwrap_or_else(PoisonError::into_inner);
    if !values.0.is_empty() {
        *text = values.masked(text);
    }
}

impl PrivateValues {
    /// Adds a value, each of its lines, and the forms that it takes in base64 and between quotes.
    pub fn insert(&mut self, value: &str) {
        let quoted = serde_json::Value::from(value).to_string();
        let mut forms = vec![value.trim(), &quoted[1..quoted.len() - 1]];
        let lines = value.lines().map(str::trim);
        forms.extend(lines.filter(|line| line.len() >= TELLING_LENGTH));
        let encoded = BASE64_STANDARD.encode(value);
        forms.push(&encoded);
        forms.retain(|form| !form.is_empty());
        self.0
            .extend(forms.into_iter().map(str::to_ascii_lowercase));
    }

    /// Adds a value from a Secret's `data`.
    pub fn insert_base64(&mut self, encoded: &str) {
        self.insert(encoded);
        if let Ok(Ok(text)) = BASE64_STANDARD.decode(encoded).map(String::from_utf8) {
            self.insert(&text);
        }
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn occur_in(&self, text: &str) -> bool {
        !self.spans_in(text).is_empty()
    }

    /// The text with a mask in place of each.
    pub fn masked(&self, text: &str) -> String {
        let mut spans = self.spans_in(text);
        spans.sort_by_key(|span| span.start);
        let mut shown = String::new();
        let mut passed = 0;
        for span in spans {
            if span.start >= passed {
                shown.extend([&text[passed..span.start], MASK]);
            }
            passed = passed.max(span.end);
        }
        shown + &text[passed..]
    }

    fn spans_in(&self, text: &str) -> Vec<Range<usize>> {
        let text = text.to_ascii_lowercase();
        let is_whole_word = |span: &Range<usize>| {
            !text[..span.start].ends_with(char::is_alphanumeric)
                && !text[span.end..].starts_with(char::is_alphanumeric)
        };
        let found = self.0.iter().flat_map(|value| text.match_indices(value));
        found
            .map(|(at, value)| at..at + value.len())
            .filter(|span| span.len() >= TELLING_LENGTH || is_whole_word(span))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_in_each_form_that_a_message_gives_it() {
        let mut values = PrivateValues::default();
        for value in ["Hunter2", "eu", "say \"ah\"", "line one\nline two\n", ""] {
            values.insert(value);
        }
        values.insert_base64("c3dvcmRmaXNo");
        for (text, shown) in [
            ("web-hunter2-0 and SHVudGVyMg==", "web-***-0 and ***"),
            ("queue in eu-west", "queue in ***-west"),
            (r#"Invalid value: "say \"ah\"""#, r#"Invalid value: "***""#),
            ("é line two", "é ***"),
            ("swordfish", "***"),
            ("nothing here", "nothing here"),
        ] {
            assert_eq!(values.masked(text), shown);
            assert_eq!(values.occur_in(text), text != shown);
        }
    }
}
