use std::path::{Path, PathBuf};

use fastrand::Rng;
use serde_json::{Value, json};

use super::parsed::Parsed;
use super::*;
use crate::diagnostic::Diagnostic;

const HEAD: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n";

fn read(text: &str) -> Parsed {
    Reader::new("/m/a.yaml", "default").read(text, &mut |_| true)
}

fn only_fault(text: &str) -> Diagnostic {
    let mut errors = read(text).errors;
    assert_eq!(errors.len(), 1, "{errors:?}");
    errors.remove(0)
}

fn value(text: &str) -> Value {
    Reader::new("f", "")
        .values(text)
        .unwrap_or_else(|errors| panic!("{errors:?} in\n{text}"))
        .remove(0)
}

fn forms(folder: &str) -> impl Iterator<Item = (PathBuf, Result<Vec<Value>, Vec<Diagnostic>>)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../shared/yaml-forms")
        .join(folder);
    let paths = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .filter(|path| !path.to_string_lossy().contains(".expected"))
        .map(|path| {
            let parsed = decode(std::fs::read(&path).unwrap()).map(|text| read(&text));
            let outcome = match parsed {
                Ok(parsed) if parsed.errors.is_empty() => Ok(parsed
                    .objects
                    .iter()
                    .map(|object| object.to_value(&object.declared))
                    .collect()),
                Ok(parsed) => Err(parsed.errors),
                Err(diagnostic) => Err(vec![diagnostic]),
            };
            (path, outcome)
        })
}

#[test]
#[ignore = "reads ../shared"]
fn the_forms_that_people_write_read_as_kubectl_reads_them() {
    let mut compared = 0;
    for (path, outcome) in forms("same") {
        let expected = std::fs::read(path.with_extension("expected.json")).unwrap();
        assert_eq!(
            outcome,
            Ok(serde_json::from_slice(&expected).unwrap()),
            "{path:?}"
        );
        compared += 1;
    }
    assert!(compared > 20);
}

#[test]
fn scalars_follow_yaml_1_1() {
    let read = value(
        "[0644, 0o644, 0089, 0x1F, 1_000, _10, 1e3, 1.0, 1.10, 12e4567, 1:30, yes, yEs, ~, '1']",
    );
    let expected = json!([
        420, 420, 89, 31, 1000, "_10", 1000, 1, 1.1, "12e4567", "1:30", true, "yEs", null, "1"
    ]);
    assert_eq!(read, expected);
}

#[test]
fn a_merge_overrides_keys_above_it_and_yields_to_keys_below() {
    let read = value("a: &a {p: 1, q: 1}\nb: &b {q: 2, r: 2}\nc: {p: 0, <<: [*a, *b], r: 3}");
    assert_eq!(read["c"], json!({"p": 1, "q": 1, "r": 3}));
}

#[test]
fn every_document_reports_its_own_faults_with_a_place() {
    let text = format!("{HEAD}data:\n  a: 1\n  b: no\n---\nkind: \"x\n---\n{HEAD}{HEAD}");
    let places: Vec<_> = read(&text)
        .errors
        .iter()
        .map(|diagnostic| diagnostic.place().unwrap())
        .collect();
    assert_eq!(
        places,
        [
            "/m/a.yaml:6:3",
            "/m/a.yaml:7:3",
            "/m/a.yaml:9:7",
            "/m/a.yaml:15:1"
        ]
    );
    assert_eq!(read(&text).errors[0].snippet.as_deref(), Some("  a: 1"));
}

#[test]
fn items_of_a_list_have_their_own_lines_and_take_its_kind() {
    let yaml = "apiVersion: v1\nitems:\n- metadata: {name: a}\n- metadata: {name: b}\nkind: ConfigMapList\n";
    let json = "{\"apiVersion\": \"v1\",\n\"items\": [\n{\"metadata\": {\"name\": \"a\"}},\n\
                {\"metadata\": {\"name\": \"b\"}}], \"kind\": \"ConfigMapList\"}";
    for text in [yaml, json] {
        let found: Vec<_> = read(text)
            .objects
            .iter()
            .map(|o| format!("{} {}", o.declared, o.origin))
            .collect();
        assert_eq!(
            found,
            [
                "ConfigMap/default/a /m/a.yaml:3",
                "ConfigMap/default/b /m/a.yaml:4"
            ]
        );
        assert_eq!(
            only_fault(&text.replace("\"b\"", "7").replace(": b", ": 7")).line,
            Some(4)
        );
    }
}

#[test]
fn no_fault_quotes_a_secret() {
    let head = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n";
    for text in [
        format!("{head}stringData: {{pin: 31337}}"),
        format!("{head}data:\n  pin: \"31337"),
        format!("{head}data:\n  x31337: a\n  x31337: b"),
        format!("{head}data:\n---\n  pin: 31337"),
        "apiVersion: v1\nkind: Secert\ndata:\n  pin: *31337".to_owned(),
        "apiVersion: v1\ndata:\n  pin: '31337".to_owned(),
        r#"{"apiVersion":"v1","data":{"pin":31337},"kind":"Secret","metadata":{"name":"s"}}"#
            .to_owned(),
    ] {
        let errors = format!("{:?}", read(&text).errors);
        assert!(
            errors.contains("message") && !errors.contains("31337"),
            "{errors}"
        );
    }
}

#[test]
fn limits_are_refused_by_name() {
    // Unoptimised, 200 levels need more than a test thread's stack.
    std::thread::Builder::new()
        .stack_size(8 << 20)
        .spawn(exceed_each_limit)
        .unwrap()
        .join()
        .unwrap();
}

fn exceed_each_limit() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        bomb += &format!(
            "a{level}: &a{level} [{}]\n",
            format!("*a{}, ", level - 1).repeat(9)
        );
    }
    assert!(only_fault(&bomb).message.contains("aliases"));
    let wide = format!(
        "a: &a {}\nb: [{}]",
        "x".repeat(100_000),
        "*a, ".repeat(20_000)
    );
    assert!(only_fault(&wide).message.contains("16 MiB"));
    for (open, close) in [("{\"a\":", "}"), ("{a: ", "}")] {
        let nested = |depth: usize| format!("{}1{}", open.repeat(depth), close.repeat(depth));
        assert!(value(&nested(200)).is_object());
        assert!(only_fault(&nested(201)).message.contains("200 levels"));
        assert!(only_fault(&nested(100_000)).message.contains("200 levels"));
    }
}

#[test]
fn text_saved_on_other_systems_reads_the_same_or_is_explained() {
    let text = format!("{HEAD}data:\n  a: |\n    é\n    b\n");
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let little: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [
        windows.into_bytes(),
        little.clone(),
        big,
        text.replace('\n', "\r").into_bytes(),
    ] {
        assert_eq!(decode(bytes).unwrap(), text);
    }
    assert!(decode(&little[2..]).unwrap_err().message.contains("UTF-16"));
    assert_eq!(decode(b"a: b\nc: caf\xe9").unwrap_err().line, Some(2));
    assert!(
        decode([HEAD.as_bytes(), &[0; 9]].concat())
            .unwrap_err()
            .message
            .contains("NUL")
    );
    assert!(
        only_fault(&format!("{HEAD}data:\n\u{a0}\u{a0}a: b"))
            .message
            .contains("no-break space")
    );
    assert!(
        only_fault(&format!("{HEAD}data: {{a: \"\u{85}\"}}"))
            .message
            .contains("U+0085")
    );
    for (pasted, remedy) in [
        (HEAD.replace("v1", "v1\nx:\u{a0}1"), "no-break space"),
        (format!("```yaml\n{HEAD}```"), "Markdown"),
        (
            "{\n  // a note\n  \"kind\": \"A\"\n}".to_owned(),
            "no comments",
        ),
    ] {
        assert!(
            only_fault(&pasted).remedy.unwrap().contains(remedy),
            "{pasted}"
        );
    }
    assert_eq!(
        read(&format!("{HEAD}\u{feff}---\n\u{feff}{HEAD}"))
            .objects
            .len(),
        2
    );
}

const PIECES: [&str; 56] = [
    "a",
    "yes",
    "n",
    "0644",
    "1",
    "e3",
    ".",
    "-",
    "--",
    "---",
    "...",
    " ",
    "  ",
    "\n",
    "\n",
    "\t",
    "\r",
    ":",
    ": ",
    "#",
    " #",
    "'",
    "\"",
    "\\",
    "<<",
    "~",
    "null",
    "=",
    "*",
    "&",
    "!",
    "!!int ",
    "|",
    ">",
    "%",
    "@",
    "`",
    "{",
    "}",
    "[",
    "]",
    ",",
    "?",
    "é",
    "😀",
    "\u{85}",
    "\u{a0}",
    "\u{2028}",
    "\u{feff}",
    "\u{7f}",
    "\0",
    "2024-01-02",
    "0x",
    "_",
    "&a ",
    "*a",
];

fn random_text(rng: &mut Rng) -> String {
    let text: String = (0..rng.usize(..5))
        .map(|_| PIECES[rng.usize(..PIECES.len())])
        .collect();
    if rng.usize(..200) == 0 {
        text.repeat(400)
    } else {
        text
    }
}

fn random_value(rng: &mut Rng, depth: usize) -> Value {
    match rng.usize(..if depth == 0 { 7 } else { 11 }) {
        0 => [Value::Null, true.into(), false.into()][rng.usize(..3)].clone(),
        1 => (rng.i64(..) >> rng.u32(..64)).into(),
        2 => scalar::whole_if_possible((rng.f64() - 0.5) * 10_f64.powi(rng.i32(-30..30))),
        3..7 => random_text(rng).into(),
        7 | 8 => (0..rng.usize(..4))
            .map(|_| random_value(rng, depth - 1))
            .collect(),
        _ => (0..rng.usize(..4))
            .map(|_| (random_text(rng), random_value(rng, depth - 1)))
            .collect(),
    }
}

fn random_object(rng: &mut Rng) -> Value {
    json!({"apiVersion": "a.test/v1", "kind": "A", "metadata": {"name": "a"}, "spec": random_value(rng, 4)})
}

#[test]
fn generated_objects_survive_print_and_read() {
    let mut rng = Rng::with_seed(4);
    for _ in 0..3000 {
        let object = random_object(&mut rng);
        let yaml = to_yaml(&object);
        assert_eq!(value(&yaml), object, "{yaml}");
        assert_eq!(
            serde_yaml::from_str::<Value>(&yaml).unwrap(),
            object,
            "{yaml}"
        );
        assert_eq!(value(&object.to_string()), object);
    }
}

#[test]
fn mutated_text_never_panics_and_every_fault_has_a_place() {
    let mut rng = Rng::with_seed(19);
    let mut refused = 0;
    for round in 0..6000 {
        let object = json!({"kind": "List", "items": [random_object(&mut rng)]});
        let object = if round % 3 == 0 {
            &object
        } else {
            &object["items"][0]
        };
        let mut bytes = if rng.bool() {
            to_yaml(object)
        } else {
            format!("{object:#}")
        }
        .into_bytes();
        for _ in 0..rng.usize(1..4) {
            let start = rng.usize(..=bytes.len());
            bytes.splice(
                start..bytes.len().min(start + rng.usize(..4)),
                random_text(&mut rng).bytes(),
            );
        }
        let errors =
            decode(bytes).map_or_else(|diagnostic| vec![diagnostic], |text| read(&text).errors);
        assert!(
            errors
                .iter()
                .all(|diagnostic| diagnostic.line >= Some(1) && diagnostic.column >= Some(1)),
            "{errors:?}"
        );
        refused += usize::from(!errors.is_empty());
    }
    assert!((1000..5900).contains(&refused), "{refused}");
}
