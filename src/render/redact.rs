//! Programs quote their input when they complain. This takes the secret values out again.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::job::Input;
use crate::files::names;
use crate::object::MASK;
use crate::object::text::{Reader, decode};

const MAX_LENGTH: usize = 600;
/// Programs cut long values short, so any run of this many characters gives one away.
const TELLING: usize = 6;

/// The values in one input that may be secret, as they are and in base64.
pub fn secret_values(input: &Input, bytes: Vec<u8>) -> Vec<String> {
    let (mut values, decrypted) = (Vec::new(), input.encrypted.is_some());
    let Ok(text) = decode(bytes) else { return values };
    let name = names::split(&input.path).1;
    let structured = names::manifest_stem(name).is_some() || names::KUSTOMIZATIONS.contains(&name);
    match structured.then(|| Reader::new("", "").values(&text)) {
        Some(Ok(documents)) => {
            documents.iter().for_each(|document| collect(document, decrypted, &mut values))
        }
        // A template holds words that any complaint might use, and its values come from elsewhere.
        Some(Err(_)) if !decrypted && (text.contains("{{") || !text.contains("Secret")) => {}
        None if !decrypted && !input.plain_secret => {}
        _ => values.extend(
            text.lines()
                .map(|line| line.split_once(['=', ':']).map_or(line, |pair| pair.1).trim().to_owned()),
        ),
    }
    let encoded: Vec<_> = values.iter().map(|value| BASE64_STANDARD.encode(value)).collect();
    values.into_iter().chain(encoded).filter(|value| !value.is_empty()).collect()
}

fn collect(value: &Value, secret: bool, values: &mut Vec<String>) {
    match value {
        Value::Object(entries) => {
            let is_object = entries.contains_key("kind") && entries.contains_key("apiVersion");
            for (key, inner) in entries {
                let lower = key.to_lowercase();
                let telling =
                    ["password", "token", "stringdata", "literals"].iter().any(|word| lower.contains(word));
                let identity = is_object && matches!(&**key, "kind" | "apiVersion" | "metadata");
                collect(
                    inner,
                    secret && !identity || telling || key == "data" && value["kind"] == "Secret",
                    values,
                );
            }
        }
        Value::Array(items) => items.iter().for_each(|item| collect(item, secret, values)),
        Value::String(text) if secret => {
            values.extend(
                [text.as_str()].into_iter().chain(text.split_once('=').map(|pair| pair.1)).map(Into::into),
            );
        }
        Value::Number(number) if secret => values.push(number.to_string()),
        _ => {}
    }
}

pub fn complaint(said: &str, secrets: &[String]) -> String {
    let is_noise = |line: &&str| {
        line.starts_with("# Warning") || line.starts_with("level=") || line.starts_with("Use --debug")
    };
    let words = said.lines().filter(|line| !is_noise(line)).flat_map(str::split_whitespace);
    let line = words.collect::<Vec<_>>().join(" ");
    let mut line = line.trim_start_matches("Error: ");
    if !secrets.is_empty() {
        // Whole objects are dumped in forms that no search would find a value in.
        let dumps =
            ["{", "map[", "[]byte", "[]uint8", "apiVersion:"].iter().filter_map(|start| line.find(start));
        line = &line[..dumps.min().unwrap_or(line.len())];
    }
    let characters: Vec<char> = line.chars().collect();
    let mut hidden = vec![false; characters.len()];
    // The cause comes last in a chain of errors, so a long one loses its middle.
    let cut = MAX_LENGTH / 3..characters.len().saturating_sub(MAX_LENGTH * 2 / 3);
    for start in (0..characters.len()).filter(|at| !cut.contains(&(at + TELLING)) || !cut.contains(at)) {
        let ahead: String = characters[start..].iter().take(TELLING).collect();
        let begins_word = start == 0 || !characters[start - 1].is_alphanumeric();
        for secret in secrets {
            let whole = ahead
                .strip_prefix(&**secret)
                .filter(|rest| begins_word && !rest.starts_with(char::is_alphanumeric));
            if whole.is_some() {
                hidden[start..start + secret.chars().count()].fill(true);
            } else if start + TELLING <= characters.len() && secret.contains(&ahead) {
                hidden[start..start + TELLING].fill(true);
            }
        }
    }
    let mut out = String::new();
    for (at, character) in characters.into_iter().enumerate() {
        match hidden[at] {
            _ if cut.contains(&at) => out.push_str(if at == cut.start { " … " } else { "" }),
            true if at > 0 && hidden[at - 1] => {}
            true => out.push_str(MASK),
            false => out.push(character),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_cut_and_dumped_values_are_taken_out() {
        let secrets = ["correct-horse-battery".to_owned(), "4711".to_owned()];
        let said = "Error: line 47110: cannot use `correct...` or\n 4711 in map[a:[99 111]]";
        assert_eq!(complaint(said, &secrets), "line 47110: cannot use `***...` or *** in ");
    }
}
