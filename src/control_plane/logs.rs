//! What is particular to each server's log.

use crate::supervise::LogRules;

const FOREIGN_KEYS: &str = "etcd holds Secrets under a key that this node lacks; give it the keys of the \
                            cluster's first node with `trueup backup` and `trueup restore`";

pub const ETCD: LogRules = LogRules {
    // Its gRPC reports every client that hangs up, as the apiserver does while it starts.
    is_harmless: |text| text.starts_with("transport:"),
    ..LogRules::NONE
};

pub const KUBERNETES: LogRules = LogRules {
    // On etcd 3.4 every informer says the first once, and then lists as usual. The second is a gRPC hang-up.
    is_harmless: |text| {
        text.contains("watchlist request ended")
            // After each `kubectl exec`.
            || text.starts_with("Error on socket receive")
            || text.starts_with("transport: loopyWriter.run returning")
            // Its repair loop can see a new Service before that Service's address.
            || text.contains("is not allocated; repairing")
    },
    // It repeats its refusal of a value of the wrong type, which the client has been sent anyway. Of several
    // such values, each gets a line of its own after `err=<`.
    is_private: |text| {
        [
            "not an metav1.Status",
            "\"Unhandled Error\" err=<",
            "valueUnstructured",
            ", got &{",
        ]
        .iter()
        .any(|sign| text.contains(sign))
    },
    // A stored Secret starts with the name of its encryption key.
    explain: |text| {
        text.contains("no matching prefix found")
            .then_some(FOREIGN_KEYS)
    },
};
