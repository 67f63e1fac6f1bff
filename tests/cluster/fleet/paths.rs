//! A site's folder that a revision lacks, or that the config no longer leads to.

use serde_json::{Value, json};

use super::archives::Archive;
use crate::support::upstream::Publisher;
use crate::support::web::{Ending, Web};
use crate::support::{Sandbox, each, mentions};

const SITE: &str = "sites/${SITE}";

/// Oslo has its own currency and its own object, replaces one stack, masks another, and overrides one object.
const FILES: &str = "mkdir -p common/till sites/oslo sites/porto
    echo 'CURRENCY: EUR' > common/_vars.yaml; echo 'substitute: true' > common/till/trueup.yaml
    map till '${CURRENCY}' > common/till/till.yaml
    for name in replaced masked overridden; do map $name common > common/$name.yaml; done
    echo '# As in common.' > sites/porto/_vars.yaml
    echo 'CURRENCY: NOK' > sites/oslo/_vars.yaml; ln -s /dev/null sites/oslo/masked.yaml
    map own oslo > sites/oslo/own.yaml; map replaced oslo > sites/oslo/replaced.yaml
    map overridden oslo > sites/oslo/tuning.yaml";

struct Shop {
    node: Sandbox,
    publisher: Publisher,
    web: Web,
}

impl Shop {
    fn new(site: &str, optional: &[&str]) -> Self {
        let (node, web) = (Sandbox::attached(), Web::http());
        let url = format!("{}/fleet.tar.gz", web.url);
        let mut source = json!({"archive": {"url": url}, "paths": ["common", SITE]});
        if !optional.is_empty() {
            source["optionalPaths"] = json!(optional);
        }
        node.configure(json!({"vars": {"SITE": site}}));
        node.follow(source);
        let publisher = Publisher::new(&node);
        let shop = Self {
            node,
            publisher,
            web,
        };
        shop.publish("true");
        shop
    }

    /// Returns the revision.
    fn publish(&self, edit: &str) -> String {
        let archive = Archive::of(&self.publisher, &format!("{FILES}\n{edit}"));
        archive.serve(&self.web, Ending::Whole).to_owned()
    }

    fn values(&self) -> Value {
        let names = ["till", "own", "replaced", "masked", "overridden"];
        json!(names.map(|name| self.node.api().value(name)))
    }

    #[track_caller]
    fn is_as_in_oslo(&self) {
        assert_eq!(self.values(), json!(["NOK", "oslo", "oslo", null, "oslo"]));
    }

    /// Waits until all that the site's folder supplied is held for this reason.
    #[track_caller]
    fn holds_oslo(&self, why: &str) {
        self.node.held("own", why);
        self.node.held("overridden", why);
        for stack in ["stack replaced", "stack masked"] {
            self.node.status_when(stack, |status| {
                each(&status["held"]).any(|held| held["object"] == stack)
            });
        }
        assert_eq!(self.node.sync()["converged"], false);
        self.is_as_in_oslo();
    }
}

#[test]
fn a_revision_that_lacks_a_path_is_refused() {
    let shop = Shop::new("olso", &[]);
    let node = &shop.node;
    let _daemon = node.start();
    node.status_when("the first revision is refused", |status| {
        mentions(
            &status["sources"][0]["error"],
            "it has no folder sites/olso",
        )
    });
    assert_eq!(node.sync()["converged"], false);
    assert_eq!(shop.values(), json!([null, null, null, null, null]));

    node.configure(json!({"vars": {"SITE": "oslo"}}));
    node.api().await_value("till", "NOK");
    node.converge();
    shop.publish("mv sites/oslo sites/Oslo");
    node.refuses("it has no folder sites/oslo");
    shop.is_as_in_oslo();
}

#[test]
fn an_optional_path_may_be_missing_but_one_that_the_box_had_is_held() {
    let shop = Shop::new("oslo", &[SITE]);
    let node = &shop.node;
    shop.publish("rm -r sites/oslo");
    let daemon = node.launch();
    assert_eq!(node.api().value("till"), "EUR");

    node.takes(&shop.publish("true"));
    node.audit().await_deletes(1);
    shop.is_as_in_oslo();
    node.takes(&shop.publish("mv sites/oslo sites/Oslo"));
    shop.holds_oslo("source fleet has no folder sites/oslo");
    let _daemon = node.restart(daemon);
    node.problem("till", "its variables are unknown");
    shop.holds_oslo("source fleet has no folder sites/oslo");

    // A folder whose variables were dropped first may go.
    node.takes(&shop.publish("echo '# None.' > sites/oslo/_vars.yaml"));
    node.api().await_value("till", "EUR");
    node.takes(&shop.publish("rm -r sites/oslo"));
    node.held("own", "source fleet has no folder sites/oslo");
    node.run(&["prune", "--yes"]).succeeds();
    node.converge();
    assert_eq!(
        shop.values(),
        json!(["EUR", null, "common", "common", "common"])
    );
}

#[test]
fn a_variable_that_leads_to_a_missing_folder_reverts_nothing() {
    for optional in [&[][..], &[SITE]] {
        let shop = Shop::new("oslo", optional);
        let node = &shop.node;
        let daemon = node.launch();
        let audit = node.audit().starting_now();
        node.configure(json!({"vars": {"SITE": "olso"}}));
        shop.holds_oslo("sites/olso has taken the place of");

        daemon.stop();
        node.configure(json!({"vars": {"SITE": "osol"}}));
        let _daemon = node.start();
        shop.holds_oslo("sites/osol has taken the place of");
        node.run(&["render", "till"]).exits(1);

        node.configure(json!({"vars": {"SITE": "oslo"}}));
        node.converge();
        assert_eq!(audit.written(), [""; 0]);
        node.configure(json!({"vars": {"SITE": "porto"}}));
        node.api().await_value("till", "EUR");
    }
}

#[test]
fn the_status_says_when_a_stack_of_one_source_replaces_that_of_another() {
    let shop = Shop::new("oslo", &[]);
    let node = &shop.node;
    let _daemon = node.launch();
    assert!(!mentions(&node.sync()["notices"], "replaces"));

    let fleet = node.config()["sources"][0].clone();
    let other = json!({"name": "vendor", "archive": fleet["archive"], "paths": ["vendor"]});
    shop.publish("mkdir vendor; map own vendor > vendor/own.yaml");
    node.configure(json!({"sources": [fleet, other]}));
    node.api().await_value("own", "vendor");
    let notices = &node.converge()["notices"];
    assert!(
        mentions(
            notices,
            "stack own of source vendor replaces the one of source fleet"
        ),
        "{notices}"
    );
}
