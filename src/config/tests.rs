use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::files::ConfigFiles;
use super::locations::{Environment, tidy};
use super::*;
use crate::diagnostic::Diagnostic;

impl Config {
    /// Loads the config, with no regard to what the files held before.
    fn load_in(flags: &ConfigFlags, environment: &Environment) -> Result<Self, Vec<Diagnostic>> {
        let (files, unreadable) = ConfigFiles::read(flags, environment).unwrap();
        if unreadable.is_empty() {
            super::load::config(&files, flags, environment)
        } else {
            Err(unreadable)
        }
    }
}

fn root() -> Environment {
    Environment {
        root: true,
        ..Environment::default()
    }
}

fn folder(files: &[(&str, &[u8])]) -> (TempDir, ConfigFlags) {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("config.d")).unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let flags = ConfigFlags {
        config: Some(folder.path().join("config.yaml")),
        ..ConfigFlags::default()
    };
    (folder, flags)
}

/// Errors come as text, without their folder.
fn load(text: impl AsRef<[u8]>) -> Result<Config, Vec<String>> {
    let (folder, flags) = folder(&[("config.yaml", text.as_ref())]);
    let prefix = format!("{}/", folder.path().display());
    let loaded = Config::load_in(&flags, &root()).map(|config| Config {
        file: Config::default().file,
        ..config
    });
    loaded.map_err(|diagnostics| {
        diagnostics
            .iter()
            .map(|diagnostic| diagnostic.to_string().replace(&prefix, ""))
            .collect()
    })
}

#[test]
fn an_empty_file_and_the_printed_defaults_both_give_the_defaults() {
    let printed = crate::object::text::to_yaml(&json!(Config::default()));
    for text in [
        "",
        "# nothing\n",
        "---\n",
        "prune:\nvars:\nname: null\n",
        &printed,
    ] {
        assert_eq!(load(text), Ok(Config::default()), "{text}");
    }
}

#[test]
fn drop_ins_merge_maps_replace_lists_and_resolve_their_own_paths() {
    let (folder, flags) = folder(&[
        (
            "config.yaml",
            b"name: a\nvars: {A: a, B: b}\ndirectories: [x, y]\nstateDir: ./state/\nprune: {delay: 1m}",
        ),
        ("config.d/20.yaml", b"vars: {B: late}\nname: null\nprune:"),
        ("config.d/10.yaml", b"vars: {B: early, C: c}\ndirectories: [../z]"),
        ("config.d/30.yaml.dpkg-old", b"broken: ["),
        ("config.d/.#30.yaml", b"broken: ["),
    ]);
    let config = Config::load_in(&flags, &root()).unwrap();
    assert_eq!(json!(config.vars), json!({"A": "a", "B": "late", "C": "c"}));
    assert_eq!(
        (config.directories, config.state_dir),
        (vec![folder.path().join("z")], folder.path().join("state"))
    );
    assert_eq!(
        (config.name.as_str(), config.prune.delay),
        ("default", Duration::from_secs(60))
    );
}

#[test]
fn flags_beat_the_environment_which_beats_the_file() {
    let (_folder, mut flags) = folder(&[("config.yaml", b"stateDir: /file\ndirectories: [/m]")]);
    let mut environment = Environment {
        config: flags.config.take(),
        ..root()
    };
    let state_dir = |flags: &ConfigFlags, environment: &Environment| {
        Config::load_in(flags, environment).unwrap().state_dir
    };
    assert_eq!(state_dir(&flags, &environment), Path::new("/file"));
    environment.state_dir = Some("/environment".into());
    assert_eq!(state_dir(&flags, &environment), Path::new("/environment"));
    flags.state_dir = Some("/flag".into());
    assert_eq!(state_dir(&flags, &environment), Path::new("/flag"));

    flags.directories = ["/a", "/b", "/a/"].map(PathBuf::from).into();
    let config = Config::load_in(&flags, &environment).unwrap();
    assert!(config.directories_overridden);
    assert_eq!(config.directories, [Path::new("/b"), Path::new("/a")]);
}

#[test]
fn other_users_get_xdg_paths_unless_the_config_is_under_etc() {
    let (config_home, state_home) = (Some("/none/config".into()), Some("/none/state".into()));
    let user = Environment {
        config_home,
        state_home,
        ..Environment::default()
    };
    let config = Config::load_in(&ConfigFlags::default(), &user).unwrap();
    assert_eq!(config.file, Path::new("/none/config/trueup/config.yaml"));
    assert_eq!(
        config.directories,
        [Path::new("/none/config/trueup/manifests.d")]
    );
    assert_eq!(config.state_dir, Path::new("/none/state/trueup"));

    let service = Environment {
        config: Some(Config::default().file),
        ..user
    };
    assert_eq!(
        Config::load_in(&ConfigFlags::default(), &service),
        Config::load_in(&ConfigFlags::default(), &root())
    );
}

#[test]
fn a_named_file_must_exist() {
    let (_folder, flags) = folder(&[]);
    assert!(
        Config::load_in(&flags, &root()).unwrap_err()[0]
            .message
            .starts_with("cannot read the config")
    );
}

#[test]
fn attaching_turns_built_ins_off_unless_they_are_asked_for() {
    let components = load("kubeconfig: /k\ncomponents: {defaultSccs: {enabled: true}}")
        .unwrap()
        .components;
    assert!(components.default_sccs.enabled && !components.apiserver_config.enabled);
}

#[test]
fn every_fault_is_reported_with_its_place_and_remedy() {
    let text = "resync_interval: 5m\nprune:\n  delay: 30\n  enabeld: true\nleaderElection: true\n\
                controlPlane:\n  port: 70000\nsops: {colour: red}\n";
    assert_eq!(
        load(text).unwrap_err(),
        [
            "config.yaml:1:1: unknown key `resync_interval`; did you mean `resyncInterval`?",
            "config.yaml:3:3: `prune.delay`: expected a duration with its unit, such as 30s, 5m or 1h; \
             correct the value, or remove the key to get its default",
            "config.yaml:4:3: unknown key `prune.enabeld`; did you mean `enabled`?",
            "config.yaml:5:1: `leaderElection` must be a map; write {enabled: true} or {enabled: false}",
            "config.yaml:7:3: `controlPlane.port`: invalid value: integer `70000`, expected a port from 1 to 65535; \
             correct the value, or remove the key to get its default",
            "config.yaml:8:8: unknown key `sops.colour`; the keys here are ageKeyFile",
        ]
    );
}

#[test]
fn values_that_could_not_work_are_refused() {
    for (text, cause) in [
        ("name: My Node", "`name` must be"),
        ("resyncInterval: 0s", "1s or longer"),
        ("prune: {delay: 500000000000years}", "longer than ten years"),
        ("directories: /etc/manifests", "write a list"),
        ("directories: ['']", "empty path"),
        ("directories: [/a, null]", "`directories`"),
        ("kubeconfig: ~/.kube/config", "not expanded"),
        ("directories: [/var/lib]", "would be read as manifests"),
        ("handEdits: undo", "`report` or `revert`"),
        ("prune: {wholeStacks: true}", "`prune.wholeStacks`"),
        ("prune: {adopted: keep}", "`prune` or `hold`"),
        ("vars: {a-b: c}", "`vars.a-b` must be"),
        ("vars: {A: [b]}", "`vars.A`"),
        ("metrics: {listen: 9464}", "`metrics.listen`"),
        ("controlPlane: {port: 0}", "from 1 to 65535"),
        (
            "controlPlane: {subjectAltNames: ['https://a']}",
            "without scheme",
        ),
        ("controlPlane: {etcd: {servers: ['10.0.0.1:2379']}}", "URLs"),
        (
            "controlPlane: {etcd: {keyFile: k}}",
            "config.yaml:1:16: `controlPlane.etcd` has only one",
        ),
        (
            "components: {cdiRbac: {namespace: a.b}}",
            "a namespace's name",
        ),
        (
            "components: {awsSecurityGroups: {imageSet: [{image: a}]}}",
            "missing field `digest`",
        ),
        ("node: {name: Press_07}", "`node.name` must be"),
        ("node: {address: 127.0.0.1}", "that pods can reach"),
        ("node: {podCidr: 10.42.0.0}", "an IPv4 range"),
        ("node: {publishOn: [192.0.2.10]}", "links' names"),
        ("node: {publishOn: ['eth0\" accept']}", "links' names"),
        ("node: {mtu: 100}", "576 or more"),
        ("node: {podCidr: 10.42.0.0/30}", "from /8 to /28"),
        ("node: {registries: {mirrors: {a.test: [b.test]}}}", "URLs"),
        (
            "node: {registries: {mirrors: {'../a': ['https://b']}}}",
            "named after a registry",
        ),
        (
            "node: {enabled: true}\nkubeconfig: /k",
            "needs the embedded control plane",
        ),
        (
            "node: {enabled: true, dataDir: /var/lib/trueup/node}",
            "keep the two apart",
        ),
        ("name: a\nname: b", "duplicate"),
        ("name: a\n---\nname: b", "more than one document"),
        ("prune:\n\tdelay: 1s", "config.yaml:2:1: not valid YAML"),
        ("- a", "the config must be a map"),
        ("\0\0\0\0\0", "NUL bytes"),
    ] {
        let diagnostics = load(text).expect_err(text);
        assert!(
            diagnostics.len() == 1 && diagnostics[0].contains(cause),
            "{text}: {diagnostics:?}"
        );
    }
}

#[test]
fn a_mistake_in_a_source_or_a_window_is_named_and_shows_no_password() {
    let git = "git: {url: 'https://host/a.git'";
    for (entry, expected) in [
        (
            format!("{git}, brunch: main}}"),
            "config.yaml:3:36: unknown key `sources[0].git.brunch`; did you mean `branch`?",
        ),
        (
            "git: https://me:hunter2@host/a".into(),
            "config.yaml:3:8: `sources[0].git` must be a map",
        ),
        (
            "git: {url: 'https://me:hunter2@host/a'}".into(),
            "the URL holds a user or a password",
        ),
        (
            format!("{git}, branch: --upload-pack=x}}"),
            "git allows no branch or tag of this name",
        ),
        (format!("{git}, branch: a, tag: b}}"), "takes only one of"),
        (format!("{git}, commit: 4f2a9c1}}"), "needs the full id"),
        (
            format!("{git}, semver: newest}}"),
            "expected a version or a range",
        ),
        (format!("{git}}}\n  paths: [../up]"), "with no `..`"),
        (
            format!("{git}}}\n  paths: [a]\n  optionalPaths: [b]"),
            "`optionalPaths` in `paths` too",
        ),
        (
            format!("{git}}}\n  verify: {{cosignKeys: [a]}}"),
            "not `cosignKeys`",
        ),
        (
            format!("{git}}}\n- name: a\n  {git}}}"),
            "two sources are named `a`",
        ),
        (
            format!("{git}}}\ndirectories: ['source:b']"),
            "places `b`, which is no source",
        ),
        (
            format!("{git}}}\nwindows: [{{from: 2am, to: 04:00}}]"),
            "a time must be",
        ),
        (
            "oci: {url: 'oci://host/a:stable'}".into(),
            "with no tag or digest",
        ),
        (
            "bundle: {path: /a.tar}".into(),
            "needs `verify.allowedSigners`",
        ),
        ("interval: 1m".into(), "needs exactly one of"),
    ] {
        let errors = load(format!("sources:\n- name: a\n  {entry}\n")).expect_err(&entry);
        assert!(
            errors.len() == 1 && errors[0].contains(expected),
            "{entry}: {errors:?}"
        );
        assert!(!errors[0].contains("hunter2"), "{errors:?}");
    }
}

#[test]
fn a_sources_text_is_taken_as_typed_and_its_printed_form_reads_back() {
    let config =
        load("sources: [{name: 7, git: {url: /a, tag: 1.10, caFile: /etc/../ca}}]").unwrap();
    let git = &json!(config)["sources"][0]["git"];
    assert_eq!(
        (&git["tag"], &git["caFile"]),
        (&json!("1.10"), &json!("/ca"))
    );
    assert_eq!(
        load(crate::object::text::to_yaml(&json!(config))),
        Ok(config)
    );
}

#[test]
fn text_is_taken_as_typed() {
    let config =
        load("name: 007\nvars: {A: 1.10, B: 0x1F, C: True, D: no}\nprune: {approve: [12e4]}")
            .unwrap();
    assert_eq!(
        json!(config.vars),
        json!({"A": "1.10", "B": "0x1F", "C": "True", "D": "no"})
    );
    assert_eq!(
        (config.name.as_str(), config.prune.approve),
        ("007", vec!["12e4".into()])
    );
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let text = "\u{feff}name: a\r\nvars:\r\n  A: |\r\n    é\r\n";
    let expected = load("name: a\nvars: {A: \"é\\n\"}").unwrap();
    assert_eq!(load(text).as_ref(), Ok(&expected));
    assert_eq!(
        load(
            text.encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect::<Vec<_>>()
        ),
        Ok(expected)
    );
}

#[test]
fn leaving_a_link_goes_where_the_kernel_would() {
    let (folder, _) = folder(&[]);
    let base = folder.path().canonicalize().unwrap();
    fs::create_dir(base.join("config.d/deep")).unwrap();
    std::os::unix::fs::symlink("config.d/deep", base.join("link")).unwrap();
    assert_eq!(tidy(&base.join("link/../x")), base.join("config.d/x"));
    assert_eq!(tidy(&base.join("link/./x/")), base.join("link/x"));
}

#[test]
fn keys_that_cannot_change_live_say_so() {
    let running = Config::default();
    assert_eq!(
        running.needs_restart(&load("prune: {enabled: false}\nvars: {A: b}").unwrap()),
        []
    );
    let diagnostics = running.needs_restart(&load("name: other").unwrap());
    assert_eq!(
        diagnostics
            .iter()
            .map(|diagnostic| &diagnostic.message)
            .collect::<Vec<_>>(),
        ["`name` cannot change while trueup runs"]
    );
}

#[test]
fn the_manual_lists_every_key_with_its_default() {
    fn leaves(prefix: &str, value: &Value) -> Vec<(String, Value)> {
        match value.as_object().filter(|map| !map.is_empty()) {
            Some(map) => map
                .iter()
                .flat_map(|(key, value)| leaves(&format!("{prefix}.{key}"), value))
                .collect(),
            None => vec![(prefix[1..].into(), value.clone())],
        }
    }
    let manual = include_str!("../../docs/reference/config.md")
        .split_once("\n## Keys\n")
        .unwrap()
        .1;
    let rows = manual
        .split("\n## ")
        .next()
        .unwrap()
        .lines()
        .filter(|line| line.starts_with("| `"));
    let cells = rows.map(|row| row.split('`').collect::<Vec<_>>());
    let mut listed: Vec<_> = cells
        .map(|cells| (cells[1].to_owned(), super::yaml::parse(cells[3]).unwrap()))
        .collect();
    listed.sort_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(listed, leaves("", &json!(Config::default())));
}
