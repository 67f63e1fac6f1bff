//! Files that hold a password or a token.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;

use super::failure::{Failure, OrFail};
use crate::object::text::decode;

const LARGEST_FILE: u64 = 4 << 20;

/// It has no `Debug`, so that no message can show it.
#[derive(Clone, PartialEq)]
pub enum Credentials {
    Password {
        user: String,
        password: String,
    },
    Token(String),
    /// What `az acr login` and the like store. A registry's token server gives a token for it.
    IdentityToken(String),
}

/// A file of keys or credentials that the config names, however it was saved.
pub fn read_text(path: &Path) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    let file = File::open(path).at(path)?;
    file.take(LARGEST_FILE).read_to_end(&mut bytes).at(path)?;
    decode(bytes).map_err(|error| Failure::transient(error.in_file(path).to_string()))
}

impl Credentials {
    /// It is read for each use, so a new password needs no reload.
    pub fn read(path: Option<&Path>) -> Result<Option<Self>, Failure> {
        let Some(path) = path else { return Ok(None) };
        let credentials = Self::parse(&read_text(path)?).ok_or_else(|| {
            let path = path.display();
            Failure::transient(format!(
                "{path} must hold one line: USER:PASSWORD, a token, or https://USER:PASSWORD@HOST"
            ))
        })?;
        Ok(Some(credentials))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let line = text.trim();
        if line.is_empty() || line.contains(char::is_control) {
            return None;
        }
        if let Some(("https" | "http", rest)) = line.split_once("://") {
            return Self::from_git_store(rest);
        }
        Some(match line.split_once(':') {
            Some((user, password)) => Self::Password {
                user: user.into(),
                password: password.into(),
            },
            None => Self::Token(line.into()),
        })
    }

    /// What `git credential-store` writes, after the scheme.
    fn from_git_store(rest: &str) -> Option<Self> {
        let (user, password) = rest.rsplit_once('@')?.0.split_once(':')?;
        let decoded = |text| {
            let text = percent_decode_str(text).decode_utf8().ok()?;
            (!text.contains(char::is_control)).then(|| text.into_owned())
        };
        Some(Self::Password {
            user: decoded(user)?,
            password: decoded(password)?,
        })
    }

    /// The value of an `Authorization` header.
    pub fn header(&self) -> String {
        match self {
            Self::Password { user, password } => {
                format!(
                    "Basic {}",
                    BASE64_STANDARD.encode(format!("{user}:{password}"))
                )
            }
            Self::Token(token) | Self::IdentityToken(token) => format!("Bearer {token}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_gives_its_header() {
        // The example of RFC 7617.
        let basic = "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==";
        for (text, expected) in [
            ("Aladdin:open sesame\n", Some(basic)),
            ("https://Aladdin:open%20sesame@host:8443\n", Some(basic)),
            ("  glpat-1\n", Some("Bearer glpat-1")),
            ("a:b\nc:d", None),
            ("https://a:b%0Ahost=other@host", None),
            ("\n", None),
        ] {
            let header = Credentials::parse(text).map(|parsed| parsed.header());
            assert_eq!(header.as_deref(), expected, "{text}");
        }
    }
}
