//! From a revision's files to the config, with no signature and no trial.

use std::fs;
use std::path::Path;

use super::opener::Opener;
use super::reader::Reader;
use crate::config::shipped::Unpacked;
use crate::config::{ConfigFlags, SourceKind, Usable};

struct TestBox {
    usable: Usable,
    folder: tempfile::TempDir,
}

/// An entry of `sources`, with more keys for its `git` and for itself.
fn sources(git: &str, more: &str) -> String {
    format!(
        "sources: [{{name: fleet, configures: true, verify: {{allowedSigners: /signers}}, git: {{url: /fleet.git, {git}}}, {more}}}]\n"
    )
}

impl TestBox {
    fn new(own: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("config.yaml");
        fs::write(&file, own).unwrap();
        let flags = ConfigFlags {
            config: Some(file),
            state_dir: Some(folder.path().join("state")),
            ..ConfigFlags::default()
        };
        let usable = Usable::read(&flags).ok().unwrap();
        Self { usable, folder }
    }

    /// A path that ends in `/` stands for that folder's `_config.yaml`.
    fn take(&mut self, revision: &[(&str, &str)]) -> Result<(), String> {
        let files = |wanted: &Path| {
            let is_it = |path: &str| match path.strip_suffix('/') {
                Some(folder) => wanted == Path::new(folder).join("_config.yaml"),
                None => wanted == Path::new(path),
            };
            let found = revision.iter().find(|(path, _)| is_it(path));
            Ok(found.map(|(_, text)| text.as_bytes().into()))
        };
        let sops = || anyhow::bail!("nothing here is encrypted");
        let reader = Reader {
            in_force: &self.usable,
            opener: Opener::new(&self.usable, &files, &sops),
        };
        let layer = reader.read("fleet", "1").map_err(|it| it[0].to_string())?;
        let layers = self.usable.layers().with(layer);
        let unpacked = Unpacked::at(self.folder.path());
        self.usable = self.usable.with_layers_in(&layers, &unpacked).unwrap();
        Ok(())
    }

    fn vars(&self) -> String {
        let vars = self.usable.config().vars.iter();
        Vec::from_iter(vars.map(|(name, value)| format!("{name}={value}"))).join(" ")
    }

    fn git(&self) -> &crate::config::GitSource {
        match self.usable.config().sources[0].kind() {
            Some(SourceKind::Git(git)) => git,
            _ => panic!("it is no longer git"),
        }
    }
}

#[test]
fn the_folders_that_count_follow_the_variables_and_paths_that_they_set() {
    const SITES: &str = r#"paths: [common, "sites/${SITE}"]"#;
    let at_top = sources("", SITES) + "vars: {TOP: t, SITE: oslo}";
    let restated = sources("", SITES) + "vars: {OSLO: o}";
    let (oslo, bergen) = (
        ("sites/oslo/", "vars: {OSLO: o}"),
        ("sites/bergen/", "vars: {BERGEN: b}"),
    );
    let table: [(String, &[_], &str); 5] = [
        (
            sources("", SITES),
            &[("common/", "vars: {SITE: oslo, OSLO: c}"), oslo],
            "OSLO=o SITE=oslo",
        ),
        (
            sources("", SITES) + "vars: {SITE: oslo}",
            &[("common/", "vars: {SITE: bergen}"), oslo, bergen],
            "BERGEN=b SITE=bergen",
        ),
        (
            sources("", SITES) + "vars: {SITE: oslo}",
            &[("sites/oslo/", "vars: {SITE: bergen}"), bergen],
            "BERGEN=b SITE=bergen",
        ),
        (
            sources("", ""),
            &[("/", &at_top), ("sites/oslo/", &restated)],
            "OSLO=o SITE=oslo TOP=t",
        ),
        (
            sources("", SITES) + "vars: {SITE: oslo, A: own}",
            &[("common/", "vars: {A: null}")],
            "SITE=oslo",
        ),
    ];
    for (own, revision, expected) in table {
        let mut node = TestBox::new(&own);
        for _ in 0..2 {
            node.take(revision).unwrap();
            assert_eq!(node.vars(), expected, "{revision:?}");
        }
    }
}

#[test]
fn only_a_change_after_its_arrival_sends_a_box_back() {
    let mut node = TestBox::new(&sources("branch: stable", ""));
    // What the ring that the box is at says, with `-` for nothing, and where the box is then.
    for (step, (says, expected)) in [
        ("canary", "canary"),
        ("-", "canary"),
        ("-", "canary"),
        ("stable", "stable"),
        ("canary", "stable"),
        ("canary", "stable"),
        ("stable", "stable"),
        ("canary", "canary"),
        ("lab", "lab"),
        ("stable", "lab"),
        ("lab", "lab"),
        ("-", "stable"),
        ("-", "stable"),
    ]
    .into_iter()
    .enumerate()
    {
        let entry = sources(&format!("branch: {says}, sshKeyFile: key"), "");
        let text = format!(
            "vars: {{STEP: {step}}}\n{}",
            if says == "-" { "" } else { &entry }
        );
        let key = if says == "-" { "of no use" } else { "good" };
        node.take(&[("/", &text), ("key", key)]).unwrap();
        assert_eq!(
            node.git().branch.as_ref().unwrap().as_str(),
            expected,
            "{step}"
        );
        assert_eq!(node.vars(), format!("STEP={step}"));
        let key = node
            .git()
            .ssh_key_file
            .as_ref()
            .map(|it| fs::read_to_string(it).unwrap());
        assert_eq!(key.as_deref(), (step < 11).then_some("good"), "{step}");
    }
}

#[test]
fn a_config_may_neither_rename_the_box_nor_end_its_way_back() {
    let pinned = sources(&format!("commit: {}", "a".repeat(40)), "");
    let switched_off = sources("", "").replace("configures: true", "configures: false");
    for (text, expected) in [
        (
            "node:\n  name: other",
            "_config.yaml:2:3: `node.name` identifies",
        ),
        ("stateDir: null", ":1:1: `stateDir` identifies"),
        ("prune:\n  enabled:", ":2:3: `prune.enabled` is blank"),
        ("sources: []", "none that configures"),
        ("sources: null", "none that configures"),
        (&switched_off, "none that configures"),
        (
            &sources("", "").replace("name: fleet", "name: other"),
            "no longer configures",
        ),
        (&pinned, "pinned to one revision"),
        (&sources("", "interval: 25h"), "hardly be fetched"),
        (
            "programs: {binDir: bin}",
            "`programs.binDir` names a place on the box",
        ),
        ("report: {caFile: ../ca.pem}", "leads out of the source"),
        (
            "report: {caFile: ca.pem}",
            ":1:10: `report.caFile` names source:fleet/ca.pem, which is no file",
        ),
        ("sops: {ageKeyFile: _config.yaml}", "holds no age key"),
    ] {
        let error = TestBox::new(&sources("", ""))
            .take(&[("/", text)])
            .unwrap_err();
        assert!(error.contains(expected), "{text}: {error}");
    }
}
