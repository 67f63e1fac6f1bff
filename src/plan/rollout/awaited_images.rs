//! The images for which a new revision waits. The loop has the node fetch them, and answers with a verdict.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Gate;
use super::gates::{edited_objects, proposed_write};
use crate::diagnostic::Diagnostic;
use crate::object::{Checksum, Object};
use crate::plan::agenda::Agenda;
use crate::plan::desired::references::pod_spec_pointer;
use crate::plan::effect::Effect;
use crate::plan::view::View;
use crate::stack::{Revision, StackName};

/// What one stack's new revision needs.
#[derive(Clone)]
pub struct ImageRequest {
    /// It changes with all the rest.
    pub id: Checksum,
    pub revision: Arc<Revision>,
    /// The pods and makers of pods that the revision would write.
    pub workloads: Vec<Arc<Object>>,
    /// The stack has had no revision, so nothing of it runs that could be harmed.
    pub is_first: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ImageVerdict {
    /// The node's first answer is on its way.
    Unknown,
    There,
    Coming(Vec<Diagnostic>),
    Refused(Vec<Diagnostic>),
}

#[derive(Default)]
pub struct AwaitedImages(BTreeMap<StackName, (ImageRequest, ImageVerdict)>);

/// `None` unless the stack has a new revision that names images. No gate bears on it, so that they come early.
pub fn request_of(view: &View, name: &StackName) -> Option<ImageRequest> {
    let (files, rollout) = (
        view.desired.stack(name)?.current()?,
        view.rollouts.get(name)?,
    );
    let is_awaited = view.conditions.options().awaits_images && files.settings.awaits_images;
    let digest = is_awaited.then(|| files.digest())?;
    let is_new = match rollout.rollback() {
        Some(rollback) => rollback.files != digest,
        None => !rollout.has_accepted(digest),
    };
    if !is_new || rollout.is_loading() {
        return None;
    }
    let workloads: Vec<_> = edited_objects(view, name)
        .filter(|object| pod_spec_pointer(object.kind()).is_some())
        .filter_map(|object| Some(proposed_write(view, name, object)?.object))
        .collect();
    if workloads.is_empty() && files.settings.images.is_empty() {
        return None;
    }
    let members = workloads.iter().map(|object| Revision::member(object));
    Some(ImageRequest {
        id: Checksum::of_parts(members.chain([digest])),
        revision: files.clone(),
        is_first: rollout.history().head().is_none(),
        workloads,
    })
}

impl AwaitedImages {
    pub fn requests(&self) -> impl Iterator<Item = (&StackName, &ImageRequest)> {
        self.0.iter().map(|(name, (request, _))| (name, request))
    }

    pub fn verdict(&self, name: &StackName) -> Option<&ImageVerdict> {
        Some(&self.0.get(name)?.1)
    }

    /// `None` if the stack waits for no image.
    pub fn gate(&self, name: &StackName) -> Option<Gate> {
        match self.verdict(name)? {
            ImageVerdict::Unknown => Some(Gate::Checking),
            ImageVerdict::There => None,
            ImageVerdict::Coming(_) => Some(Gate::Images),
            ImageVerdict::Refused(_) => Some(Gate::ImagesRefused),
        }
    }

    pub fn set_request(&mut self, name: &StackName, request: Option<ImageRequest>) {
        let Some(request) = request else {
            self.0.remove(name);
            return;
        };
        if self.0.get(name).is_none_or(|(old, _)| old.id != request.id) {
            self.0
                .insert(name.clone(), (request, ImageVerdict::Unknown));
        }
    }

    pub fn set_verdict(
        &mut self,
        name: &StackName,
        id: Checksum,
        verdict: ImageVerdict,
        agenda: &mut Agenda,
    ) {
        let asked = self.0.get_mut(name).filter(|(request, _)| request.id == id);
        let Some((_, known)) = asked.filter(|(_, known)| *known != verdict) else {
            return;
        };
        if let ImageVerdict::Refused(errors) = &verdict {
            for error in errors {
                agenda.emit(Effect::error(name, error.clone()));
            }
        }
        *known = verdict;
        agenda.touch_stack(name);
    }
}
