//! The apiserver prints some values as Go source. This says them as YAML's users know them.

/// `&value.valueUnstructured{Value:8080}` becomes `the number 8080`.
pub fn without_go_syntax(message: &str) -> String {
    const START: &str = "&value.valueUnstructured{Value:";
    let mut plain = String::new();
    let mut rest = message;
    while let Some((before, after)) = rest.split_once(START) {
        let length = length_of_value(after);
        plain += before;
        plain += &in_words(&after[..length]);
        rest = after.get(length + 1..).unwrap_or_default();
    }
    // The same value, where the server prints it with `%v`.
    let plain = plain + rest;
    match plain.split_once("got &{") {
        Some((before, after)) => {
            let length = length_of_value(after);
            let rest = after.get(length + 1..).unwrap_or_default();
            format!(
                "{before}got {}{}",
                in_words(&after[..length]),
                without_go_syntax(rest)
            )
        }
        None => plain,
    }
}

/// The length of a value, up to the brace that closes the one before `text`.
fn length_of_value(text: &str) -> usize {
    let mut depth = 0;
    let mut is_quoted = false;
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        match character {
            '\\' if is_quoted => {
                characters.next();
            }
            '"' => is_quoted = !is_quoted,
            '{' if !is_quoted => depth += 1,
            '}' if !is_quoted && depth == 0 => return at,
            '}' if !is_quoted => depth -= 1,
            _ => {}
        }
    }
    text.len()
}

fn in_words(value: &str) -> String {
    match value {
        "true" | "false" => format!("the boolean {value}"),
        _ if value.starts_with("map[") => "a map".into(),
        _ if value.starts_with('[') => "a list".into(),
        _ if value.parse::<f64>().is_ok() => format!("the number {value}"),
        _ => format!("the text {value}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_said_in_words() {
        for (go, words) in [
            ("&value.valueUnstructured{Value:8080}", "the number 8080"),
            ("&value.valueUnstructured{Value:true}", "the boolean true"),
            (
                r#"&value.valueUnstructured{Value:"a\"}"}"#,
                r#"the text "a\"}""#,
            ),
            (
                r#"&value.valueUnstructured{Value:map[string]interface {}{"a":1}}"#,
                "a map",
            ),
            (
                r#"&value.valueUnstructured{Value:[]interface {}{"a"}}"#,
                "a list",
            ),
            ("&{map[name:web]}", "a map"),
            ("&{sh -c}", "the text sh -c"),
            ("string", "string"),
        ] {
            assert_eq!(
                without_go_syntax(&format!(".a: got {go} .b: got {go}")),
                format!(".a: got {words} .b: got {words}")
            );
        }
    }
}
