//! NetworkPolicies against real connections: written cases, and seeded sets that a model judges.

use std::collections::BTreeSet;
use std::net::{Ipv6Addr, SocketAddr, SocketAddrV6, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::grid::{Grid, GridPod, NAMESPACES, PODS, Probe, create_pod};
use super::model::Connection;
use super::policy;
use crate::node::{declare, in_pod, service, web_server, workload};
use crate::support::objects::Manifest;
use crate::support::{Neighbour, Signal, TestHost, each, eventually, setting, throughout};

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn real_connections_follow_the_policies() {
    let host = TestHost::boot();
    host.start();
    let mut grid = Grid::on(&host);

    each_written_case_holds(&mut grid);
    let first = setting("TRUEUP_TEST_SEED", 1);
    for seed in first..first + setting("TRUEUP_TEST_POLICY_SETS", 25) {
        the_model_agrees(&mut grid, seed);
    }
    let closed = policy("x", "closed", json!({"podSelector": {}}));
    grid.enforce(&[closed]);
    ipv6_leads_around_no_policy(&grid);
    the_next_holder_of_an_address_inherits_no_connection(&host, &grid);
    a_workload_is_reached_by_whom_its_status_names(&host, &grid);
    policies_hold_through_restarts_and_flushes(&host, &grid);
}

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn a_policy_is_in_force_only_once_the_node_has_its_present_rules() {
    let host = TestHost::boot();
    let declare_for = |app: &str| {
        let spec = json!({"podSelector": {"matchLabels": {"app": app}}});
        declare(&host, "db", &[policy("default", "db", spec)]);
        let label = "/spec/podSelector/matchLabels/app";
        host.sandbox
            .api()
            .await_field("NetworkPolicy/db", label, app);
    };
    let status = || {
        host.sandbox
            .run(&["status", "netpol/db", "-o", "json"])
            .json()
    };
    let is_doubted_after = |change: &dyn Fn()| {
        eventually("it is in force", || status()["healthy"] == true);
        host.freeze_node_during(|| {
            change();
            eventually("it is applied, and not in force", || {
                let status = status();
                status["converged"] == true && status["healthy"] == false
            });
        });
    };
    host.start();
    declare_for("db");
    // The loop makes it again, with the same generation.
    is_doubted_after(&|| host.sandbox.api().delete("NetworkPolicy/db"));
    is_doubted_after(&|| declare_for("cache"));
    eventually("the edit is in force", || status()["healthy"] == true);
}

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn pods_get_their_network_while_the_loop_is_paused_and_the_nodes_roles_are_gone() {
    let host = TestHost::boot();
    host.start_daemon();
    host.sandbox.converge();
    host.sandbox.run(&["pause"]).succeeds();
    let api = host.sandbox.api();
    for binding in api.list("ClusterRoleBinding") {
        if binding["subjects"][0]["name"] == "trueup:node" {
            let name = binding["metadata"]["name"].as_str().unwrap();
            api.delete(&format!("ClusterRoleBinding/{name}"));
        }
    }
    assert!(!api.exists("ClusterRoleBinding/trueup:node"));
    host.start_node();
    create_pod(&api, "default", "a");
    host.pod_network("default/a");
}

fn by_the_model(grid: &Grid, policies: &[Value]) -> BTreeSet<Probe> {
    let ends = grid.ends();
    let end = |name: &str| &ends[grid.pods.iter().position(|it| it.name == name).unwrap()];
    let is_allowed = |(from, to, protocol, port): &Probe| {
        let connection = Connection {
            from: end(from),
            to: end(to),
            protocol,
            port: *port,
        };
        connection.is_allowed(policies)
    };
    grid.probes().filter(is_allowed).collect()
}

fn each_written_case_holds(grid: &mut Grid) {
    let mut text = include_str!("cases.yaml").to_owned();
    for pod in &grid.pods {
        text = text.replace(&format!("<{}>", pod.name), &pod.address.to_string());
    }
    let mut labelled: Vec<String> = Vec::new();
    for case in serde_yaml::from_str::<Vec<Value>>(&text).unwrap() {
        for name in labelled.drain(..) {
            grid.set_tier(&name, &Value::Null);
        }
        for (name, tier) in case["tiers"].as_object().into_iter().flatten() {
            grid.set_tier(name, tier);
            labelled.push(name.clone());
        }
        let written = |(number, spec): (usize, &Value)| {
            let mut spec = spec.clone();
            let namespace = spec.as_object_mut().unwrap().remove("in");
            let namespace = namespace.unwrap_or("x".into());
            policy(namespace.as_str().unwrap(), &format!("p{number}"), spec)
        };
        let policies: Vec<_> = each(&case["policies"]).enumerate().map(written).collect();
        let is_open = |probe: &Probe| {
            let lines = each(&case["expect"]).map(|line| line.as_str().unwrap());
            let last = lines.filter(|line| is_about(line, probe)).last();
            last.is_none_or(|line| line.starts_with("open"))
        };
        let expected = grid.probes().filter(is_open).collect();
        let name = format!("the case {}", case["name"]);
        assert!(
            by_the_model(grid, &policies) == expected,
            "the model fails {name}"
        );
        grid.enforce(&policies);
        grid.await_open(&name, &expected);
    }
}

fn is_about(line: &str, (from, to, protocol, port): &Probe) -> bool {
    let facts = [from, to, &format!("{protocol}/{port}")];
    let mut words = line.split(' ').skip(1).zip(facts);
    words.all(|(word, fact)| word == "*" || fact.starts_with(word))
}

fn the_model_agrees(grid: &mut Grid, seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let names = grid.pods.iter().map(|pod| pod.name.as_str());
    for name in names.chain(NAMESPACES) {
        let tiers = [json!(null), json!("gold"), json!("tin")];
        grid.set_tier(name, &rng.choice(tiers).unwrap());
    }
    let policies: Vec<_> = (0..rng.usize(1..=6))
        .map(|number| {
            let namespace = rng.choice(NAMESPACES).unwrap();
            policy(namespace, &format!("p{number}"), any_spec(rng, grid))
        })
        .collect();
    grid.enforce(&policies);
    let what = format!("the model, for the seed {seed}: {}", json!(policies));
    grid.await_open(&what, &by_the_model(grid, &policies));
}

fn up_to(most: usize, rng: &mut Rng, mut make: impl FnMut(&mut Rng) -> Value) -> Value {
    (0..rng.usize(..=most)).map(|_| make(rng)).collect()
}

fn any_spec(rng: &mut Rng, grid: &Grid) -> Value {
    let mut spec = json!({"podSelector": any_selector(rng, "pod", PODS)});
    for (rules, peers) in [("ingress", "from"), ("egress", "to")] {
        spec[rules] = up_to(
            2,
            rng,
            |rng| json!({peers: up_to(3, rng, |rng| any_peer(rng, grid)), "ports": up_to(2, rng, any_port)}),
        );
    }
    let types = [&[][..], &["Ingress"], &["Egress"], &["Ingress", "Egress"]];
    match rng.choice(types).unwrap() {
        [] => spec,
        types => spec.with("/policyTypes", types),
    }
}

fn any_selector(rng: &mut Rng, key: &str, values: [&str; 3]) -> Value {
    let label = |rng: &mut Rng| match rng.bool() {
        true => (key, rng.choice(values).unwrap()),
        false => ("tier", rng.choice(["gold", "tin"]).unwrap()),
    };
    let mut selector = json!({});
    if rng.u8(..3) == 0 {
        let (key, value) = label(rng);
        selector["matchLabels"] = json!({key: value});
    }
    selector["matchExpressions"] = up_to(1, rng, |rng| {
        let ((key, value), (_, other)) = (label(rng), label(rng));
        match rng
            .choice(["In", "NotIn", "Exists", "DoesNotExist"])
            .unwrap()
        {
            operator @ ("In" | "NotIn") => {
                json!({"key": key, "operator": operator, "values": [value, other]})
            }
            operator => json!({"key": key, "operator": operator}),
        }
    });
    selector
}

fn any_peer(rng: &mut Rng, grid: &Grid) -> Value {
    let pods = any_selector(rng, "pod", PODS);
    let namespaces = any_selector(rng, "ns", NAMESPACES);
    let around_a_pod = |rng: &mut Rng| {
        let (address, prefix) = (rng.choice(&grid.pods).unwrap().address, rng.u32(29..=32));
        let start = address & std::net::Ipv4Addr::from_bits(u32::MAX << (32 - prefix));
        json!(format!("{start}/{prefix}"))
    };
    match rng.u8(..5) {
        0 => json!({"podSelector": pods}),
        1 => json!({"namespaceSelector": namespaces}),
        2 => json!({"podSelector": pods, "namespaceSelector": namespaces}),
        3 => json!({"ipBlock": {"cidr": around_a_pod(rng)}}),
        _ => json!({"ipBlock": {"cidr": "10.0.0.0/8", "except": up_to(2, rng, around_a_pod)}}),
    }
}

fn any_port(rng: &mut Rng) -> Value {
    let protocol = rng.choice(["TCP", "TCP", "UDP", "UDP", "SCTP"]).unwrap();
    let first = rng.u16(79..=82);
    let port = match rng.u8(..5) {
        0 => json!({}),
        1 => json!({"port": first}),
        2 => json!({"port": first, "endPort": first + rng.u16(..3)}),
        _ => json!({"port": rng.choice(["web", "names"])}),
    };
    port.with("/protocol", protocol)
}

fn ipv6_leads_around_no_policy(grid: &Grid) {
    let (from, to) = (grid.pod("y/a"), grid.pod("x/a"));
    let eth0_of = |pod: &GridPod| {
        let read = || std::fs::read_to_string("/proc/thread-self/net/if_inet6").unwrap();
        let listed = pod.network.within(read);
        let line = listed.lines().find(|line| line.ends_with("eth0")).unwrap();
        let mut numbers = line.split(' ').map(|it| u128::from_str_radix(it, 16));
        let mut next = || numbers.next().unwrap().unwrap();
        (Ipv6Addr::from_bits(next()), next() as u32)
    };
    let _listener = to.network.within(|| TcpListener::bind("[::]:82").unwrap());
    let connect_from = |pod: &GridPod| {
        let target = SocketAddrV6::new(eth0_of(to).0, 82, 0, eth0_of(pod).1).into();
        let limit = Duration::from_millis(1500);
        pod.network
            .within(|| TcpStream::connect_timeout(&target, limit))
    };
    connect_from(to).unwrap();
    connect_from(from).unwrap_err();
}

fn the_next_holder_of_an_address_inherits_no_connection(host: &TestHost, grid: &Grid) {
    let (api, sender) = (host.sandbox.api(), grid.pod("z/a"));
    let socket = (sender.network).within(|| UdpSocket::bind("0.0.0.0:500").unwrap());
    let gets_through = |pod: &GridPod| {
        socket.send_to(b"?", (pod.address, 80)).unwrap();
        pod.answer() > 0
    };
    create_pod(&api, "y", "first");
    let first = GridPod::of(host, "y/first");
    eventually("the open pod gets a datagram", || gets_through(&first));
    socket.recv(&mut [0]).unwrap();
    let address = first.address;
    drop(first);
    api.delete("Pod/y/first");
    eventually("it has gone", || !api.exists("Pod/y/first"));
    // Addresses are given out in turn.
    let before = std::net::Ipv4Addr::from_bits(address.to_bits() - 1);
    let turn = host.path("/run/trueup-node/addresses/trueup/last_reserved_ip.0");
    std::fs::write(turn, before.to_string()).unwrap();
    create_pod(&api, "x", "second");
    let second = GridPod::of(host, "x/second");
    assert_eq!(second.address, address);
    let span = Duration::from_millis(1500);
    throughout(span, "the closed pod gets none", || !gets_through(&second));
}

fn a_workload_is_reached_by_whom_its_status_names(host: &TestHost, grid: &Grid) {
    let office = Neighbour::of(host);
    let within_x = |object: Value| object.with("/metadata/namespace", "x");
    let declare_with = |block: &str| {
        let from = json!([
            {"namespaceSelector": {"matchLabels": {"ns": "y"}}, "podSelector": {"matchLabels": {"pod": "b"}}},
            {"ipBlock": {"cidr": block}},
        ]);
        let spec = json!({"podSelector": {"matchLabels": {"app": "db"}}, "ingress": [{"from": from, "ports": [{"port": 8080}]}]});
        let service = service("db", "db", "NodePort", 80).with("/spec/clusterIP", "10.96.0.80");
        let objects = [
            within_x(workload("Deployment", "db", web_server("rows"))),
            within_x(service.with("/spec/ports/0/nodePort", 30080)),
            policy("x", "db", spec),
        ];
        declare(host, "db", &objects);
        host.await_health();
    };
    declare_with("192.0.2.20/32");
    eventually("the office gets in", || office.get(30080, "/"));
    let service: SocketAddr = "10.96.0.80:80".parse().unwrap();
    assert_eq!(grid.pod("y/b").network.reaches(&[service]), [service]);
    assert_eq!(grid.pod("y/a").network.reaches(&[service]), []);
    // Itself, which no rule names.
    assert_eq!(in_pod(host, "-nx deploy/db", "wget -qO- db"), "rows");

    let status = |object| host.sandbox.run(&["status", object, "-o", "json"]).json();
    assert_eq!(status("netpol/db")["health"], "in force for 1 pod");
    let admitted = "pods with pod=b in namespaces with ns=y and 192.0.2.20/32, on TCP 8080 (NetworkPolicy/x/db)";
    assert_eq!(
        status("deploy/db")["reachableFrom"],
        json!(["this machine", admitted])
    );
    host.sandbox.run(&["status", "deploy/db"]).says("open to");

    declare_with("192.0.2.21/32");
    eventually("the office is refused", || office.get(30080, "/").is_err());
}

fn policies_hold_through_restarts_and_flushes(host: &TestHost, grid: &Grid) {
    let expected: BTreeSet<_> = grid.probes().filter(|it| !it.1.starts_with('x')).collect();
    let holds = || grid.open().is_subset(&expected);
    host.kill("trueup node");
    let is_in_force = ["status", "netpol/db", "--healthy"];
    eventually("the status doubts the policy", || {
        host.sandbox.run(&is_in_force).code == 1
    });
    host.end("trueup run", Signal::TERM);
    assert!(holds());
    // With no apiserver to ask.
    host.start_node();
    throughout(Duration::from_secs(2), "the policies hold", holds);
    host.sh("nft flush ruleset").succeeds();
    grid.await_open("the policies before the flush", &expected);
    host.start_daemon();
    eventually("the status trusts the policy", || {
        host.sandbox.run(&is_in_force).code == 0
    });
    grid.await_open("the policies before the restart", &expected);
}
