//! Logging in to a registry.

use std::collections::BTreeMap;

use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::config::HttpUrl;
use crate::transfer::{Client, Credentials, Failure, Request};

/// What to send after a 401 with this `WWW-Authenticate`. `client` has the user's own credentials.
pub fn answer(
    challenge: &str,
    client: &Client,
    registry: &HttpUrl,
    repository: &str,
) -> Result<Option<Credentials>, Failure> {
    let Some(parameters) = bearer_parameters(challenge) else {
        return Ok(client.credentials.clone());
    };
    let url = token_url(&parameters, repository)
        .ok_or_else(|| Failure::transient("the registry names no usable token server"))?;
    if registry.as_str().starts_with("https:") && !url.as_str().starts_with("https:") {
        return Err(Failure::refused(format!(
            "its token server {url} does not use HTTPS"
        )));
    }
    let request = Request::new(Method::GET, &url);
    let response = client.send(&request).map_err(|failure| failure.of(&url))?;
    response
        .head
        .require_success()
        .map_err(|failure| failure.of(&url))?;
    let body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
    let token = body["token"].as_str().or(body["access_token"].as_str());
    let token = token.ok_or_else(|| Failure::transient(format!("{url} gave no token")))?;
    Ok(Some(Credentials::Token(token.into())))
}

fn token_url(parameters: &BTreeMap<String, String>, repository: &str) -> Option<HttpUrl> {
    let realm = parameters.get("realm")?;
    let encode = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let separator = if realm.contains('?') { '&' } else { '?' };
    let pull = format!("repository:{repository}:pull");
    let scope = parameters.get("scope").unwrap_or(&pull);
    let mut url = format!("{realm}{separator}scope={}", encode(scope));
    if let Some(service) = parameters.get("service") {
        url += &format!("&service={}", encode(service));
    }
    url.try_into().ok()
}

/// The parameters in `Bearer realm="…",service="…"`. A quoted value may hold commas.
pub fn bearer_parameters(challenge: &str) -> Option<BTreeMap<String, String>> {
    let (scheme, mut rest) = challenge.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("bearer") {
        return None;
    }
    let mut parameters = BTreeMap::new();
    while let Some((name, after)) = rest.split_once('=') {
        let (value, after) = match after.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => after.split_once(',').unwrap_or((after, "")),
        };
        parameters.insert(
            name.trim_matches([',', ' ']).to_lowercase(),
            value.to_owned(),
        );
        rest = after;
    }
    Some(parameters)
}
