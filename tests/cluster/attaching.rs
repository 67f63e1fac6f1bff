//! Other people's kubeconfigs and rights. kubectl shows that each kubeconfig is sound.

use std::io::{self, BufRead, BufReader, Read, Write, copy};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::{fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::manifests::shell;
use crate::support::objects::*;
use crate::support::{Output, Sandbox, bare_cluster, each, free_port, mentions};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// Has the sandbox use an edited copy of the admin's kubeconfig.
fn use_kubeconfig(sandbox: &mut Sandbox, edit: impl FnOnce(Value) -> Value) {
    let admin = fs::read(&bare_cluster().kubeconfig).unwrap();
    let edited = edit(serde_yaml::from_slice(&admin).unwrap());
    sandbox.kubeconfig = sandbox.write(sandbox.root.join("kubeconfig"), edited);
    sandbox.configure(json!({"kubeconfig": sandbox.kubeconfig}));
}

/// The token of an account that may do everything in these API groups.
fn token_for(sandbox: &Sandbox, groups: &[&str]) -> String {
    let (api, name) = (sandbox.api(), &sandbox.name);
    let rules = json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]);
    let subject = json!({"kind": "ServiceAccount", "name": name, "namespace": sandbox.namespace});
    api.create(&object("v1", "ServiceAccount", name));
    api.create(&cluster_role(name).with("/rules", rules));
    api.create(
        &object(RBAC, "ClusterRoleBinding", name)
            .with("/roleRef", json!({"kind": "ClusterRole", "name": name}))
            .with("/subjects", json!([subject])),
    );
    let output = sandbox.kubectl(&["create", "token", name]);
    output.stdout.trim().to_owned()
}

#[track_caller]
fn connects_as_kubectl_does(sandbox: &Sandbox) {
    sandbox.kubectl(&["get", "configmaps"]);
    sandbox.declare("app.yaml", [config_map("a", "1")]);
    sandbox.run(&["apply"]).succeeds();
    assert_eq!(sandbox.api().value("a"), "1");
}

#[test]
fn a_token_file_may_end_in_a_newline() {
    let mut sandbox = Sandbox::attached_to(bare_cluster());
    let token = token_for(&sandbox, &["*"]);
    sandbox.write(sandbox.root.join("token"), format!("{token}\r\n"));
    use_kubeconfig(&mut sandbox, |it| {
        it.with("/users/0/user", json!({"tokenFile": "token"}))
    });
    connects_as_kubectl_does(&sandbox);
}

/// Takes an HTTP CONNECT. Returns whether it has the login.
fn accept_connect(mut client: &TcpStream) -> io::Result<bool> {
    let lines = BufReader::new(client).lines().map_while(Result::ok);
    let head: String = lines.take_while(|line| !line.is_empty()).collect();
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    Ok(head.contains(&BASE64_STANDARD.encode("edge:p@ss")))
}

/// Likewise for the greeting, login and request of SOCKS 5.
fn accept_socks(mut client: &TcpStream) -> io::Result<bool> {
    let mut heard = Vec::new();
    for answer in [&[5, 2][..], &[1, 0], &[5, 0, 0, 1, 127, 0, 0, 1, 0, 0]] {
        let mut message = [0; 64];
        let length = client.read(&mut message)?;
        heard.extend(&message[..length]);
        client.write_all(answer)?;
    }
    Ok(String::from_utf8_lossy(&heard).contains("edge\x04p@ss"))
}

/// Leads whoever has the login `edge:p@ss` to the apiserver, whatever they ask for. Returns its port.
fn proxy_to(apiserver: u16, accept: fn(&TcpStream) -> io::Result<bool>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let serve = move |mut client: TcpStream| -> io::Result<()> {
        if !accept(&client)? {
            return Ok(());
        }
        let mut server = TcpStream::connect(("127.0.0.1", apiserver))?;
        let mut from = server.try_clone()?;
        let mut to = client.try_clone()?;
        thread::spawn(move || copy(&mut from, &mut to));
        copy(&mut client, &mut server)?;
        server.shutdown(Shutdown::Both)
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || serve(client));
        }
    });
    port
}

#[test]
fn the_kubeconfig_s_proxy_is_used() {
    let mut sandbox = Sandbox::attached_to(bare_cluster());
    let apiserver = bare_cluster().config()["controlPlane"]["port"].as_u64();
    let apiserver = apiserver.unwrap().try_into().unwrap();
    let unserved = format!("https://127.0.0.1:{}", free_port());
    let through = |sandbox: &mut Sandbox, scheme: &str, proxy: u16| {
        use_kubeconfig(sandbox, |it| {
            let url = format!("{scheme}://edge:p%40ss@127.0.0.1:{proxy}");
            it.with("/clusters/0/cluster/server", &*unserved)
                .with("/clusters/0/cluster/proxy-url", url)
        });
    };
    through(&mut sandbox, "socks5", proxy_to(apiserver, accept_socks));
    connects_as_kubectl_does(&sandbox);
    let proxy = proxy_to(apiserver, accept_connect);
    through(&mut sandbox, "http", proxy);
    connects_as_kubectl_does(&sandbox);

    through(&mut sandbox, "https", proxy);
    let refusal = sandbox.run(&["diff"]).exits(2).says("proxy-url");
    assert!(!refusal.text().contains("p%40ss"));
}

#[test]
fn a_credential_plugin_gets_the_daemon_s_environment_also_under_helm() {
    let mut sandbox = Sandbox::attached_to(bare_cluster());
    let version = "client.authentication.k8s.io/v1";
    let status = json!({"token": token_for(&sandbox, &["*"])});
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
    sandbox.write(sandbox.root.join("profile-edge"), credential);
    let exec = json!({
        "apiVersion": version, "interactiveMode": "Never",
        "command": "sh", "args": ["-c", "cat \"$HOME/profile-$PROFILE\""],
    });
    use_kubeconfig(&mut sandbox, |it| {
        it.with("/users/0/user", json!({"exec": exec}))
    });
    sandbox.api().create(&config_map("seen", "by lookup"));
    sandbox.write(
        "app/Chart.yaml",
        "apiVersion: v2\nname: app\nversion: 1.0.0\n",
    );
    let lookup = "{{ (lookup `v1` `ConfigMap` `@NS@` `seen`).data.value }}";
    sandbox.write("app/templates/a.yaml", sandbox.config_map("a", lookup));

    let mut apply = sandbox.command(["apply"]);
    Output::of(apply.env("HOME", &sandbox.root).env("PROFILE", "edge")).succeeds();
    assert_eq!(sandbox.api().value("a"), "by lookup");
}

#[test]
#[ignore = "needs OpenSSL 3.0, which still makes X.509 v1 certificates"]
fn an_x509_v1_certificate_works_and_a_p521_key_is_named() {
    let mut sandbox = Sandbox::attached_to(bare_cluster());
    let pki = bare_cluster().state_dir.join("pki").display().to_string();
    let issue = |sandbox: &Sandbox, curve: &str| {
        let script = format!(
            "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:{curve} -nodes -keyout client.key \
               -subj /O=system:masters/CN=admin |
             openssl x509 -req -CA {pki}/ca.crt -CAkey {pki}/ca.key -set_serial 7 -out client.crt
             openssl x509 -in client.crt -text | grep 'Version: 1'"
        );
        shell(&sandbox.root, &script);
    };
    let user = json!({"client-certificate": "client.crt", "client-key": "client.key"});
    use_kubeconfig(&mut sandbox, |it| it.with("/users/0/user", user));
    issue(&sandbox, "P-256");
    connects_as_kubectl_does(&sandbox);

    issue(&sandbox, "P-521");
    sandbox.run(&["diff"]).exits(2).says("not P-521");
}

#[test]
fn without_the_right_to_list_autoscalers_that_is_said_and_their_replicas_stay() {
    let mut sandbox = Sandbox::attached_to(bare_cluster());
    let api = sandbox.api();
    let token = token_for(&sandbox, &["", "apps"]);
    use_kubeconfig(&mut sandbox, |it| {
        it.with("/users/0/user", json!({"token": token}))
    });
    let web = |image| [deployment("web", image).with("/spec/replicas", 1)];
    sandbox.declare("web.yaml", web("app:1"));
    let _daemon = sandbox.launch();
    let notices = &sandbox.status()["notices"];
    let named =
        each(notices).any(|it| mentions(&it["remedy"], "list and watch horizontalpodautoscalers"));
    assert!(named, "{notices}");

    let scale = format!("{}/scale", api.path("Deployment/web"));
    api.patch(
        &scale,
        "kube-controller-manager",
        &json!({"spec": {"replicas": 5}}),
    );
    sandbox.stays_quiet();
    sandbox.declare("web.yaml", web("app:2"));
    api.await_field("Deployment/web", &format!("{CONTAINER}/image"), "app:2");
    assert_eq!(api.field("Deployment/web", "/spec/replicas"), 5);
}

#[test]
fn the_apiserver_starts_with_an_ipv6_address_first_among_its_names() {
    let sandbox = Sandbox::embedded();
    let plane = json!({"bindAddress": "0.0.0.0", "subjectAltNames": ["2001:db8::7", "192.0.2.7"]});
    sandbox.configure(json!({"controlPlane": plane}));
    let _daemon = sandbox.start();
    let address = "/subsets/0/addresses/0/ip";
    sandbox
        .api()
        .await_field("Endpoints/kubernetes", address, "192.0.2.7");
}
