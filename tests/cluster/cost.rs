//! Shapes of input whose cost could grow faster than the work. Times are for the benchmark.

use std::net::TcpListener;

use crate::support::objects::*;
use crate::support::{Sandbox, bare_cluster, each, eventually, mentions};

#[test]
fn new_kinds_cost_a_few_requests_each() {
    const KINDS: usize = 40;
    let sandbox = Sandbox::attached_to(bare_cluster());
    let objects = (0..KINDS).flat_map(|index| {
        let widgets = Widgets::of(&format!("{}-{index}", sandbox.name));
        [widgets.definition(&["v1"]), widgets.widget("v1", "w", 1)]
    });
    sandbox.declare("kinds.yaml", objects);
    let _daemon = sandbox.launch();

    let requests = sandbox.audit().requests().len();
    assert!(requests < 25 * KINDS, "{requests} requests");
}

#[test]
fn an_edit_lands_while_many_stacks_hang_in_a_webhook() {
    let sandbox = Sandbox::attached();
    sandbox.declare("other.yaml", [config_map("other", "1")]);
    let _daemon = sandbox.launch();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let api = sandbox.api();
    api.create(&hanging_webhook(&sandbox.namespace, port));

    // The apiserver takes a moment to learn of the webhook.
    let mut calls = Vec::new();
    let mut stacks = 0;
    eventually("forty writes hang at once", || {
        let hanging = config_map(&format!("m{stacks}"), "1").with("/metadata/labels/hangs", "yes");
        sandbox.declare(format!("m{stacks}.yaml"), [hanging]);
        stacks += 1;
        calls.extend(listener.incoming().map_while(Result::ok));
        calls.len() >= 40
    });
    sandbox.declare("other.yaml", [config_map("other", "2")]);
    api.await_value("other", "2");

    let writes = sandbox.audit().writes();
    let timed_out: Vec<_> = writes.iter().filter(|write| write.code >= 500).collect();
    assert!(timed_out.is_empty(), "it waited for {timed_out:#?}");
}

#[test]
fn among_many_stacks_that_share_an_object_only_those_that_disagree_fail() {
    let sandbox = Sandbox::attached();
    let declare = |index: usize, shared: &str| {
        let objects = [
            config_map("shared", shared),
            config_map(&format!("own{index}"), "1"),
        ];
        sandbox.declare(format!("s{index:02}.yaml"), objects);
    };
    for index in 0..40 {
        declare(index, "1");
    }
    let _daemon = sandbox.launch();

    declare(30, "2");
    sandbox.problem("s30", "also declared, differently");
    let status = sandbox.status();
    let failed = each(&status["stacks"]).filter(|stack| mentions(stack, "also declared"));
    let failed: Vec<_> = failed.map(|stack| &stack["name"]).collect();
    assert_eq!(failed, ["s00", "s30"]);
    assert_eq!(sandbox.api().value("shared"), "1");

    declare(30, "1");
    sandbox.remove("s00.yaml");
    sandbox.api().await_gone("ConfigMap/own0");
    sandbox.converge();
    assert_eq!(sandbox.audit().deletes().len(), 1);
}

#[test]
fn the_errors_of_a_long_cycle_name_a_few_of_its_stacks() {
    let sandbox = Sandbox::offline();
    for index in 0..300 {
        let settings = format!("dependsOn: [s{:03}]", (index + 1) % 300);
        sandbox.write(format!("s{index:03}/trueup.yaml"), settings);
    }
    let checked = sandbox.run(&["check"]).exits(1);
    checked.says("s000, s001, s002, s003, s004, s005, s006, s007 and 292 more");
}

#[test]
fn a_stray_json_array_is_refused_by_its_length_or_its_first_items() {
    let sandbox = Sandbox::offline();
    sandbox.write("long.json", format!("[{}0]", "0,".repeat(100_000)));
    sandbox.write("short.json", "[\n  0,\n  {\"apiVersion\": \"v1\", \"kind\": \"ConfigMap\",\n   \"metadata\": {\"name\": 7}}\n]");
    let checked = sandbox.run(&["check"]).exits(1);
    checked
        .says("more than the limit of 100000 objects")
        .says("short.json:2:3")
        .says("short.json:4:17");
}
