//! What every request for one write has in common: the object, its body, and whether it may be touched.

use serde_json::Value;

use super::object_client::{ApplyOptions, ObjectClient};
use super::payload;
use crate::client::{Call, Connection};
use crate::cluster::fields::server_defaults;
use crate::cluster::observed::Metadata;
use crate::cluster::owner::Owner;
use crate::object::{Mode, keys};
use crate::plan::{Action, Adoption, Failure, FailureKind, Purpose, Write};

pub struct Applier<'a> {
    pub connection: &'a Connection,
    pub client: ObjectClient<'a>,
    pub owner: &'a Owner,
    pub action: &'a Action,
    pub write: &'a Write,
    /// Whether the body says that someone else created the object.
    pub adopted: bool,
    /// Our fields in the live object include the ServiceAccount of its pods.
    pub owns_account: bool,
}

impl<'a> Applier<'a> {
    pub fn new(
        connection: &'a Connection,
        owner: &'a Owner,
        action: &'a Action,
        write: &'a Write,
    ) -> Self {
        let client = ObjectClient::new(connection, owner, action, &write.object.version);
        Self {
            connection,
            client,
            owner,
            action,
            write,
            adopted: write.adopted,
            owns_account: write.owns_account,
        }
    }

    pub fn is_dry_run(&self) -> bool {
        matches!(self.write.purpose, Purpose::DryRun(_))
    }

    pub fn is_create_only(&self) -> bool {
        self.write.object.annotations.mode == Mode::CreateOnly
    }

    /// Some fields are left to others, so the body needs their live values.
    pub fn shares_fields(&self) -> bool {
        !self.write.ceded.is_empty()
            || self.write.ca_injected
            || server_defaults::has_permanent_fields(self.action.id.kind())
    }

    pub fn api_version(&self) -> String {
        self.action
            .id
            .kind()
            .api_version(&self.write.object.version)
    }

    /// The body to send. With `live`, the fields that are left to others keep their values there.
    pub fn body(&self, live: Option<&Value>) -> Value {
        let Action { id, stack, .. } = self.action;
        let ownership = payload::Ownership {
            owner: self.owner,
            stack,
            adopted: self.adopted,
        };
        let mut body = payload::body(id, self.write, &ownership);
        server_defaults::drop_unset(id.kind(), &mut body);
        server_defaults::settle_account(id.kind(), &mut body, self.owns_account);
        if let Some(live) = live
            && self.shares_fields()
        {
            let managed = Metadata::of(live).unwrap_or_default().managed_fields;
            server_defaults::keep_permanent(
                id.kind(),
                &mut body,
                live,
                managed.our_fields(self.owner),
            );
            payload::keep_live_values(id, self.write, &mut body, live);
        }
        body
    }

    /// A forced apply that changes nothing.
    pub fn dry_run_call(&self, live: Option<&Value>) -> Call {
        self.client.apply_call(
            self.body(live),
            ApplyOptions {
                force: true,
                dry_run: true,
            },
        )
    }

    /// Why an object that is not in our index must not be written.
    pub fn ownership_conflict(&self, existing: &Metadata) -> Option<Failure> {
        let live = existing.live(self.owner);
        let we_applied_it = live.fields.is_some();
        let left = || Some(Failure::new(FailureKind::Left, "it is left alone"));
        let is_ours = we_applied_it && (live.has_our_schema || !self.action.id.kind().is_crd());
        if self.write.adoption == Adoption::Never && !is_ours {
            return left();
        }
        // If we applied it and the other daemon did not, someone has only edited the label.
        if let Some(other) = existing.labels.get(keys::OWNER_LABEL)
            && *other != self.owner.name
            && (!we_applied_it || existing.managed_fields.has_apply_of(&Owner::new(other)))
        {
            let message = format!("it is owned by the trueup named `{other}`");
            let remedy = format!(
                "remove it from one daemon's files; to move it here, also remove its {} label",
                keys::OWNER_LABEL
            );
            return Some(Failure::new(FailureKind::Foreign, message).with_remedy(remedy));
        }
        if live.mode == Mode::Ignore {
            return left();
        }
        if live.deleting {
            let message = "it is being deleted, and will be created again afterwards";
            return Some(Failure::new(FailureKind::Obstacle, message));
        }
        None
    }
}
