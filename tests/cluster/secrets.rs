//! A marker in every place where a secret can be written, sound and broken, shows nowhere.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::sops::Key;
use crate::support::{Output, Sandbox, each, eventually, free_port, programs};

/// Letters only and under innocent keys, so that nothing but its origin tells that it is secret.
const MARKER: &str = "quokkaplugh";
/// The traces of the secret: its halves, reversed, in base64 and in bytes; and the end of the number 7654321.
const TRACES: [&str; 10] = [
    "quokk",
    "plugh",
    "akkouq",
    "cxvva2th",
    "113 117 111",
    "0x71, 0x75",
    "q u o k",
    "654321",
    "654,321",
    "654 321",
];

const SECRET: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: @ID@, namespace: @NS@}\n";
const CONFIG_MAP: &str =
    "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: @ID@, namespace: @NS@}\n";
const TO_SECRET: &str = "stringData: {a: {{ .Values.a | quote }} }\n";

/// Broken YAML for the key `a`.
const BROKEN: [&str; 8] = [
    "a: *@M@",
    "a: \"@M@",
    "a: @M@: x",
    "a: !!int @M@",
    "a: {{@M@}}",
    "a: @@M@",
    "a: [@M@",
    "a: x\n@INDENT@ @M@: [",
];

/// Writes one stack for each case.
struct Cases<'a> {
    node: &'a Sandbox,
    key: Key,
    sound: Vec<String>,
    broken: Vec<String>,
}

impl Cases<'_> {
    fn sound(&mut self, files: &[(&str, &str)]) {
        let stack = format!("sound{}", self.sound.len());
        self.write(&stack, files);
        self.sound.push(stack);
    }

    fn broken(&mut self, files: &[(&str, &str)]) -> String {
        let stack = format!("broken{}", self.broken.len());
        self.write(&stack, files);
        self.broken.push(stack.clone());
        stack
    }

    /// A file whose name starts with `enc` is encrypted. A stack with templates gets a `Chart.yaml`.
    fn write(&self, stack: &str, files: &[(&str, &str)]) {
        for (name, text) in files {
            let path = format!("{stack}/{name}");
            let text = text
                .replace("@M@", MARKER)
                .replace("@ID@", stack)
                .replace("@NS@", &self.node.namespace);
            if name.starts_with("enc") {
                self.key.encrypt(self.node, &path, &text);
            } else {
                self.node.write(path, text);
            }
            if name.starts_with("templates/") {
                self.node.write(
                    format!("{stack}/Chart.yaml"),
                    "apiVersion: v2\nname: shop\nversion: 1.0.0\n",
                );
            }
        }
    }

    fn plant_in_manifests_and_settings(&mut self) {
        self.sound(&[("a.yaml", &format!("{SECRET}stringData: {{a: @M@}}"))]);
        self.sound(&[("enc.yaml", &format!("{CONFIG_MAP}data: {{a: @M@}}"))]);
        let annotated = "apiVersion: v1\nkind: Secret\nmetadata: {name: @ID@, namespace: @NS@, annotations: {a: @M@}}";
        self.sound(&[("enc.yaml", annotated)]);
        let substitute = ("trueup.yaml", "substitute: true");
        self.sound(&[
            substitute,
            ("a.yaml", &format!("{SECRET}stringData:\n  a: ${{A}}")),
        ]);
        self.broken(&[
            substitute,
            ("a.yaml", &format!("{SECRET}data:\n  a: ${{A}}")),
        ]);
        self.broken(&[
            substitute,
            ("a.yaml", &format!("{SECRET}stringData:\n  a: x${{@M@}}")),
        ]);
        self.broken(&[("enc.yaml", &format!("{CONFIG_MAP}data: {{a: [@M@]}}"))]);
        self.broken(&[("a.yaml", &format!("{SECRET}stringData: {{a: 7654321}}"))]);
        self.broken(&[(
            "a.yaml",
            &format!("{SECRET}type: kubernetes.io/tls\nstringData: {{a: @M@}}"),
        )]);
        self.broken(&[("values.yaml", "a: @M@")]);
        for line in BROKEN {
            self.broken(&[(
                "a.yaml",
                &format!("{SECRET}stringData:\n  {}", line.replace("@INDENT@", "  ")),
            )]);
            self.broken(&[(
                "trueup.yaml",
                &format!("helm:\n  values:\n    {}", line.replace("@INDENT@", "    ")),
            )]);
        }
        for settings in [
            "helm:\n  values:\n  a: @M@",
            "helm: {values: [@M@]}",
            "helm: {values: {a: x}, @M@}",
            "helm:\n  values: {a: @M@, a: @M@}",
            "substitute: true\nhelm: {values: {a: 'x${@M@}'}}",
        ] {
            self.broken(&[("trueup.yaml", settings)]);
        }
    }

    fn plant_in_charts(&mut self) {
        let secret = format!("{SECRET}{TO_SECRET}");
        let template = ("templates/a.yaml", &*secret);
        let pattern = (
            "values.schema.json",
            r#"{"properties": {"a": {"pattern": "^[0-9]$", "maximum": 9}}}"#,
        );
        let fail = "{{ fail (printf \"%s %s %s\" (upper .Values.a) (b64enc .Values.a) (splitList \"\" .Values.a | reverse | join \"\")) }}";
        let sources: [&[(&str, &str)]; 5] = [
            &[("values.yaml", "a: @M@")],
            &[
                ("trueup.yaml", "helm: {valuesFiles: [site.yaml]}"),
                ("site.yaml", "a: @M@"),
            ],
            &[
                ("trueup.yaml", "helm: {valuesFiles: [enc.yaml]}"),
                ("enc.yaml", "a: @M@"),
            ],
            &[("trueup.yaml", "helm: {values: {a: @M@}}")],
            &[(
                "trueup.yaml",
                "substitute: true\nhelm: {values: {a: '${A}'}}",
            )],
        ];
        for source in sources {
            self.sound(&[source, &[template]].concat());
            self.broken(&[source, &[template, pattern]].concat());
        }
        let values = ("values.yaml", "a: @M@\nb: 7654321\nc: {d: @M@}");
        for text in [
            fail,
            "{{ range .Values.a }}{{ end }}",
            "{{ mustFromJson .Values.a }}",
            "{{ tpl (printf \"{{ %s }}\" .Values.a) . }}",
            "{{ include .Values.a . }}",
            "a: *{{ .Values.a }}",
            "a: { {{ toJson .Values.c }} }",
            "{{ .Values.a }}",
            &format!("{SECRET}stringData:\n  a: *@M@"),
            &format!("{CONFIG_MAP}data:\n  a: {{{{ int .Values.b }}}}"),
            &format!("{CONFIG_MAP}data:\n  a: [{{{{ .Values.a }}}}]"),
        ] {
            self.broken(&[values, ("templates/a.yaml", text)]);
        }
        self.broken(&[("values.yaml", "a: 7654321"), template, pattern]);
        self.broken(&[("values.yaml", "a: *@M@"), template]);
        self.broken(&[
            ("trueup.yaml", "helm: {valuesFiles: [s.yaml]}"),
            ("s.yaml", "a: {{@M@}}"),
            template,
        ]);
        self.broken(&[
            ("trueup.yaml", "substitute: true\nhelm: {release: '${A}_'}"),
            template,
        ]);

        let packed = self.broken(&[
            values,
            ("templates/a.yaml", "{{ range .Values.a }}{{ end }}"),
        ]);
        let mut helm = Command::new(programs::path("helm"));
        helm.args([
            "--kubeconfig",
            "/dev/null",
            "package",
            &packed,
            "--destination",
            "_charts",
        ]);
        Output::of(helm.current_dir(&self.node.manifests)).succeeds();
        self.broken(&[("trueup.yaml", "helm: {chart: ../_charts/shop-1.0.0.tgz}")]);
    }

    fn plant_in_kustomizations(&mut self) {
        let generator =
            |fields: &str| format!("namespace: @NS@\nsecretGenerator:\n- name: @ID@\n  {fields}");
        let env = ("a.env", "A=@M@\n");
        let files = [env, ("enc.env", "B=@M@\n"), ("a.txt", "@M@")];
        let all = generator("literals: [C=@M@]\n  envs: [a.env, enc.env]\n  files: [a.txt]");
        self.sound(&[&files[..], &[("kustomization.yaml", &all)]].concat());
        for fields in [
            "literals: [@M@]",
            "literals: [A=@M@, A=@M@]",
            "literals: A=@M@",
            "literals: [\"A=@M@]",
            "literal: [A=@M@]",
            "envs: [A=@M@]",
            "files: [A=@M@]",
            "literals: [A=@M@]\n  behavior: merge",
        ] {
            self.broken(&[("kustomization.yaml", &generator(fields))]);
        }
        self.broken(&[(
            "kustomization.yaml",
            "configMapGenerator: [{name: a, literals: [@M@]}]",
        )]);
        let stack = self.broken(&[("kustomization.yaml", &generator("envs: [a.env]"))]);
        fs::write(
            self.node.manifests.join(stack).join("a.env"),
            [b"A=\xff", MARKER.as_bytes()].concat(),
        )
        .unwrap();

        let secret = format!("{SECRET}stringData: {{b: @M@}}");
        let resource = ("a.yaml", &*secret);
        let inline = |patch: &str| {
            format!(
                "resources: [a.yaml]\npatches:\n- target: {{kind: Secret}}\n  patch: {}",
                json!(patch)
            )
        };
        self.sound(&[
            resource,
            (
                "kustomization.yaml",
                &inline("- {op: add, path: /stringData/a, value: @M@}"),
            ),
        ]);
        let from_file = (
            "kustomization.yaml",
            "resources: [a.yaml]\npatches: [{path: p.yaml, target: {kind: Secret}}]",
        );
        for patch in [
            &format!("{SECRET}stringData:\n    b: x\n  a: @M@"),
            "stringData: {a: @M@}",
            "- op: add\n  path: /stringData/a\n  value: \"@M@",
            "- {op: test, path: /stringData/b, value: x@M@}",
            "- {op: replace, path: /no/such, value: @M@}",
        ] {
            self.broken(&[resource, ("kustomization.yaml", &inline(patch))]);
            self.broken(&[resource, from_file, ("p.yaml", patch)]);
        }
        for text in [
            "apiVersion: v1\nkind: Secret\nstringData: {a: @M@}",
            "stringData: {a: @M@}",
            "@M@",
        ] {
            self.broken(&[
                ("kustomization.yaml", "resources: [a.yaml]"),
                ("a.yaml", text),
            ]);
        }
    }
}

#[track_caller]
fn assert_clean(place: &str, text: &str) {
    let leaks = |line: &&str| {
        TRACES
            .iter()
            .any(|trace| line.replace('\0', "").to_lowercase().contains(trace))
    };
    let leaked: Vec<_> = text.lines().filter(leaks).collect();
    assert!(
        leaked.is_empty(),
        "{place} shows a secret:\n{}",
        leaked.join("\n")
    );
}

fn assert_clean_files(path: &Path) {
    if path.is_file() {
        assert_clean(
            &path.to_string_lossy(),
            &String::from_utf8_lossy(&fs::read(path).unwrap()),
        );
    }
    for entry in fs::read_dir(path).into_iter().flatten() {
        assert_clean_files(&entry.unwrap().path());
    }
}

#[test]
fn a_marker_in_every_place_for_a_secret_shows_nowhere() {
    let node = Sandbox::attached();
    let key = Key::new(&node, "age.key");
    let metrics_port = free_port();
    node.configure(json!({
        "sops": {"ageKeyFile": key.file},
        "vars": {"A": MARKER},
        "metrics": {"listen": format!("127.0.0.1:{metrics_port}")},
    }));
    let mut cases = Cases {
        node: &node,
        key,
        sound: Vec::new(),
        broken: Vec::new(),
    };
    cases.plant_in_manifests_and_settings();
    cases.plant_in_charts();
    cases.plant_in_kustomizations();
    let Cases { sound, broken, .. } = cases;

    // With `--show-secrets` every sound stack shows the marker, so the search below can find it.
    let shown = node.run(&["render", "--show-secrets"]);
    assert_clean("render's errors", &shown.stderr);
    for stack in &sound {
        let mut documents = shown
            .stdout
            .split("---\n")
            .filter(|text| text.contains(&format!("/{stack}/")));
        assert!(
            documents.any(|text| text.contains(MARKER) || text.contains("cXVva2th")),
            "{stack}: {}",
            shown.stderr
        );
    }
    assert_clean("check", &node.run(&["check"]).exits(1).text());

    let daemon = node.start();
    eventually("each stack has its outcome", || {
        let status = node.status();
        let is_in = |name: &str, state| {
            each(&status["stacks"]).any(|it| it["name"] == name && it["state"] == state)
        };
        let unready = sound.iter().filter(|name| !is_in(name, "ready"));
        let open: Vec<_> = unready
            .chain(broken.iter().filter(|name| !is_in(name, "failed")))
            .collect();
        if open.is_empty() {
            Ok(())
        } else {
            Err(format!("{open:?}"))
        }
    });
    for command in [&["status", "--all"][..], &["status", "-o", "json"]] {
        assert_clean("status", &node.run(command).says("broken0").text());
    }
    for stack in &sound {
        assert_clean("status", &node.run(&["status", stack]).says(stack).text());
        assert_clean(
            "history",
            &node
                .run(&["history", stack, "-o", "json"])
                .succeeds()
                .text(),
        );
    }
    let mut scrape = TcpStream::connect(("127.0.0.1", metrics_port)).unwrap();
    write!(scrape, "GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let mut metrics = String::new();
    scrape.read_to_string(&mut metrics).unwrap();
    assert!(metrics.contains("trueup_stacks"));
    assert_clean("the metrics", &metrics);
    let events = eventually("the errors are posted", || {
        let mut events = node.api().list("/api/v1/events");
        events.retain(|event| event["reportingInstance"] == *node.name);
        events
            .iter()
            .any(|event| event["type"] == "Warning")
            .then_some(events)
    });
    assert_clean("the Events", &format!("{:#}", json!(events)));
    daemon.stop();

    // So that `diff` and `apply` have a change to show, with the marker on one side.
    for (kind, stack) in [("Secret", &sound[0]), ("ConfigMap", &sound[1])] {
        node.api().patch(
            &format!("{kind}/{stack}"),
            "kubectl-edit",
            &json!({"data": {"a": "eA=="}}),
        );
    }
    assert_clean("diff", &node.run(&["diff"]).exits(2).says("data.a").text());
    assert_clean(
        "apply",
        &node.run(&["apply"]).exits(1).says("broken0").text(),
    );
    for stack in &broken {
        node.remove(stack);
    }
    assert_clean(
        "render",
        &node.run(&["render"]).succeeds().says("***").text(),
    );
    assert!(node.log().contains("broken0"));
    assert_clean("the log", &node.log());
    assert_clean_files(&node.state_dir);
}

#[test]
fn errors_keep_their_paths_keys_types_and_the_charts_own_words() {
    let node = Sandbox::offline();
    let crd = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: a.b.test}\n\
               spec: {tokenName: {type: string, description: See the specifications of the following chart.}}\n";
    let schema = r#"{"additionalProperties": false, "properties": {"replicas": {"type": ["integer", "null"]},
        "words": {}, "auth": {"required": ["password"]}, "mode": {"enum": ["fast", "safe"]}}}"#;
    let words =
        "words: [string, integer, site, shop, templates, password, safe, host, 1, must be]\n";
    for (stack, values, template) in [
        (
            "schema",
            "replicas: two\nauth: {}\nmode: slow\nreplikas: 2",
            "",
        ),
        (
            "required",
            "",
            "{{ required \"ingress.host must be set for this site\" .Values.host }}",
        ),
        ("absent", "", "{{ .Values.ingress.host }}"),
    ] {
        node.write(
            format!("{stack}/Chart.yaml"),
            "apiVersion: v2\nname: shop\nversion: 1.0.0\n",
        );
        node.write(format!("{stack}/crds/a.yaml"), crd);
        node.write(format!("{stack}/values.schema.json"), schema);
        node.write(format!("{stack}/values.yaml"), format!("{words}{values}"));
        node.write(format!("{stack}/templates/a.yaml"), template);
    }
    node.write("patch/a.yaml", node.config_map("web", "1"));
    let patch = json!("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: wbe}\ndata: {a: target}");
    node.write(
        "patch/kustomization.yaml",
        format!("resources: [a.yaml]\npatches: [{{patch: {patch}}}]"),
    );
    node.write(
        "inline/kustomization.yaml",
        "patches:\n- patch: |\n    data:\n        a: b\n      c: d\n",
    );
    let output = node.run(&["check"]).exits(1);
    let output = output
        .says("at '/replicas': got string, want null or integer")
        .says("missing property 'password'")
        .says("must be one of 'fast', 'safe'")
        .says("additional properties 'replikas' not allowed")
        .says("required/templates/a.yaml:1:")
        .says("ingress.host must be set for this site")
        .says("nil pointer evaluating interface {}.host")
        .says(
            "inline/kustomization.yaml:2:3: error: in line 3 of this patch, this does not line up",
        )
        .says("ConfigMap.v1.[noGrp]/wbe.[noNs]");
    assert!(!output.text().contains("***"), "{}", output.text());
}

#[test]
fn an_error_in_the_config_does_not_quote_a_variable() {
    let node = Sandbox::offline();
    for line in BROKEN
        .into_iter()
        .chain(["a: 765432176543217654321765432176"])
    {
        node.write(
            &node.config_file,
            format!(
                "vars:\n  {}",
                line.replace("@M@", MARKER).replace("@INDENT@", "  ")
            ),
        );
        assert_clean("check", &node.run(&["check"]).says("config.yaml").text());
    }
}
