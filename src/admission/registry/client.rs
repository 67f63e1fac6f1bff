//! Reads and writes one daemon's webhook configurations. The apiserver shows these writes to no webhook.

use std::convert::Infallible;

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::authority;
use super::hooks::Registration;
use crate::client::{ApiError, Call, Connection, Query, Watch, WatchEvent};

#[derive(Clone, Copy)]
pub enum Configuration {
    Mutating,
    Validating,
    Probe,
}

impl Configuration {
    fn kind(self) -> &'static str {
        match self {
            Self::Mutating => "MutatingWebhookConfiguration",
            Self::Validating | Self::Probe => "ValidatingWebhookConfiguration",
        }
    }

    fn collection(self) -> String {
        let kind = self.kind().to_lowercase();
        format!("/apis/admissionregistration.k8s.io/v1/{kind}s")
    }
}

pub struct Registry {
    connection: Connection,
    owner: String,
}

impl Registry {
    pub fn new(connection: Connection, owner: &str) -> Self {
        Self {
            connection,
            owner: owner.into(),
        }
    }

    pub async fn read(&self) -> Result<Registration, ApiError> {
        let webhooks = |found: Option<Value>| found.map(|mut it| it["webhooks"].take());
        Ok(Registration {
            mutating: webhooks(self.get(Configuration::Mutating).await?),
            validating: webhooks(self.get(Configuration::Validating).await?),
        })
    }

    /// Writes the registration. Validation refuses a pod that lacks its defaults, so it never stands without the
    /// mutating webhook.
    pub async fn write(&self, wanted: &Registration) -> Result<(), ApiError> {
        if let Some(webhooks) = &wanted.mutating {
            self.put(Configuration::Mutating, webhooks).await?;
        }
        match &wanted.validating {
            Some(webhooks) => self.put(Configuration::Validating, webhooks).await?,
            None => self.delete(Configuration::Validating).await?,
        }
        if wanted.mutating.is_none() {
            self.delete(Configuration::Mutating).await?;
        }
        Ok(())
    }

    /// Removes the registration. If there is none, it only reads.
    pub async fn remove(&self) -> Result<(), ApiError> {
        let none = Registration::default();
        if self.read().await? != none {
            self.write(&none).await?;
            self.delete(Configuration::Probe).await?;
            authority::delete(&self.connection, &self.owner).await?;
            tracing::info!("removed the SCC webhooks");
        }
        Ok(())
    }

    pub async fn put(&self, which: Configuration, webhooks: &Value) -> Result<(), ApiError> {
        let stored = self.get(which).await?;
        let is_new = stored.is_none();
        let mut object = stored.unwrap_or_else(|| {
            json!({
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": which.kind(),
                "metadata": {"name": self.name(which)},
            })
        });
        object["webhooks"] = webhooks.clone();
        let call = if is_new {
            Call::post(which.collection(), &object)
        } else {
            Call::put(self.path(which), &object)
        };
        self.connection.send(call.metadata_only()).await.map(drop)
    }

    pub async fn delete(&self, which: Configuration) -> Result<(), ApiError> {
        let call = Call::delete(self.path(which), &json!({}));
        self.connection.find::<IgnoredAny>(call).await.map(drop)
    }

    /// Notifies `changed` of each write to the registration. Runs until a watch fails.
    pub async fn follow(&self, changed: &Notify) -> Result<Infallible, ApiError> {
        tokio::select! {
            failed = self.follow_one(Configuration::Mutating, changed) => failed,
            failed = self.follow_one(Configuration::Validating, changed) => failed,
        }
    }

    async fn follow_one(
        &self,
        which: Configuration,
        changed: &Notify,
    ) -> Result<Infallible, ApiError> {
        let selector = format!("metadata.name={}", self.name(which));
        let query = Query::metadata(which.collection()).with_fields(selector);
        let mut watch = Watch::<IgnoredAny>::new(self.connection.clone(), query);
        loop {
            if !matches!(watch.next().await?, WatchEvent::Listing) {
                changed.notify_one();
            }
        }
    }

    async fn get(&self, which: Configuration) -> Result<Option<Value>, ApiError> {
        self.connection.find(Call::get(self.path(which))).await
    }

    /// The name of a webhook configuration. Mutating webhooks run in the order of these names. On OpenShift the SCCs
    /// come before all of them.
    fn name(&self, which: Configuration) -> String {
        match which {
            Configuration::Probe => format!("scc-probe.trueup-{}", self.owner),
            _ => format!("00-scc.trueup-{}", self.owner),
        }
    }

    fn path(&self, which: Configuration) -> String {
        format!("{}/{}", which.collection(), self.name(which))
    }
}
