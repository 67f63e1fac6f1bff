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
    let mut config = config.shown();
    take_extra_args(&mut config);
    Ok(config)
}

/// Masks the flags' values under every `extraArgs`, whichever section has one, and returns them.
fn take_extra_args(section: &mut Value) -> Vec<String> {
    let mut taken = Vec::new();
    for (key, value) in section.as_object_mut().into_iter().flatten() {
        if key != "extraArgs" {
            taken.extend(take_extra_args(value));
            continue;
        }
        let programs = value.as_object_mut().into_iter().flatten();
        for flag in programs
            .filter_map(|(_, flags)| flags.as_array_mut())
            .flatten()
        {
            if let Some((name, value)) = flag.as_str().and_then(|flag| flag.split_once(['=', ' ']))
            {
                taken.push(value.to_owned());
                *flag = format!("{name}={MASK}").into();
            }
        }
    }
    taken
}

/// The parts of its URLs and flags that can carry a token. A message may repeat those too.
pub fn secrets(config: &Config) -> PrivateValues {
    let mut secrets = config.decrypted_values();
    let mut config = serde_json::to_value(config).unwrap_or_default();
    add_credentials(&config, &mut secrets);
    // To mask each `true` and `10` would leave no log readable.
    for value in take_extra_args(&mut config)
        .iter()
        .filter(|value| value.len() >= 8)
    {
        secrets.insert(value);
    }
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
