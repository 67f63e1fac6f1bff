//! What a file's name says about it. Paths are UTF-8 text throughout, since they end up in annotations.

pub const SETTINGS: &str = "trueup.yaml";
pub const VARS: &str = "_vars.yaml";
pub const REVISION: &str = "_revision";
pub const SUMS: &str = "SHA256SUMS";
pub const IGNORE: &str = ".trueupignore";
pub const CHART: &str = "Chart.yaml";
pub const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
pub const SKIP: &str = ".skip";

pub fn join(folder: &str, name: &str) -> String {
    [folder.trim_end_matches('/'), "/", name].concat()
}

/// The folder and the name.
pub fn split(path: &str) -> (&str, &str) {
    match path.rsplit_once('/') {
        Some(("", name)) => ("/", name),
        Some(parts) => parts,
        None => (".", path),
    }
}

/// The rest of `path` below `folder`; empty if they are the same.
pub fn below<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(folder.trim_end_matches('/'))?;
    if rest.is_empty() {
        Some(rest)
    } else {
        rest.strip_prefix('/')
    }
}

/// Joins and then folds `.` and `..` as text, which is right when `folder` holds no link.
pub fn resolve(folder: &str, relative: &str) -> String {
    let mut parts = Vec::new();
    let start = if relative.starts_with('/') {
        ""
    } else {
        folder
    };
    for part in start.split('/').chain(relative.split('/')) {
        match part {
            "" | "." => {}
            ".." => {
                parts.pop();
            }
            part => parts.push(part),
        }
    }
    format!("/{}", parts.join("/"))
}

/// The name without its extension, if it is that of a manifest.
pub fn manifest_stem(name: &str) -> Option<&str> {
    let (stem, extension) = name.rsplit_once('.')?;
    ["yaml", "yml", "json"]
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
        .then_some(stem)
}

/// A name whose coming or going changes how its whole folder is read.
pub fn steers_folder(name: &str) -> bool {
    [SETTINGS, SUMS, IGNORE, CHART].contains(&name) || KUSTOMIZATIONS.contains(&name)
}

/// Whether it is one of the dot names, and what editors, package managers and file systems leave behind.
pub fn is_clutter(name: &str) -> bool {
    const EXTENSIONS: [&str; 14] = [
        "bak", "orig", "rej", "swp", "swo", "swx", "tmp", "save", "rpmnew", "rpmsave", "rpmorig",
        "pacnew", "pacsave", "apk-new",
    ];
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    name.starts_with(['.', '#'])
        || name.ends_with('~')
        || name == "lost+found"
        || EXTENSIONS.contains(&extension)
        || extension.starts_with("dpkg-")
        || extension.starts_with("ucf-")
}

pub fn is_ignored(name: &str) -> bool {
    name.starts_with('_') || is_clutter(name)
}

/// Whether something that cannot be examined, such as a dangling link, might stand for manifests.
pub fn could_hold_manifests(name: &str) -> bool {
    const OTHER: [&str; 8] = ["md", "txt", "sh", "log", "pid", "sock", "lock", "html"];
    !name
        .rsplit_once('.')
        .is_some_and(|(_, extension)| OTHER.contains(&extension))
}
