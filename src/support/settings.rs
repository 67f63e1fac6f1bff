//! The config, without what may be a credential.

use serde_json::Value;

use crate::config::Config;
use crate::object::{MASK, PrivateValues};

/// Variables and the servers' extra flags keep their names and lose their values.
pub fn without_secrets(config: &Config) -> anyhow::Result<Value> {
    let mut config = config.clone();
    for value in config.vars.values_mut() {
        *value = MASK.into();
    }
    let extra = &mut config.control_plane.extra_args;
    let lists = [
        &mut extra.etcd,
        &mut extra.apiserver,
        &mut extra.controller_manager,
        &mut extra.scheduler,
    ];
    for flag in lists.into_iter().flatten() {
        if let Some((name, _)) = flag.split_once('=') {
            *flag = format!("{name}={MASK}");
        }
    }
    Ok(serde_json::to_value(config)?)
}

/// The parts of its URLs that can carry a token. A message may repeat those too.
pub fn secrets(config: &Config) -> PrivateValues {
    let config = serde_json::to_value(config).unwrap_or_default();
    let mut secrets = PrivateValues::default();
    add_credentials(&config, &mut secrets);
    // Services that take reports put the token in the path.
    let report = config["report"]["url"]
        .as_str()
        .and_then(|url| url.split_once("://"));
    if let Some((_, path)) = report.and_then(|(_, rest)| rest.split_once('/')) {
        secrets.insert(path);
    }
    secrets
}

fn add_credentials(value: &Value, secrets: &mut PrivateValues) {
    let inner: Vec<&Value> = match value {
        Value::Object(entries) => entries.values().collect(),
        Value::Array(items) => items.iter().collect(),
        _ => Vec::new(),
    };
    for value in inner {
        add_credentials(value, secrets);
    }
    let Some((scheme, rest)) = value.as_str().and_then(|text| text.split_once("://")) else {
        return;
    };
    if let Some((user, _)) = rest.rsplit_once('@').filter(|_| scheme.starts_with("http")) {
        secrets.insert(user);
    }
    if let Some((_, query)) = rest.split_once('?') {
        secrets.insert(query);
    }
}
