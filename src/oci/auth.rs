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
    let unusable = || Failure::transient("the registry names no usable token server");
    let realm = parameters.get("realm").ok_or_else(unusable)?;
    let query = token_query(&parameters, repository);
    let (method, url, form) = match &client.credentials {
        Some(Credentials::IdentityToken(token)) => {
            let grant = "grant_type=refresh_token&client_id=trueup&refresh_token";
            let form = format!("{query}&{grant}={}", encode(token));
            (Method::POST, realm.clone(), form)
        }
        _ => {
            let separator = if realm.contains('?') { '&' } else { '?' };
            let url = format!("{realm}{separator}{query}");
            (Method::GET, url, String::new())
        }
    };
    let url = HttpUrl::try_from(url).map_err(|_| unusable())?;
    if registry.as_str().starts_with("https:") && !url.as_str().starts_with("https:") {
        return Err(Failure::refused(format!(
            "its token server {url} does not use HTTPS"
        )));
    }
    let (mut client, mut request) = (client.clone(), Request::new(method, &url));
    if !form.is_empty() {
        client.credentials = None;
        request.headers = &[("content-type", "application/x-www-form-urlencoded")];
        request.body = form.as_bytes();
    }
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

fn token_query(parameters: &BTreeMap<String, String>, repository: &str) -> String {
    let pull = format!("repository:{repository}:pull");
    let mut query = format!("scope={}", encode(parameters.get("scope").unwrap_or(&pull)));
    if let Some(service) = parameters.get("service") {
        query += &format!("&service={}", encode(service));
    }
    query
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transfer::tests::{ok, serve};

    #[test]
    fn an_identity_token_is_posted_to_the_token_server_and_is_in_no_header() {
        let (server, requests) = serve(vec![ok(r#"{"access_token": "fresh"}"#)]);
        let client = Client {
            credentials: Some(Credentials::IdentityToken("sesame".into())),
            ..Client::default()
        };
        let challenge = format!(r#"Bearer realm="{server}/oauth2/token",service="plant""#);
        let registry = HttpUrl::try_from(server).unwrap();
        let token = answer(&challenge, &client, &registry, "shop/web").unwrap();
        assert_eq!(token.unwrap().header(), "Bearer fresh");
        let head = requests.recv().unwrap();
        assert!(head.starts_with("POST /oauth2/token HTTP"), "{head}");
        assert!(!head.contains("sesame"), "{head}");
    }
}
