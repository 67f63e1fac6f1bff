//! The programs of a bundle, compared with those that the box runs.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::answers;
use super::catalog::Tool;
use super::search::{FoundProgram, Search};
use super::servers::ServerPrograms;
use super::shelf::Shelf;
use super::version::Version;
use crate::config::Config;
use crate::disk::Layout;
use crate::host;
use crate::object::Checksum;

/// One program, as its bundle's signature describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offered {
    pub name: String,
    pub digest: Checksum,
    pub size: u64,
    /// `None` for a script, which runs on any processor.
    pub architecture: Option<String>,
    /// `None` if it did not run where the bundle was made. It only saves a download: the box asks for itself.
    pub version: Option<Version>,
}

/// What an offered program is to one box.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// The box runs no such program, or this release does not know it.
    Unused,
    OtherProcessor,
    /// It is the very file that is in use.
    InUse,
    /// The box's data is of a later minor version.
    Outgrown,
    New,
}

impl Offered {
    pub fn tool(&self) -> Option<Tool> {
        Tool::named(&self.name)
    }

    pub fn runs_here(&self) -> bool {
        (self.architecture.as_deref()).is_none_or(|it| it == host::go_arch())
    }

    pub fn standing(&self, config: &Config) -> Standing {
        let Some(tool) = self.tool().filter(|tool| tool.is_of_use(config)) else {
            return Standing::Unused;
        };
        let is_outgrown = || {
            let (family, version) = (tool.family(), self.version?);
            let present = in_use(config, Some(family).filter(|it| it.writes_data())?.leader())?;
            Some(version < present.version && !version.same_minor(present.version))
        };
        if !self.runs_here() {
            Standing::OtherProcessor
        } else if path_in_use(config, tool).is_some_and(|path| self.is(&path)) {
            Standing::InUse
        } else if is_outgrown() == Some(true) {
            Standing::Outgrown
        } else {
            Standing::New
        }
    }

    fn is(&self, file: &Path) -> bool {
        let is_as_large = File::open(file).and_then(|it| it.metadata());
        is_as_large.is_ok_and(|it| it.len() == self.size)
            && answers::digest_of(file).is_ok_and(|digest| digest == self.digest)
    }
}

/// Equal for bundles that bring this box the same programs.
pub fn offer_id(programs: &[Offered], config: &Config) -> Checksum {
    let mut id = Checksum::default();
    for program in programs {
        if program.tool().is_some_and(|tool| tool.is_of_use(config)) {
            id.include(&Checksum::of_parts([
                program.name.as_bytes(),
                &program.digest.0,
            ]));
        }
    }
    id
}

/// Whether the box has had all of them in force. That holds no longer once it has lost a server that they could
/// bring back, as when the operating system had overtaken them and is rolled back.
pub fn are_settled(programs: &[Offered], config: &Config) -> bool {
    let is_lost = |tool: Tool| {
        let family = tool.family();
        let holds_data = family.writes_data() && tool == family.leader() && tool.serves(config);
        holds_data && path_in_use(config, tool).is_none()
    };
    let settled = Shelf::in_home(&config.state_dir).settled();
    settled.contains(&offer_id(programs, config))
        && !programs.iter().filter_map(Offered::tool).any(is_lost)
}

/// Those that the box needs, and has yet to put on its shelf.
pub fn lacking<'a>(programs: &'a [Offered], config: &Config) -> Vec<&'a Offered> {
    let shelf = Shelf::in_home(&config.state_dir);
    if are_settled(programs, config) {
        return Vec::new();
    }
    let is_lacking =
        |it: &&Offered| !shelf.has(&it.name, it.digest) && it.standing(config) == Standing::New;
    programs.iter().filter(is_lacking).collect()
}

/// The copy that a start would choose, if it tells its version. Nothing is installed.
pub fn in_use(config: &Config, tool: Tool) -> Option<FoundProgram> {
    let path = path_in_use(config, tool)?;
    let version = match tool {
        Tool::Trueup => Version::of_trueup(),
        _ => answers::version_of(tool, &path).ok()??,
    };
    Some(FoundProgram { path, version })
}

fn path_in_use(config: &Config, tool: Tool) -> Option<PathBuf> {
    let mut config = config.clone();
    config.programs.install = false;
    match tool {
        Tool::Trueup => Some("/proc/self/exe".into()),
        Tool::Etcd | Tool::Apiserver | Tool::ControllerManager | Tool::Scheduler => {
            let servers = ServerPrograms::open(&Layout::new(&config.state_dir)).ok()?;
            Some(servers.find(&config, tool).ok()?.path)
        }
        _ if tool.is_for_root() && config.node.enabled => {
            let search = Search::of(&config).installing_into(config.node.data_dir.join("bin"));
            search.candidates(tool.name()).next()
        }
        _ => Search::of(&config).any(tool).ok(),
    }
}
