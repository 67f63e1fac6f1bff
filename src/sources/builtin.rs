//! The lowest layer: the enabled components, less those that a directory replaces or masks.

use std::collections::{BTreeMap, BTreeSet};

use crate::components;
use crate::config::Config;
use crate::stack::{Reading, SourceUpdate, StackName};

pub type Readings = BTreeMap<StackName, Reading>;

/// Reads the built-in stacks. Blocks, since a component may read a file that the config names, such as the audit
/// policy.
pub fn read(config: &Config) -> Readings {
    components::enabled(config)
        .map(|component| (component.name.into(), component.read(config)))
        .collect()
}

#[derive(Default)]
pub struct BuiltinLayer {
    readings: Readings,
    /// Names for which a directory has a stack of its own.
    replaced: BTreeSet<StackName>,
    /// The built-in stacks that the planner has. `None` before the first batch.
    sent: Option<BTreeSet<StackName>>,
}

impl BuiltinLayer {
    /// Returns the updates that follow. There are none before the directories' first batch, which may replace some.
    pub fn set_readings(&mut self, readings: Readings) -> Vec<SourceUpdate> {
        self.readings = readings;
        if self.sent.is_some() {
            self.updates()
        } else {
            Vec::new()
        }
    }

    /// Completes a batch from the directories with the built-in stacks that show through them.
    pub fn complete(&mut self, updates: &mut Vec<SourceUpdate>) {
        let mut must_send = self.sent.is_none();
        for update in updates.iter_mut() {
            match update {
                SourceUpdate::Stack {
                    name, may_adopt, ..
                } if name.is_builtin() => {
                    *may_adopt = may_adopt_as(name);
                    self.replaced.insert(name.clone());
                    if let Some(sent) = &mut self.sent {
                        sent.remove(name);
                    }
                }
                SourceUpdate::Removed(name) => must_send |= self.replaced.remove(name),
                _ => {}
            }
        }
        if must_send {
            updates.extend(self.updates());
        }
    }

    /// The removal of those that were turned off, then every one that no directory replaces.
    fn updates(&mut self) -> Vec<SourceUpdate> {
        let mut wanted: BTreeSet<_> = self.readings.keys().cloned().collect();
        wanted.retain(|name| !self.replaced.contains(name));
        let sent = self.sent.take().unwrap_or_default();
        let turned_off = sent.difference(&wanted).cloned();
        let mut updates: Vec<_> = turned_off.map(SourceUpdate::Removed).collect();
        for name in &wanted {
            updates.push(SourceUpdate::Stack {
                name: name.clone(),
                path: (**name).into(),
                reading: self.readings[name].clone(),
                may_adopt: may_adopt_as(name),
            });
        }
        self.sent = Some(wanted);
        updates
    }
}

/// A directory's replacement for a component is under the component's rule, even while that is turned off.
fn may_adopt_as(name: &str) -> bool {
    components::named(name).is_none_or(|component| component.may_adopt)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stack::Content;

    const CRD: &str = "builtin:scc-crd";
    const CDI: &str = "builtin:cdi-rbac";

    fn readings(names: &[&str]) -> Readings {
        let empty = |name: &&str| ((*name).into(), Reading::Read(Content::default()));
        names.iter().map(empty).collect()
    }

    fn file(name: &str) -> SourceUpdate {
        SourceUpdate::Stack {
            name: name.into(),
            path: format!("/m/{name}.yaml").into(),
            reading: Reading::Read(Content::default()),
            may_adopt: true,
        }
    }

    fn describe(updates: Vec<SourceUpdate>) -> Vec<String> {
        let describe = |update| match update {
            SourceUpdate::Stack {
                path, may_adopt, ..
            } => format!("{path} adopt={may_adopt}"),
            SourceUpdate::Removed(name) => format!("-{name}"),
            other => panic!("{other:?}"),
        };
        updates.into_iter().map(describe).collect()
    }

    fn completed(layer: &mut BuiltinLayer, mut updates: Vec<SourceUpdate>) -> Vec<String> {
        layer.complete(&mut updates);
        describe(updates)
    }

    #[test]
    fn a_replaced_builtin_comes_back_in_the_batch_that_removes_its_replacement() {
        let mut layer = BuiltinLayer::default();
        assert!(layer.set_readings(readings(&[CRD, CDI])).is_empty());
        assert_eq!(
            completed(&mut layer, vec![file(CRD)]),
            [
                "/m/builtin:scc-crd.yaml adopt=false",
                "builtin:cdi-rbac adopt=true"
            ]
        );
        assert_eq!(
            completed(&mut layer, vec![file("app")]),
            ["/m/app.yaml adopt=true"]
        );
        assert_eq!(
            completed(&mut layer, vec![SourceUpdate::Removed(CRD.into())]),
            [
                "-builtin:scc-crd",
                "builtin:cdi-rbac adopt=true",
                "builtin:scc-crd adopt=false"
            ]
        );
    }

    #[test]
    fn turning_a_component_off_removes_its_stack_but_not_a_replacement() {
        let mut layer = BuiltinLayer::default();
        layer.set_readings(readings(&[CRD, CDI]));
        completed(&mut layer, Vec::new());
        completed(&mut layer, vec![file(CRD)]);
        assert_eq!(
            describe(layer.set_readings(readings(&[]))),
            ["-builtin:cdi-rbac"]
        );
    }
}
