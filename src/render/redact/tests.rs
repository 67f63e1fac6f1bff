use serde_json::json;

use super::*;
use crate::render::input::InputKind;

fn chart() -> Provenance {
    let mut provenance = Provenance::new();
    provenance.add_name("shop/templates/web.yaml");
    let template =
        "{{ required \"ingress.host must be set for this site\" .Values.ingress.host }} postgres";
    provenance.add_input(InputKind::Template, template.into(), false);
    provenance.add_values(&json!({
        "admin": {"login": "admin", "phrase": "correct horse battery", "pin": 7_654_321, "word": "postgres"},
        "odd": "p@ss!w0rd#",
        "symbols": "#?!&",
        "plain": "the-secret-value",
        "innocent": ["site", "string", "shop", "host", "does not", 3],
    }));
    provenance
}

#[test]
fn a_value_is_masked_in_every_form() {
    for (stderr, shown) in [
        ("cannot use `correct...` here", "cannot use `***...` here"),
        ("bad CORRECT HORSE BATTERY", "bad ***"),
        (
            "bad \"p@ss!w0rd#\" and the-secret-value",
            "bad \"***\" and ***",
        ),
        ("bad 7654321 or 7.654321e+06", "bad *** or 7.***"),
        ("bad postgres or cG9zdGdyZXM=", "bad *** or ***"),
        ("bad p\0o\0s\0t\0g\0r\0e\0s\0", "bad ***"),
        (
            "bad [112 111] in map[a:[b] c:d]: {\"a\":{}} is wrong",
            "bad *** in ***: *** is wrong",
        ),
        (
            "from [patch: \"a: \\\"b\\\"\\nc\"]: wrong",
            "from [patch: ***]: wrong",
        ),
        ("bad #?!& here", "bad *** here"),
        ("range can't iterate over 3", "range can't iterate over ***"),
        (
            "execution error at (web.yaml:1:2): bad admin",
            "execution error at (web.yaml:1:2): bad ***",
        ),
        (
            "unknown anchor 'value' referenced",
            "unknown anchor '***' referenced",
        ),
        (
            "- at '/admin/login': 'admin' does not match pattern 'x'",
            "- at '/admin/login': '***' does not match pattern 'x'",
        ),
        (
            "- at '/admin/pin': maximum: got 7,654,321, want 9",
            "- at '/admin/pin': maximum: got ***, want 9",
        ),
        (
            "execution error at (web.yaml:1:2): bad sergtsop",
            "execution error at (web.yaml:1:2): bad ***",
        ),
    ] {
        assert_eq!(redact(stderr, &chart()), shown);
    }
}

#[test]
fn words_that_a_value_only_shares_stay() {
    for stderr in [
        "execution error at (shop/templates/web.yaml:3:3): ingress.host must be set for this site",
        "shop: - at '/admin/login': got string, want null or object",
        "at <.Values.ingress.host>: nil pointer evaluating interface {}.host",
        "line 3: wrong type for value; expected string; got map[string]interface {}",
        "the file does not exist",
    ] {
        assert_eq!(redact(stderr, &chart()), stderr);
    }
}

#[test]
fn a_long_complaint_keeps_its_start_and_its_cause() {
    let shown = redact(
        &format!("Error: first {} last", "é postgres ".repeat(500)),
        &chart(),
    );
    assert!(
        shown.starts_with("first é *** ") && shown.ends_with("*** last") && shown.len() < 620,
        "{shown}"
    );
}
