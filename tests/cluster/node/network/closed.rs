//! A box between an office and a plant network. It stays closed, repairs its network, and fits the machine.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use serde_json::json;

use super::{PUBLISHED, declare_shop, the_shop_works};
use crate::node::processes::containers;
use crate::node::{await_notice, declare, in_pod, service, web_server, workload};
use crate::support::objects::{Manifest, object};
use crate::support::{GATEWAY, Neighbour, Output, Signal, TestHost, eventually, throughout};

/// What decides where the machine sends packets, and which it takes.
const ROUTING: &str = "cd /proc/sys/net/ipv4/conf; grep . all/* default/* eth0/* eth1/*; ip rule; nft list tables | grep trueup || true";

struct Site {
    office: Neighbour,
    plant: Neighbour,
    host: TestHost,
}

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn neighbours_reach_only_what_is_published_whatever_befalls_the_network() {
    let host = TestHost::boot();
    let site = Site {
        office: Neighbour::of(&host).serving(),
        plant: Neighbour::on_second_network(&host).serving(),
        host,
    };
    let host = &site.host;
    host.sh("mkdir /run/www; echo machine >/run/www/index.html
             busybox httpd -p 127.0.0.1:9000 -h /run/www
             for port in 22 2222 30022; do busybox httpd -p $port -h /run/www; done
             echo '192.0.2.20 plc.plant.test plc # the press' >>/etc/hosts")
        .succeeds();
    // As under ufw. The filter looks packets up by the node's routing rules.
    host.sh("echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter")
        .succeeds();
    let routing = host.sh(ROUTING).succeeds().stdout;
    declare_shop(host);
    host.start();
    host.await_health();
    the_shop_works(host, &site.office);
    site.is_closed();

    pods_resolve_the_machines_names(host);
    site.a_published_service_may_lead_to_another_machine();
    site.a_flush_opens_nothing_and_is_made_good();
    site.deleted_links_come_back();
    site.pods_follow_a_small_mtu();
    site.no_manifest_takes_a_port_of_the_machine();
    leaked_connections_do_not_fill_the_relay(host);
    site.ports_are_published_only_where_asked();
    site.the_box_routes_if_the_machine_says_so();

    host.end("trueup node", Signal::TERM);
    site.is_closed();
    host.sh("nft delete table inet trueup").succeeds();
    site.is_closed();
    host.sh("trueup node reset").succeeds();
    assert_eq!(host.sh(ROUTING).stdout, routing);
}

impl Site {
    #[track_caller]
    fn is_closed(&self) {
        let apiserver = apiserver_port(&self.host);
        let servers = [
            "10.96.0.1:443",
            "10.96.0.10:53",
            &format!("{GATEWAY}:53"),
            &format!("{GATEWAY}:{apiserver}"),
            &format!("{GATEWAY}:10250"),
        ];
        self.is_closed_with(&servers.map(|server| server.parse().unwrap()));
    }

    /// Tries a pod, its Service, loopback and the other network, and these.
    #[track_caller]
    fn is_closed_with(&self, more: &[SocketAddr]) {
        let inner = ["10.96.0.80:80", "127.0.0.1:9000"].map(|it| it.parse().unwrap());
        for (from, other) in [(&self.office, &self.plant), (&self.plant, &self.office)] {
            let targets = [more, &inner, &[self.any_pod().1, other.server()]].concat();
            assert_eq!(from.reaches(&targets), [], "from {}", from.server());
        }
    }

    /// Any one pod's `NAMESPACE/NAME` and its server.
    fn any_pod(&self) -> (String, SocketAddr) {
        let pod = self.host.sandbox.api().list("Pod").pop().unwrap();
        let name = format!("default/{}", pod["metadata"]["name"].as_str().unwrap());
        let server = format!("{}:8080", pod["status"]["podIP"].as_str().unwrap());
        (name, server.parse().unwrap())
    }

    fn a_published_service_may_lead_to_another_machine(&self) {
        let plc = service("plc", "", "NodePort", 80).with("/spec/selector", json!(null));
        let slice = object("discovery.k8s.io/v1", "EndpointSlice", "plc")
            .with(
                "/metadata/labels",
                json!({"kubernetes.io/service-name": "plc"}),
            )
            .with("/addressType", "IPv4")
            .with("/ports", json!([{"name": "http", "port": Neighbour::PORT}]))
            .with(
                "/endpoints",
                json!([{"addresses": [Neighbour::SECOND_ADDRESS]}]),
            );
        declare(
            &self.host,
            "plc",
            &[plc.with("/spec/ports/0/nodePort", 30090), slice],
        );
        let page = eventually("the office gets through", || self.office.get(30090, "/"));
        assert_eq!(page, "neighbour");
    }

    fn a_flush_opens_nothing_and_is_made_good(&self) {
        let rules = self.host.sh("ip rule | sort").stdout;
        self.host.sh("ip rule delete pref 901 || true").succeeds();
        eventually("the routing rule is back", || {
            self.host.sh("ip rule | sort").stdout == rules
        });
        let (_, pod) = self.host.pod_network(&self.any_pod().0);
        let sender = pod.within(|| UdpSocket::bind("0.0.0.0:0").unwrap());
        let receiver = (self.office).within(|| UdpSocket::bind(self.office.server()).unwrap());
        receiver
            .set_read_timeout(Some(Duration::from_millis(500)))
            .unwrap();
        let gets_out = || {
            sender.send_to(b"?", self.office.server()).unwrap();
            receiver.recv(&mut [0]).is_ok()
        };
        assert!(gets_out());
        let loopback = ["127.0.0.1:9000".parse().unwrap()];
        // The neighbour does get there if the machine lets it.
        let open = "echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet";
        // While the node is frozen, the moment after the flush lasts.
        self.host.freeze_node_during(|| {
            // The first leaves kube-proxy's rules.
            for flush in ["nft delete table inet trueup", "nft flush ruleset"] {
                self.host.sh(flush).succeeds();
                self.is_closed_with(&[]);
                assert!(!gets_out(), "{flush}");
            }
            self.host.sh(open).succeeds();
            assert_eq!(self.office.reaches(&loopback), loopback);
            self.host.sh(&open.replace('1', "0")).succeeds();
        });
        the_shop_works(&self.host, &self.office);
        self.is_closed();
        self.host
            .sh("iptables -F; iptables -t nat -F; nft flush chain inet trueup before_nat")
            .succeeds();
        the_shop_works(&self.host, &self.office);
        self.is_closed();
    }

    fn deleted_links_come_back(&self) {
        let before = containers(&self.host);
        self.host.sh("ip link delete trueup0").succeeds();
        the_shop_works(&self.host, &self.office);
        assert_eq!(containers(&self.host), before);
        self.host
            .sh("for link in $(ls /sys/class/net/trueup0/brif); do ip link delete $link; done")
            .succeeds();
        the_shop_works(&self.host, &self.office);
        self.is_closed();
    }

    /// The far end sends single segments of up to 1500 bytes, which the near end drops without a word.
    fn pods_follow_a_small_mtu(&self) {
        let line = ["ip", "link", "set", "wire0", "gso_max_segs", "1"];
        Output::of(&mut self.office.command(line)).succeeds();
        self.host.sh("ip link set eth0 mtu 1400").succeeds();
        let mtu = "grep -x 1400 /sys/class/net/eth0/mtu";
        in_pod(&self.host, "deploy/client", mtu);
        let download = format!("wget -qO- {}/large | wc -c", self.office.server());
        assert_eq!(in_pod(&self.host, "deploy/client", &download), "300000");
    }

    fn no_manifest_takes_a_port_of_the_machine(&self) {
        let mut git = web_server("git");
        git["containers"][0]["ports"] = json!([{"containerPort": 8080, "hostPort": 22}]);
        // For a Service with no endpoints, kube-proxy refuses connections in place of taking them.
        for app in ["git", "nothing"] {
            let external = service("external", app, "ClusterIP", 2222);
            let objects = [
                workload("Deployment", "git", git.clone()),
                service("git", app, "NodePort", 80).with("/spec/ports/0/nodePort", 30022),
                external.with("/spec/externalIPs", json!([Neighbour::HOST])),
            ];
            declare(&self.host, "git", &objects);
            await_notice(&self.host, "(and 2 more of this kind)");
            await_notice(&self.host, "a program on the machine has TCP port");
            match app {
                "git" => in_pod(&self.host, "deploy/client", "wget -qO- git"),
                _ => in_pod(&self.host, "deploy/client", "! wget -qO- git"),
            };
            let are_the_machines = || {
                let pages = [22, 2222, 30022].map(|port| self.office.get(port, "/").ok());
                pages.iter().all(|page| page.as_deref() == Some("machine"))
            };
            eventually("the machine has its ports", are_the_machines);
            throughout(Duration::from_secs(1), "it has them", are_the_machines);
            self.host.sandbox.run(&["status"]).exits(1);
        }
        let harmless = [
            workload("Deployment", "git", web_server("git")),
            service("git", "git", "ClusterIP", 80),
            service("external", "git", "ClusterIP", 2222),
        ];
        declare(&self.host, "git", &harmless);
        self.host.await_health();
    }

    fn ports_are_published_only_where_asked(&self) {
        let on = |address| PUBLISHED.map(|port| SocketAddr::from((address, port)));
        let both = [on(Neighbour::HOST), on(Neighbour::SECOND_HOST)].concat();
        assert_eq!(self.plant.reaches(&both), both);
        let settings = json!({"node": {"publishOn": ["eth0"], "mtu": 1300}});
        self.host.sandbox.configure(settings);
        eventually("the plant network is shut out", || {
            self.plant.reaches(&both).is_empty()
        });
        let mtu = "grep -x 1300 /sys/class/net/eth0/mtu";
        in_pod(&self.host, "deploy/client", mtu);
        the_shop_works(&self.host, &self.office);
        assert_eq!(self.plant.reaches(&both), []);
    }

    fn the_box_routes_if_the_machine_says_so(&self) {
        let targets = [
            self.plant.server(),
            "10.96.0.80:80".parse().unwrap(),
            self.any_pod().1,
        ];
        self.host
            .sh("echo 1 >/proc/sys/net/ipv4/ip_forward")
            .succeeds();
        eventually("the office reaches the plant, and no more", || {
            self.office.reaches(&targets) == targets[..1]
        });
        the_shop_works(&self.host, &self.office);
        self.host.freeze_node_during(|| {
            self.host.sh("nft flush ruleset").succeeds();
            assert_eq!(self.office.reaches(&targets), targets[..1]);
        });
        self.host
            .sh("echo 0 >/proc/sys/net/ipv4/ip_forward")
            .succeeds();
        the_shop_works(&self.host, &self.office);
        self.is_closed();
    }
}

fn pods_resolve_the_machines_names(host: &TestHost) {
    for name in ["plc", "plc.plant.test"] {
        let page = format!("wget -qO- {name}:{}", Neighbour::PORT);
        assert_eq!(in_pod(host, "deploy/client", &page), "neighbour");
    }
    assert_eq!(
        in_pod(host, "deploy/client", "wget -qO- node1:22"),
        "machine"
    );
    assert_eq!(in_pod(host, "deploy/web", "wget -qO- node1:8081"), "hello");
    let unknown = "nslookup -type=a nowhere.test | grep NXDOMAIN";
    in_pod(host, "deploy/client", unknown);
}

fn leaked_connections_do_not_fill_the_relay(host: &TestHost) {
    let mut limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    limit.current = limit.maximum;
    rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();
    let relay: (Ipv4Addr, u16) = (GATEWAY, apiserver_port(host));
    let leak = |_| {
        let mut leaked = TcpStream::connect(relay).unwrap();
        let limit = Some(Duration::from_secs(20));
        leaked.set_read_timeout(limit).unwrap();
        // The apiserver answers that this is no TLS, and closes.
        leaked.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        leaked.read_exact(&mut [0]).expect("an answer");
        leaked
    };
    host.network()
        .within(|| (0..2100).map(leak).collect::<Vec<_>>());
}

fn apiserver_port(host: &TestHost) -> u16 {
    let port = host.sandbox.config()["controlPlane"]["port"].as_u64();
    port.unwrap() as u16
}
