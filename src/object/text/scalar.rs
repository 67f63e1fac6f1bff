//! The type of an unquoted scalar, by the YAML 1.1 rules that kubectl follows.

use serde_json::Value;

/// The typed value of a plain scalar, or `None` for a string. An infinity is returned as a float, for the caller to
/// refuse.
pub fn resolve(text: &str) -> Option<Typed> {
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Typed::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            Typed::Bool(true)
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            Typed::Bool(false)
        }
        ".nan" | ".NaN" | ".NAN" => Typed::Float(f64::NAN),
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => return None,
        _ if matches!(unsigned(text), ".inf" | ".Inf" | ".INF") => Typed::Float(f64::INFINITY),
        _ if text.starts_with('.') => float(text)?,
        _ => {
            let digits = text.replace('_', "");
            integer(&digits).or_else(|| float(&digits))?
        }
    })
}

#[derive(Clone, Copy)]
pub enum Typed {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
}

impl Typed {
    /// The value, or `None` for what JSON cannot hold.
    pub fn value(self) -> Option<Value> {
        match self {
            Self::Null => Some(Value::Null),
            Self::Bool(flag) => Some(flag.into()),
            Self::Integer(number) => Some(number.into()),
            Self::Float(number) => number.is_finite().then(|| whole_if_possible(number)),
        }
    }

    /// The scalar as a map's key, where fractions get single precision.
    pub fn key(self) -> Option<String> {
        match self {
            Self::Null => None,
            Self::Bool(flag) => Some(flag.to_string()),
            Self::Integer(number) => Some(number.to_string()),
            // Beyond this range kubectl writes an exponent, which nobody means as a key.
            Self::Float(number) => (number == 0.0 || (1e-4..1e6).contains(&number.abs()))
                .then(|| (number as f32).to_string()),
        }
    }
}

/// Makes a whole number of a float if it can. `1.0` is sent as `1`.
pub fn whole_if_possible(number: f64) -> Value {
    let whole = (number.fract() == 0.0)
        .then(|| number.to_string().parse::<i64>().ok())
        .flatten();
    whole.map_or_else(|| number.into(), Value::from)
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

fn integer(text: &str) -> Option<Typed> {
    let body = unsigned(text);
    let (radix, digits) = match body.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &body[2..]),
        [b'0', b'o' | b'O', ..] => (8, &body[2..]),
        [b'0', b'b' | b'B', ..] => (2, &body[2..]),
        [b'0', _, ..] => (8, &body[1..]),
        _ => (10, body),
    };
    let size = u64::from_str_radix(digits, radix)
        .ok()
        .filter(|_| !digits.starts_with('+'))?;
    let number = if text.starts_with('-') {
        -i128::from(size)
    } else {
        i128::from(size)
    };
    match i64::try_from(number) {
        Ok(number) => Some(Typed::Integer(number)),
        Err(_) => (body == text).then_some(Typed::Float(size as f64)),
    }
}

fn float(text: &str) -> Option<Typed> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
        .map(Typed::Float)
}
