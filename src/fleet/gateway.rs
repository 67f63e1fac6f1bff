//! Asks a Pushgateway for all that it holds. Its text takes it half the time that its JSON would.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use http::Method;

use super::groups::{self, Group};
use crate::config::HttpUrl;
use crate::transfer::{Client, Credentials, Failure, Request};

/// A box takes about 12 kB.
const LARGEST_ANSWER: u64 = 1 << 30;

pub struct Gateway {
    pub url: HttpUrl,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
}

impl Gateway {
    /// Blocks.
    pub(super) fn groups(&self) -> anyhow::Result<Vec<Group>> {
        // Servers may take a token in the path.
        let server = self.url.origin();
        let body = self
            .ask()
            .map_err(|failure| anyhow!("cannot read {server}: {failure}"))?;
        groups::parse(&String::from_utf8_lossy(&body)).with_context(|| {
            format!("{server} does not answer as a Pushgateway does; give the address that the boxes have as `report.url`")
        })
    }

    fn ask(&self) -> Result<Vec<u8>, Failure> {
        // The boxes' own URL may name a job.
        let given = self.url.as_str();
        let root = given
            .split_once("/metrics/job")
            .map_or(given, |(root, _)| root);
        let root = root.trim_end_matches('/').trim_end_matches("/metrics");
        let root = HttpUrl::try_from(root.to_owned()).unwrap_or_else(|_| self.url.clone());
        let url = root.below("metrics").map_err(Failure::refused)?;
        let client = Client {
            ca_file: self.ca_file.clone(),
            credentials: Credentials::read(self.token_file.as_deref())?,
            ..Client::default()
        };
        let response = client.send_for(&Request::new(Method::GET, &url), LARGEST_ANSWER)?;
        response.head.require_success()?;
        Ok(response.body)
    }
}
