//! The addresses of servers. None holds a password, and none is shown with its query, which may hold a token.

use std::fmt;

use http::Uri;
use serde::{Deserialize, Serialize};

const HAS_CREDENTIALS: &str =
    "the URL holds a user or a password; put those in a file, such as `credentialsFile`";

/// Declares a checked text that the config shows as it was typed.
macro_rules! text_type {
    ($(#[$doc:meta])* $name:ident, $check:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = &'static str;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                $check(&text).map(|()| Self(text))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.0.split('?').next().unwrap_or_default())
            }
        }
    };
}

text_type!(
    /// A URL that starts with `https://` or `http://`.
    HttpUrl,
    check_http
);
text_type!(
    /// A URL of the form `oci://HOST/REPOSITORY`, with no tag.
    OciUrl,
    check_oci
);
text_type!(
    /// A repository's address: HTTP, SSH in either spelling, `git://`, or a local path.
    GitUrl,
    check_git
);
text_type!(
    /// The name of a branch or a tag, which git cannot take for a flag, a pattern or a refspec.
    RefName,
    check_ref
);

impl HttpUrl {
    /// The scheme, host and port.
    pub fn origin(&self) -> &str {
        let host = self.0.find("://").map_or(0, |scheme| scheme + 3);
        let end = self.0[host..].find(['/', '?', '#']);
        &self.0[..end.map_or(self.0.len(), |end| host + end)]
    }

    /// This URL, with more path at the end of its own.
    pub fn below(&self, path: &str) -> Result<Self, &'static str> {
        let (base, query) = self.0.split_at(self.0.find('?').unwrap_or(self.0.len()));
        format!("{}/{path}{query}", base.trim_end_matches('/')).try_into()
    }
}

impl OciUrl {
    /// The host, with its port.
    pub fn host(&self) -> &str {
        self.parts().0
    }

    pub fn repository(&self) -> &str {
        self.parts().1
    }

    fn parts(&self) -> (&str, &str) {
        let rest = self
            .as_str()
            .trim_start_matches("oci://")
            .trim_end_matches('/');
        rest.split_once('/').unwrap_or((rest, ""))
    }
}

impl GitUrl {
    pub fn as_http(&self) -> Option<HttpUrl> {
        without_user(&self.0).try_into().ok()
    }

    /// What git is given. With a user in the URL, it would pass over the one in `credentialsFile`.
    pub fn to_fetch(&self) -> String {
        without_user(self.as_str())
    }
}

/// Bitbucket and Azure DevOps offer addresses with the account's name before the host. Anywhere else, such a name is
/// most often a token.
fn without_user(text: &str) -> String {
    let plain = || {
        let (user, rest) = text.strip_prefix("https://")?.split_once('@')?;
        let is_name = user.len() <= 50
            && user
                .chars()
                .all(|c| c.is_alphanumeric() || "._-".contains(c));
        let is_offered = ["bitbucket.org/", "dev.azure.com/"]
            .iter()
            .any(|host| rest.starts_with(host));
        (is_name && is_offered).then(|| format!("https://{rest}"))
    };
    plain().unwrap_or_else(|| text.into())
}

fn check_http(text: &str) -> Result<(), &'static str> {
    check_server(
        text,
        &["https", "http"],
        "expected a URL such as https://host/path",
    )
    .map(drop)
}

fn check_oci(text: &str) -> Result<(), &'static str> {
    const EXPECTED: &str = "expected oci://HOST/REPOSITORY in lower case, with no tag or digest";
    let url = check_server(text, &["oci"], EXPECTED)?;
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "/._-".contains(c);
    let is_name = url.path().len() > 1 && url.path().chars().all(is_plain);
    let is_right = text.starts_with("oci://") && is_name && !text.contains(['?', '#']);
    is_right.then_some(()).ok_or(EXPECTED)
}

fn check_server(text: &str, schemes: &[&str], expected: &'static str) -> Result<Uri, &'static str> {
    let url: Uri = text.parse().map_err(|_| expected)?;
    let authority = url.authority().ok_or(expected)?;
    if authority.as_str().contains('@') {
        return Err(HAS_CREDENTIALS);
    }
    let has_scheme = url.scheme_str().is_some_and(|used| schemes.contains(&used));
    if !has_scheme || authority.host().is_empty() {
        return Err(expected);
    }
    Ok(url)
}

fn check_git(text: &str) -> Result<(), &'static str> {
    const EXPECTED: &str = "expected a URL such as https://host/fleet.git, ssh://git@host/fleet.git or git@host:fleet.git";
    if text.contains(char::is_control) {
        return Err(EXPECTED);
    }
    let server = match text.split_once("://") {
        Some(("https" | "http", _)) => return check_http(&without_user(text)),
        Some(("file", _)) => return Ok(()),
        Some(("ssh" | "git", rest)) => rest.split('/').next().unwrap_or_default(),
        Some(_) => return Err(EXPECTED),
        None if text.starts_with('/') => return Ok(()),
        // `ext::COMMAND` would have git run it.
        None if text.contains("::") => return Err(EXPECTED),
        None => text.split_once(':').ok_or(EXPECTED)?.0,
    };
    let (user, host) = server.rsplit_once('@').unwrap_or(("", server));
    if user.contains(':') {
        return Err(HAS_CREDENTIALS);
    }
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-@:[]".contains(c);
    let could_be_flag = user.starts_with('-') || host.starts_with('-');
    let is_right = !host.is_empty() && server.chars().all(is_plain) && !could_be_flag;
    is_right.then_some(()).ok_or(EXPECTED)
}

fn check_ref(text: &str) -> Result<(), &'static str> {
    let is_forbidden = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
    let is_bad_part = |part: &str| part.is_empty() || part.starts_with('.');
    let is_wrong = text.starts_with('-')
        || text.contains(is_forbidden)
        || text.contains("..")
        || text.contains("@{")
        || text.split('/').any(is_bad_part);
    if is_wrong {
        return Err("git allows no branch or tag of this name");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_git_url_is_an_address_and_never_a_flag_a_command_or_a_password() {
        for good in [
            "https://host/a.git",
            "https://shop@dev.azure.com/shop/edge/_git/fleet",
            "https://release@bitbucket.org/shop/fleet.git",
            "ssh://git@host:2222/a b.git",
            "ssh://git@[::1]/a.git",
            "git@host:team/a.git",
            "file:///srv/a.git",
            "/srv/a.git",
        ] {
            assert_eq!(check_git(good), Ok(()), "{good}");
        }
        for bad in [
            "",
            "a.git",
            "--upload-pack=x:y",
            "ext::sh -c x",
            "ssh://-oProxyCommand=x/a",
            "git@-oX:a",
            "ssh://git:secret@host/a",
            "https://token@host/a",
            "https://release:secret@bitbucket.org/a",
            "ftp://host/a",
            "https://host/a\nb",
        ] {
            assert!(check_git(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_query_is_kept_but_never_shown() {
        let url = HttpUrl::try_from("https://host:8443/charts/?token=x".to_owned()).unwrap();
        let index = url.below("index.yaml").unwrap();
        assert_eq!(
            index.as_str(),
            "https://host:8443/charts/index.yaml?token=x"
        );
        assert_eq!(index.to_string(), "https://host:8443/charts/index.yaml");
        assert_eq!(index.origin(), "https://host:8443");
    }
}
