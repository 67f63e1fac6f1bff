//! What pods can count on: the workload kinds, DNS, Services, volumes, `logs` and `exec`.

use std::fs;

use serde_json::{Value, json};

use super::{
    await_notice, await_page, database, declare, in_pod, pod_spec, service, web_server, workload,
};
use crate::support::{DAEMON_USER, TestHost, each, eventually};

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn a_node_with_no_network_runs_workloads_and_follows_the_network_when_it_comes() {
    let host = TestHost::boot();
    host.sh("ip address flush dev eth0; ip link set eth0 down; ip link set wire0 down")
        .succeeds();
    declare_workloads(&host);
    host.start();
    host.await_health();

    each_kind_has_run(&host);
    pods_reach_each_other_and_the_apiserver(&host);
    each_kind_of_service_answers(&host, "10.213.0.1");
    programs_have_no_more_rights_than_they_need(&host);
    a_neighbour_reaches_the_services_under_each_new_address(&host);
    dns_follows_the_machines_name_server(&host);
    a_service_cannot_take_a_port_that_is_in_use(&host);
    an_edit_of_its_config_rolls_a_deployment(&host);
    a_volume_belongs_to_its_group_and_goes_with_its_claim(&host);
}

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn a_node_that_turns_small_runs_the_same_workloads() {
    let host = TestHost::boot();
    declare_workloads(&host);
    host.start();
    host.sandbox
        .configure(json!({"controlPlane": {"footprint": "small"}}));
    for server in [
        "etcd",
        "kube-apiserver",
        "kube-scheduler",
        "containerd",
        "kubelet",
    ] {
        eventually(&format!("{server} runs with less memory"), || {
            let pid = host.pid_of(server)?;
            let environment = std::fs::read_to_string(format!("/proc/{pid}/environ")).ok()?;
            environment.contains("GOGC=12").then_some(())
        });
    }
    host.await_ready_node();
    host.await_health();
    let timer_slack = |pid| std::fs::read_to_string(format!("/proc/{pid}/timerslack_ns")).unwrap();
    let slack_of = |server| timer_slack(host.pid_of(server).unwrap());
    assert_eq!(slack_of("kubelet"), "20000000\n");
    assert_eq!(slack_of("etcd"), "20000000\n");
    // Containers inherit it.
    assert_eq!(slack_of("containerd"), timer_slack(std::process::id()));

    each_kind_has_run(&host);
    pods_reach_each_other_and_the_apiserver(&host);
    an_edit_of_its_config_rolls_a_deployment(&host);
    a_volume_belongs_to_its_group_and_goes_with_its_claim(&host);
}

fn declare_workloads(host: &TestHost) {
    declare_web(host, "first");
    let mut agent = web_server("agent");
    agent["containers"][0]["ports"] = json!([{"containerPort": 8080, "hostPort": 8081}]);
    declare(host, "agent", &[workload("DaemonSet", "agent", agent)]);
    let mut headless = service("db", "db", "ClusterIP", 8080);
    headless["spec"]["clusterIP"] = "None".into();
    declare(host, "db", &[database(), headless]);
    let mut once = pod_spec("echo the job has run");
    once["restartPolicy"] = "Never".into();
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "once"}, "spec": {"template": {"spec": once}}});
    declare(host, "job", &[job]);
}

fn declare_web(host: &TestHost, page: &str) {
    let mut pod = web_server("$PAGE");
    pod["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": "page"}}]);
    let mut web = workload("Deployment", "web", pod);
    web["metadata"]["annotations"] = json!({"trueup/restart-on-change": "true"});
    let config = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "page"}, "data": {"PAGE": page}});
    let mut node_port = service("by-port", "web", "NodePort", 80);
    node_port["spec"]["ports"][0]["nodePort"] = 30080.into();
    let services = [
        service("web", "web", "ClusterIP", 80),
        node_port,
        service("outer", "web", "LoadBalancer", 80),
    ];
    declare(host, "web", &[&[web, config], &services[..]].concat());
}

fn each_kind_has_run(host: &TestHost) {
    host.sandbox
        .kubectl(&["logs", "job/once"])
        .says("the job has run");
    assert_eq!(in_pod(host, "db-0", "hostname; id -u"), "db-0\n1000");
    assert_eq!(
        in_pod(host, "daemonset/agent", "cat /tmp/index.html"),
        "agent"
    );
}

fn pods_reach_each_other_and_the_apiserver(host: &TestHost) {
    let address = host.sandbox.api().object("Pod/db-0")["status"]["podIP"].take();
    let address = address.as_str().unwrap();
    assert_eq!(
        in_pod(host, "deploy/web", &format!("wget -qO- {address}:8080")),
        "started"
    );
    assert_eq!(
        in_pod(host, "deploy/web", "wget -qO- db-0.db:8080"),
        "started"
    );
    assert_eq!(
        in_pod(host, "db-0", "wget -qO- web.default.svc.cluster.local"),
        "first"
    );
    // A pod's request to its own Service has to turn round on the bridge.
    assert_eq!(in_pod(host, "deploy/web", "wget -qO- web"), "first");
    in_pod(
        host,
        "db-0",
        "nslookup -type=srv _http._tcp.web.default.svc.cluster.local kube-dns.kube-system | grep 80.web",
    );
    in_pod(
        host,
        "db-0",
        "nslookup -type=a elsewhere.test | grep NXDOMAIN",
    );
    // The apiserver's answer to a request without TLS shows that the pod has reached it.
    in_pod(
        host,
        "db-0",
        "printf 'GET / HTTP/1.0\\r\\n\\r\\n' | nc kubernetes 443 | grep 'to an HTTPS server'",
    );
    let ca = host.sandbox.state_dir.join("pki/ca.crt");
    host.sh(&format!(
        "curl -fsS --cacert {} https://10.96.0.1/readyz",
        ca.display()
    ))
    .says("ok");
}

fn each_kind_of_service_answers(host: &TestHost, address: &str) {
    let cluster_ip = host.sandbox.api().object("Service/web")["spec"]["clusterIP"].take();
    await_page(
        host,
        &format!("http://{}", cluster_ip.as_str().unwrap()),
        "first",
    );
    await_page(host, "http://127.0.0.1:30080", "first");
    await_page(host, &format!("http://{address}:8081"), "agent");
    await_page(host, &format!("http://{address}"), "first");
    assert_eq!(load_balancer_addresses(host, "outer")[0], address);
}

fn load_balancer_addresses(host: &TestHost, name: &str) -> Vec<Value> {
    let service = host.sandbox.api().object(&format!("Service/{name}"));
    each(&service["status"]["loadBalancer"]["ingress"])
        .map(|entry| entry["ip"].clone())
        .collect()
}

fn programs_have_no_more_rights_than_they_need(host: &TestHost) {
    let status_of = |words| {
        fs::read_to_string(format!("/proc/{}/status", host.pid_of(words).unwrap())).unwrap()
    };
    assert!(status_of("kube-apiserver").contains(&format!("Uid:\t{DAEMON_USER}\t")));
    let dns = status_of("coredns");
    // Bit 10 is CAP_NET_BIND_SERVICE.
    assert!(
        !dns.contains("Uid:\t0") && dns.contains("CapPrm:\t0000000000000400"),
        "{dns}"
    );
    for file in [
        "kubelet.kubeconfig",
        "kube-proxy.kubeconfig",
        "dns/kubeconfig",
        "node-volumes.kubeconfig",
    ] {
        let kubectl =
            format!("kubectl --cache-dir /run/cache --kubeconfig /run/trueup-node/{file}");
        host.sh(&format!("{kubectl} get --raw /api/v1/services"))
            .succeeds();
        host.sh(&format!("{kubectl} get --raw /api/v1/secrets"))
            .exits(1)
            .says("orbidden");
    }
}

fn a_neighbour_reaches_the_services_under_each_new_address(host: &TestHost) {
    host.sh(
        "ip netns add neighbour; ip link set wire0 netns neighbour; ip link set eth0 up
             ip -n neighbour address add 192.0.2.1/24 dev wire0; ip -n neighbour link set wire0 up
             iptables --wait --policy FORWARD DROP
             mkdir /run/site; echo neighbour >/run/site/index.html
             ip netns exec neighbour busybox httpd -h /run/site",
    )
    .succeeds();
    for address in ["192.0.2.10", "192.0.2.77"] {
        host.sh(&format!(
            "ip address flush dev eth0; ip address add {address}/24 dev eth0"
        ))
        .succeeds();
        eventually("the Service has the address", || {
            load_balancer_addresses(host, "outer") == [address, "10.213.0.1"]
        });
        for (port, page) in [(80, "first"), (30080, "first"), (8081, "agent")] {
            let curl = format!("ip netns exec neighbour curl -fsS --max-time 3 {address}:{port}");
            eventually(&format!("`{curl}` works"), || {
                host.sh(&curl).stdout.trim() == page
            });
        }
        // The neighbour has no route to the pods, so this takes NAT.
        assert_eq!(in_pod(host, "db-0", "wget -qO- 192.0.2.1"), "neighbour");
    }
}

fn dns_follows_the_machines_name_server(host: &TestHost) {
    let corefile = ". {\n bind 127.0.0.53\n hosts {\n  192.0.2.1 plc.plant.test\n }\n}\n";
    fs::write(host.path("/run/Corefile"), corefile).unwrap();
    host.spawn(host.command(["coredns", "-conf", "/run/Corefile"]));
    host.sh("echo nameserver 127.0.0.53 >/etc/resolv.conf")
        .succeeds();
    assert_eq!(
        in_pod(host, "db-0", "wget -qO- plc.plant.test"),
        "neighbour"
    );
    assert_eq!(in_pod(host, "db-0", "wget -qO- web"), "first");
}

fn a_service_cannot_take_a_port_that_is_in_use(host: &TestHost) {
    host.sh("busybox httpd -p 2222 -h /run/site").succeeds();
    let api = host.sandbox.api();
    for (port, holder) in [
        (2222, "a program on the machine"),
        (80, "Service/default/outer"),
    ] {
        api.create(&service("late", "web", "LoadBalancer", port));
        await_notice(host, &format!("{holder} has TCP port {port}"));
        assert!(load_balancer_addresses(host, "late").is_empty());
        api.delete("Service/late");
    }
    await_page(host, "http://192.0.2.77:2222", "neighbour");
}

fn an_edit_of_its_config_rolls_a_deployment(host: &TestHost) {
    declare_web(host, "second");
    await_page(host, "http://127.0.0.1:30080", "second");
}

fn a_volume_belongs_to_its_group_and_goes_with_its_claim(host: &TestHost) {
    assert_eq!(
        in_pod(host, "db-0", "stat -c %u:%g /data/index.html"),
        "1000:2000"
    );
    let folders = || {
        fs::read_dir(host.path("/var/lib/trueup-node/volumes"))
            .unwrap()
            .count()
    };
    let api = host.sandbox.api();
    host.sandbox.remove("db.yaml");
    eventually("the pod is gone", || !api.exists("Pod/db-0"));
    assert_eq!(folders(), 1);
    api.delete("PersistentVolumeClaim/data-db-0");
    eventually("the volume is gone", || {
        api.list("PersistentVolume").is_empty()
    });
    assert_eq!(folders(), 0);
}
