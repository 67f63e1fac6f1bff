//! The images for which a new revision waits. The loop has the node fetch them, and answers with a verdict.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Gate;
use crate::diagnostic::Diagnostic;
use crate::object::{Checksum, Object};
use crate::plan::agenda::Agenda;
use crate::plan::effect::Effect;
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
