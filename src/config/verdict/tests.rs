use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::disk::{Format, create_private_dir};

/// An ordinary user's home, so that the default state directory lies in it too.
struct Home(TempDir);

impl Home {
    fn with(files: &[(&str, &str)]) -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        fs::create_dir_all(home.path("config.d")).unwrap();
        for (name, text) in files {
            home.write(name, text);
        }
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("trueup").join(name)
    }

    fn default_state_dir(&self) -> PathBuf {
        self.0.path().join("state/trueup")
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn read(&self) -> Result<Usable, RejectedConfig> {
        let environment = Environment {
            config_home: Some(self.0.path().into()),
            state_home: Some(self.0.path().join("state")),
            ..Environment::default()
        };
        ConfigLoader {
            flags: &ConfigFlags::default(),
            environment: &environment,
        }
        .read(None)
    }

    /// Accepts the config, as a daemon's start does.
    #[track_caller]
    fn accept(&self) -> Usable {
        let usable = self
            .read()
            .map_err(|rejected| rejected.diagnostics)
            .unwrap();
        create_private_dir(&usable.config.state_dir).unwrap();
        usable.begin_using().unwrap();
        usable
    }

    /// Returns the config that a daemon would start with.
    #[track_caller]
    fn rejects(&self, cause: &str) -> Option<Config> {
        let Err(RejectedConfig {
            diagnostics,
            last_good,
        }) = self.read()
        else {
            panic!("accepted despite: {cause}")
        };
        assert!(
            diagnostics.len() == 1 && diagnostics[0].to_string().contains(cause),
            "{diagnostics:?}"
        );
        last_good.map(|usable| usable.config)
    }

    /// Leaves what a daemon that kept no copy of its config would.
    fn ran_before(&self, name: &str, embedded: bool) {
        let state = self.default_state_dir();
        create_private_dir(&state).unwrap();
        for (name, content) in [("record", json!({})), ("status", json!({"name": name}))] {
            Format { name, version: 1 }
                .write_json(&state.join(name), &content)
                .unwrap();
        }
        if embedded {
            fs::write(state.join("reconciler.kubeconfig"), "").unwrap();
        }
    }
}

#[test]
fn each_way_of_losing_each_file_keeps_the_last_good_config() {
    let files = [
        ("config.yaml", "kubeconfig: /k"),
        ("config.d/10.yaml", "stateDir: ../own\nvars: {A: a}"),
    ];
    let damages = [
        (Some(""), "is empty"),
        (Some(" \r\n\t\n"), "is empty"),
        (Some("\u{feff}"), "is empty"),
        (Some("\0\0\0\0\0\0"), "NUL bytes"),
        (None, "is now missing"),
    ];
    for (name, _) in files {
        for (damage, cause) in damages {
            let home = Home::with(&files);
            home.accept();
            match damage {
                Some(text) => home.write(name, text),
                None => fs::remove_file(home.path(name)).unwrap(),
            }
            let kept = home.rejects(cause).unwrap();
            assert_eq!(kept.kubeconfig, Some("/k".into()));
            assert_eq!(
                (kept.state_dir, json!(kept.vars)),
                (home.path("own"), json!({"A": "a"}))
            );
        }
    }
}

#[test]
fn the_copy_is_private() {
    let home = Home::with(&[("config.yaml", "vars: {PIN: '1'}")]);
    home.accept();
    let mode = home
        .default_state_dir()
        .join("config")
        .metadata()
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o600);
}

#[test]
fn settings_can_be_dropped_or_moved_on_purpose() {
    let home = Home::with(&[
        ("config.yaml", ""),
        ("config.d/10.yaml", "vars: {A: a}"),
        ("config.d/b.yaml", "name: b"),
    ]);
    home.accept();
    fs::rename(home.path("config.d/10.yaml"), home.path("config.d/20.yaml")).unwrap();
    assert_eq!(home.accept().config.vars["A"], "a");

    home.write("config.d/20.yaml", "# Not needed any more.");
    assert!(home.accept().config.vars.is_empty());
    fs::remove_file(home.path("config.d/20.yaml")).unwrap();
    fs::remove_file(home.path("config.d/b.yaml")).unwrap();
    symlink("/dev/null", home.path("config.d/b.yaml")).unwrap();
    let usable = home.accept();
    assert_eq!(
        (
            &*usable.config.name,
            usable.config.prune.enabled,
            usable.doubt
        ),
        ("default", true, None)
    );
}

#[test]
fn a_blank_key_is_refused_if_its_default_is_risky_or_it_had_a_value() {
    for (text, key) in [
        ("name:", "config.yaml:1:1: `name`"),
        ("kubeconfig: # filled in later", "`kubeconfig`"),
        ("directories:\nname: a", "`directories`"),
        ("stateDir:", "`stateDir`"),
        ("prune:\n  enabled:", "config.yaml:2:3: `prune.enabled`"),
        (
            "components: {cdiRbac: {enabled: }}",
            "`components.cdiRbac.enabled`",
        ),
    ] {
        assert_eq!(
            Home::with(&[("config.yaml", text)]).rejects(&format!("{key} is blank")),
            None
        );
    }

    let home = Home::with(&[(
        "config.yaml",
        "name: null\nkubeconfig: ~\nsops:\nvars: {A: a}",
    )]);
    home.accept();
    for (text, cause) in [
        ("vars:", "`vars` is"),
        ("vars:\n  A:", "`vars.A` is"),
        ("vars: {A: a}\nname:", "`name` is"),
    ] {
        home.write("config.yaml", text);
        assert_eq!(home.rejects(cause).unwrap().vars["A"], "a");
    }
    home.write("config.yaml", "sops:\nvars: null");
    assert!(home.accept().config.vars.is_empty());
}

#[test]
fn a_mistyped_edit_leaves_the_accepted_config_to_start_with() {
    let home = Home::with(&[("config.yaml", "name: a")]);
    home.accept();
    home.write("config.yaml", "nmae: a");
    assert_eq!(home.rejects("unknown key").unwrap().name, "a");
}

#[test]
fn with_no_copy_an_empty_file_is_refused_if_the_state_shows_that_it_had_settings() {
    for (name, embedded) in [("default", false), ("press", true)] {
        let home = Home::with(&[("config.yaml", "")]);
        home.ran_before(name, embedded);
        assert_eq!(home.rejects("is empty"), None);
    }

    let home = Home::with(&[("config.yaml", "stateDir: unmounted")]);
    home.accept();
    fs::remove_dir_all(home.path("unmounted")).unwrap();
    home.write("config.yaml", "");
    assert_eq!(home.rejects("is empty"), None);
}

#[test]
fn with_no_copy_and_no_such_sign_a_blank_turns_pruning_off_until_it_is_filled() {
    for blank in ["", "kubeconfig:"] {
        let home = Home::with(&[("config.yaml", blank)]);
        home.ran_before("default", true);
        for _start in 0..2 {
            let usable = home.accept();
            assert!(!usable.config.prune.enabled && usable.doubt.is_some());
        }
        home.write("config.yaml", "# The defaults.");
        let usable = home.accept();
        assert!(usable.config.prune.enabled && usable.doubt.is_none());
    }
}
