//! Tells a directory that was taken out of the config from one that a missing directory has displaced.
//!
//! With `sites/${SITE}`, a typo in `SITE` or a new host name drops `sites/oslo` from the config. That must not end
//! its masks, overrides and variables, as removing it on purpose does.

/// One of the directories that the config names now.
pub struct Configured<'a> {
    pub path: &'a str,
    /// It exists and can be read.
    pub is_listed: bool,
}

#[derive(Debug, PartialEq)]
pub struct Displaced {
    pub path: String,
    /// The missing directory in its place.
    pub by: String,
}

#[derive(Default)]
pub struct Succession {
    pub displaced: Vec<Displaced>,
    /// What to compare the next config with. It keeps each displaced directory in the place of its successor.
    pub known: Vec<String>,
}

impl Succession {
    /// Both lists are lowest first. The directories that are in both cut them into gaps, which are compared in turn.
    pub fn of(known: &[String], configured: &[Configured]) -> Self {
        let is_configured = |path: &String| configured.iter().any(|other| other.path == path);
        let is_known = |directory: &Configured| known.iter().any(|path| path == directory.path);
        let mut dropped = known.split(is_configured);
        let mut kept = configured.iter().filter(|directory| is_known(directory));
        let mut succession = Self::default();
        for added in configured.split(is_known) {
            succession.compare_gap(dropped.next().unwrap_or_default(), added);
            let next = kept.next().map(|directory| directory.path.to_owned());
            succession.known.extend(next);
        }
        succession
    }

    fn compare_gap(&mut self, dropped: &[String], added: &[Configured]) {
        if dropped.len() == added.len() && added.len() > 1 {
            for (old, new) in dropped.chunks(1).zip(added.chunks(1)) {
                self.compare_gap(old, new);
            }
            return;
        }
        let displaces = !dropped.is_empty() && added.iter().all(|new| !new.is_listed);
        let Some(successor) = added.last().filter(|_| displaces) else {
            self.known.extend(added.iter().map(|new| new.path.into()));
            return;
        };
        for path in dropped {
            self.known.push(path.clone());
            self.displaced.push(Displaced {
                path: path.clone(),
                by: successor.path.into(),
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each config is a list of directories, in which `?` marks a missing one.
    fn displaced_after(configs: &[&str]) -> String {
        let mut succession = Succession::default();
        for config in configs {
            let parse = |word| Configured {
                path: str::trim_end_matches(word, '?'),
                is_listed: !word.ends_with('?'),
            };
            let configured: Vec<_> = config.split_whitespace().map(parse).collect();
            succession = Succession::of(&succession.known, &configured);
        }
        let describe = |one: &Displaced| format!("{}>{}", one.path, one.by);
        let displaced: Vec<_> = succession.displaced.iter().map(describe).collect();
        displaced.join(" ")
    }

    #[test]
    fn a_directory_is_displaced_only_while_a_missing_one_has_its_place() {
        let table: [(&[&str], &str); 12] = [
            (&["all oslo etc", "all olso? etc"], "oslo>olso"),
            (&["all oslo", "all olso?", "all olso?"], "oslo>olso"),
            (&["all oslo", "all olso?", "all osol?"], "oslo>osol"),
            (&["all oslo", "all olso?", "all oslo"], ""),
            (&["all oslo", "all olso?", "all olso"], ""),
            (&["all oslo", "all olso?", "all", "all olso?"], ""),
            (&["all oslo", "all porto"], ""),
            (&["all ring? oslo", "all ring?"], ""),
            (&["north oslo", "soutj? porto"], "north>soutj"),
            (&["oslo oslo2?", "porto porto2?"], "oslo2>porto2"),
            (&["all oslo", "top?"], "all>top oslo>top"),
            (&["mine", "usr? etc"], ""),
        ];
        for (configs, expected) in table {
            assert_eq!(displaced_after(configs), expected, "{configs:?}");
        }
    }
}
