//! The search order, and how the versions that wrote a node's data bend it.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::answers::{self, PassedOver};
use super::catalog::Tool;
use super::install::{Installer, is_intact};
use super::shelf::Shelf;
use super::version::Version;
use crate::config::Config;
use crate::disk::Layout;

/// The first copy of `tool` in the search order whose version fits, installed if there is none.
pub fn find(config: &Config, tool: Tool) -> anyhow::Result<PathBuf> {
    Search::of(config).any(tool)
}

pub struct Search {
    /// The folders whose programs somebody has chosen: the shelf's, and `binDir`.
    chosen: Vec<PathBuf>,
    path: Vec<PathBuf>,
    installed: PathBuf,
    may_install: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FoundProgram {
    pub path: PathBuf,
    pub version: Version,
}

/// What a server's version has to fit.
#[derive(Clone, Copy, Debug)]
pub enum VersionNeed {
    Any,
    /// Data that this version wrote.
    DataOf(Version),
    /// An apiserver of this version.
    Apiserver(Version),
}

impl VersionNeed {
    fn allows(self, version: Version) -> bool {
        match self {
            Self::Any => true,
            Self::DataOf(writer) => version.can_follow(writer),
            Self::Apiserver(apiserver) => apiserver.can_follow(version),
        }
    }

    fn prefers(self, version: Version) -> bool {
        match self {
            Self::Any => true,
            Self::DataOf(other) | Self::Apiserver(other) => version.same_minor(other),
        }
    }

    fn describe(self, tool: Tool) -> String {
        let name = tool.name();
        match self {
            Self::Any => format!("no working {name} was found"),
            Self::DataOf(writer @ Version(major, minor, _)) => format!(
                "this node's data was written by {name} {writer} and needs version {major}.{minor} or the one after"
            ),
            Self::Apiserver(version) => {
                format!("no {name} was found that fits kube-apiserver {version}")
            }
        }
    }
}

impl Search {
    pub fn of(config: &Config) -> Self {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let borrowed = config.programs.borrowed.as_ref();
        let home = borrowed.and_then(|it| it.from.parent());
        let shelf = Shelf::in_home(home.unwrap_or(&config.state_dir));
        Self {
            chosen: Vec::from_iter(
                [shelf.current()]
                    .into_iter()
                    .chain(config.programs.bin_dir.clone()),
            ),
            path: std::env::split_paths(&path)
                .filter(|folder| folder.is_absolute())
                .chain(borrowed.map(|borrowed| borrowed.from.clone()))
                .collect(),
            installed: match borrowed {
                Some(borrowed) => borrowed.install_into.clone(),
                None => Layout::new(&config.state_dir).installed_programs(),
            },
            may_install: config.programs.install,
        }
    }

    /// The same search, with this folder in place of the state directory's.
    pub fn installing_into(self, installed: PathBuf) -> Self {
        Self { installed, ..self }
    }

    /// The same search, with this shelf in place of the state directory's.
    pub fn with_shelf(mut self, shelf: &Shelf) -> Self {
        self.chosen[0] = shelf.current();
        self
    }

    /// Leaves out the shelf, `binDir` and the folders on `PATH`, unless they are allowed.
    pub fn only_in(mut self, is_allowed: impl Fn(&Path) -> bool) -> Self {
        self.chosen.retain(|folder| is_allowed(folder));
        self.path.retain(|folder| is_allowed(folder));
        self
    }

    /// The folders, in the search order.
    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.chosen
            .iter()
            .chain(&self.path)
            .chain([&self.installed])
    }

    /// The first in the search order that is not known to be unfit.
    pub fn any(&self, tool: Tool) -> anyhow::Result<PathBuf> {
        self.find_or_install(tool, VersionNeed::Any, || self.first_fit(tool))
    }

    fn find_or_install<T>(
        &self,
        tool: Tool,
        need: VersionNeed,
        find: impl Fn() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        find().or_else(|none_fits| {
            self.install(tool, need, || find().is_ok())
                .context(none_fits)?;
            find()
        })
    }

    /// One that tells no version is taken on trust, as a distribution's kustomize says only `(devel)`.
    fn first_fit(&self, tool: Tool) -> anyhow::Result<PathBuf> {
        let mut passed_over = PassedOver::default();
        for path in self.candidates(tool.name()) {
            // Such as a snap, which needs rights that the unit takes away.
            let version = match answers::version_of(tool, &path) {
                Ok(version) => version,
                Err(error) => {
                    passed_over.add(format!("{} does not run: {error:#}", path.display()));
                    continue;
                }
            };
            match version.and_then(|version| Some((version, tool.defect(version)?))) {
                Some((version, defect)) => {
                    passed_over.add(format!("{} is {version}, {defect}", path.display()))
                }
                None => return Ok(path),
            }
        }
        Err(passed_over.into_error(VersionNeed::Any.describe(tool)))
    }

    /// A server that meets `need`. Only a chosen one is taken as a wish to upgrade; elsewhere the
    /// minor version in use wins over the search order.
    pub fn fitting(
        &self,
        tool: Tool,
        need: VersionNeed,
        version_of: impl Fn(&Path) -> anyhow::Result<Version>,
    ) -> anyhow::Result<FoundProgram> {
        self.find_or_install(tool, need, || self.choose(tool, need, &version_of))
    }

    /// As [`Self::fitting`], but it installs a copy rather than take one with a weakness.
    pub fn sound(
        &self,
        tool: Tool,
        need: VersionNeed,
        version_of: impl Fn(&Path) -> anyhow::Result<Version>,
    ) -> anyhow::Result<FoundProgram> {
        let is_sound = |found: &FoundProgram| tool.weakness(found.version).is_none();
        let found = self.fitting(tool, need, &version_of)?;
        if is_sound(&found) {
            return Ok(found);
        }
        ensure!(
            !self.is_chosen(&found.path),
            "replace the one in programs.binDir"
        );
        let find = || self.choose(tool, need, &version_of).ok().filter(is_sound);
        self.install(tool, need, || find().is_some())?;
        find().context("the copy that was installed does not work")
    }

    /// The best of the copies that are there. The error says why each was passed over.
    fn choose(
        &self,
        tool: Tool,
        need: VersionNeed,
        version_of: impl Fn(&Path) -> anyhow::Result<Version>,
    ) -> anyhow::Result<FoundProgram> {
        let (mut second_best, mut last_resort) = (None, None);
        let mut passed_over = PassedOver::default();
        for path in self.candidates(tool.name()) {
            let chosen_by_hand = self.is_chosen(&path);
            let version = match version_of(&path) {
                Ok(version) => version,
                Err(error) => {
                    passed_over.add(format!("{}: {error:#}", path.display()));
                    if chosen_by_hand {
                        break;
                    }
                    continue;
                }
            };
            if let Some(defect) = tool.defect(version) {
                passed_over.add(format!("{} is {version}, {defect}", path.display()));
            } else if !need.allows(version) {
                passed_over.add(format!("{} is {version}", path.display()));
            } else if tool.weakness(version).is_some() && !chosen_by_hand {
                last_resort.get_or_insert(FoundProgram { path, version });
            } else if need.prefers(version) || chosen_by_hand {
                return Ok(FoundProgram { path, version });
            } else if second_best.is_none() {
                second_best = Some(FoundProgram { path, version });
            }
        }
        second_best
            .or(last_resort)
            .ok_or_else(|| passed_over.into_error(need.describe(tool)))
    }

    fn is_chosen(&self, program: &Path) -> bool {
        self.chosen.iter().any(|it| program.parent() == Some(it))
    }

    /// Even if it is damaged.
    pub fn first_file(&self, name: &str) -> Option<PathBuf> {
        let mut files = self.folders().map(|folder| folder.join(name));
        files.find(|file| file.symlink_metadata().is_ok())
    }

    pub fn candidates(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        self.folders()
            .map(move |folder| folder.join(name))
            .filter(|file| is_intact(file))
    }

    fn install(
        &self,
        tool: Tool,
        need: VersionNeed,
        done: impl Fn() -> bool,
    ) -> anyhow::Result<()> {
        ensure!(
            self.may_install,
            "put one in programs.binDir or on PATH, or turn programs.install on"
        );
        let mut installers = Installer::available(tool, &self.path);
        installers.retain(|installer| need.allows(installer.version()));
        installers.sort_by_key(|installer| !need.prefers(installer.version()));
        ensure!(
            !installers.is_empty(),
            "no pinned release fits this data and this processor, or can be installed here; put a program that does in programs.binDir"
        );
        Installer::install_with_any(&installers, tool, &self.installed, done)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn script(path: PathBuf, text: &str) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn search(root: &Path, may_install: bool) -> Search {
        Search {
            chosen: vec![root.join("own")],
            path: vec![root.join("path")],
            installed: root.join("bin"),
            may_install,
        }
    }

    /// The folder of the etcd that is chosen among these minor versions.
    fn choice(minors: &[(&str, u32)], need: VersionNeed) -> anyhow::Result<String> {
        let root = tempfile::tempdir()?;
        for (folder, minor) in minors {
            script(
                root.path().join(folder).join("etcd"),
                &format!("{minor:02}"),
            );
        }
        let version_of = |path: &Path| Ok(Version(3, fs::read_to_string(path)?.parse()?, 23));
        let found = search(root.path(), false).fitting(Tool::Etcd, need, version_of)?;
        Ok(found
            .path
            .strip_prefix(root.path())?
            .parent()
            .unwrap()
            .display()
            .to_string())
    }

    #[test]
    fn the_order_is_bin_dir_then_path_then_the_state_directory() {
        assert_eq!(
            choice(&[("own", 4), ("path", 5), ("bin", 6)], VersionNeed::Any).unwrap(),
            "own"
        );
        assert_eq!(
            choice(&[("path", 5), ("bin", 6)], VersionNeed::Any).unwrap(),
            "path"
        );
    }

    #[test]
    fn the_version_that_wrote_the_data_wins_unless_bin_dir_upgrades_it() {
        let need = VersionNeed::DataOf(Version(3, 4, 23));
        assert_eq!(
            choice(&[("own", 6), ("path", 5), ("bin", 4)], need).unwrap(),
            "bin"
        );
        assert_eq!(choice(&[("own", 5), ("bin", 4)], need).unwrap(), "own");
        assert_eq!(choice(&[("path", 5)], need).unwrap(), "path");
        let refusal = format!(
            "{:#}",
            choice(&[("path", 6), ("bin", 3)], need).unwrap_err()
        );
        assert!(
            refusal.contains("written by etcd 3.4.23") && refusal.contains("path/etcd is 3.6.23"),
            "{refusal}"
        );
    }

    #[test]
    fn an_etcd_whose_gateway_cannot_dial_a_socket_is_passed_over() {
        let root = tempfile::tempdir().unwrap();
        script(root.path().join("path/etcd"), "program");
        let find = |version| {
            search(root.path(), false).fitting(Tool::Etcd, VersionNeed::Any, |_| Ok(version))
        };
        for fit in [
            Version(3, 4, 16),
            Version(3, 4, 27),
            Version(3, 5, 10),
            Version(3, 6, 0),
        ] {
            assert_eq!(find(fit).unwrap().version, fit);
        }
        for unfit in [
            Version(3, 4, 28),
            Version(3, 4, 37),
            Version(3, 5, 0),
            Version(3, 5, 9),
        ] {
            let refusal = format!("{:#}", find(unfit).unwrap_err());
            assert!(
                refusal.contains(&format!("path/etcd is {unfit}, whose JSON gateway")),
                "{refusal}"
            );
        }
    }

    /// Written by another process: a file that this one has had open for writing may still be busy.
    fn program_that_prints(path: PathBuf, text: &str) {
        let draft = path.with_extension("draft");
        script(draft.clone(), &format!("#!/bin/sh\necho '{text}'\n"));
        let copied = crate::supervise::command("cp")
            .arg(draft)
            .arg(path)
            .status();
        assert!(copied.unwrap().success());
    }

    #[test]
    fn a_tool_outside_its_range_is_passed_over_and_one_with_no_version_is_trusted() {
        for (tool, printed, refusal) in [
            (
                Tool::Helm,
                "v3.19.0+g3d8990f",
                Some("is 3.19.0, which is older than 4.0"),
            ),
            (Tool::Helm, "v3.19", Some("is 3.19.0")),
            (
                Tool::Helm,
                "no snap here' >&2; exit '1",
                Some("does not run"),
            ),
            (Tool::Helm, "v4.0.1+g12500dd", None),
            (
                Tool::Helm,
                "v5.0.0",
                Some("is 5.0.0, which is not older than 5.0"),
            ),
            (
                Tool::Kustomize,
                "{Version:kustomize/v4.5.7 GoOs:linux}",
                Some("is 4.5.7"),
            ),
            (Tool::Kustomize, "(devel)", None),
            (Tool::Sops, "sops 3.6.1", Some("is 3.6.1")),
        ] {
            let root = tempfile::tempdir().unwrap();
            let [on_path, installed] =
                ["path", "bin"].map(|folder| root.path().join(folder).join(tool.name()));
            program_that_prints(on_path.clone(), printed);
            let find = || search(root.path(), false).any(tool);
            let Some(refusal) = refusal else {
                assert_eq!(find().unwrap(), on_path);
                continue;
            };
            let said = format!("{:#}", find().unwrap_err());
            assert!(said.contains(refusal), "{said}");
            program_that_prints(
                installed.clone(),
                &tool.package().unwrap().version.to_string(),
            );
            assert_eq!(find().unwrap(), installed);
        }
    }

    #[test]
    fn installs_at_once_do_the_work_once_and_a_cut_program_is_installed_again() {
        let root = tempfile::tempdir().unwrap();
        let manager = "#!/bin/sh\necho >>\"$0.calls\"\nwhile [ \"$1\" != --prefix ]; do shift; done\n\
                       mkdir -p \"$2/bin\" && printf '#!/bin/sh\\n#%s\\n' \"$3\" >\"$2/bin/helm\"\n";
        script(root.path().join("manager"), manager);
        // Copied by another process: a file that this one has had open for writing may still be busy.
        fs::create_dir(root.path().join("path")).unwrap();
        let mut copy = crate::supervise::command("cp");
        assert!(
            copy.current_dir(&root)
                .args(["manager", "path/mamba"])
                .status()
                .unwrap()
                .success()
        );
        let find = || search(root.path(), true).any(Tool::Helm).unwrap();
        let calls = || {
            fs::read(root.path().join("path/mamba.calls"))
                .unwrap()
                .len()
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(find);
            }
        });
        assert_eq!(calls(), 1);
        fs::write(find(), "kube").unwrap();
        assert_eq!(
            fs::read_to_string(find()).unwrap(),
            "#!/bin/sh\n#kubernetes-helm=4.2.0\n"
        );
        assert_eq!(calls(), 2);
    }
}
