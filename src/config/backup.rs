//! The rules for the section `backup`.

use super::settings::Config;
use crate::diagnostic::Diagnostic;

/// The kinds of server that restic knows.
const SCHEMES: [&str; 8] = ["sftp", "rest", "s3", "b2", "azure", "gs", "swift", "rclone"];

/// The folder that a repository names, or `None` for a server.
pub(super) fn folder_in(repository: &str) -> Result<Option<&str>, Diagnostic> {
    let refuse = |cause: &str, remedy: &str| {
        Err(Diagnostic::new(format!("`backup.repository` {cause}")).with_remedy(remedy))
    };
    let (scheme, address) = match repository.split_once(':') {
        Some(("local", folder)) => return Ok(Some(folder)),
        Some((scheme, address)) if !scheme.contains('/') => (scheme, address),
        _ => return Ok(Some(repository)),
    };
    if !SCHEMES.contains(&scheme) {
        let remedy = "write a folder, or an address as restic takes it, such as rest:https://host/box, s3:host/bucket or sftp:user@host:/box";
        return refuse("is of no kind that restic knows", remedy);
    }
    let (protocol, rest) = address.split_once("//").unwrap_or(("", address));
    let login = rest.split_once('@').map(|(login, _)| login);
    if login.is_some_and(|login| login.contains(':') || protocol.starts_with("http")) {
        let remedy = "put those into backup.environmentFile, such as RESTIC_REST_USERNAME and RESTIC_REST_PASSWORD";
        return refuse("holds a user or a password", remedy);
    }
    Ok(None)
}

/// Each error comes with the key to blame.
pub(super) fn check(config: &Config) -> Option<(&'static [&'static str], Diagnostic)> {
    let backup = &config.backup;
    let has_password = backup.password_file.is_some() || backup.environment_file.is_some();
    let error = Diagnostic::new("`backup.repository` has no password")
        .with_remedy("set backup.passwordFile, and keep a copy of that file off the box");
    (backup.repository.is_some() && !has_password).then_some((&["backup", "repository"], error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_is_a_folder_or_a_server_and_holds_no_password() {
        for (repository, expected) in [
            ("/mnt/usb/a:b", Some(Some("/mnt/usb/a:b"))),
            ("local:backups", Some(Some("backups"))),
            ("sftp:box@host:/srv/a@b", Some(None)),
            ("sftp://box@host:2222//srv", Some(None)),
            ("rest:https://host:8000/box", Some(None)),
            ("rest:https://box:hunter2@host/", None),
            ("rest:https://hunter2@host/", None),
            ("s3:key:hunter2@host/bucket", None),
            ("https://box:hunter2@host/", None),
        ] {
            let found = folder_in(repository);
            assert!(!format!("{found:?}").contains("hunter2"));
            assert_eq!(found.ok(), expected, "{repository}");
        }
    }
}
