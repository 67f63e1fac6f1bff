//! One stack: what kind it is, what its files hold, and the reading that follows.

use std::sync::{Arc, LazyLock};

use super::emptied::EmptiedCheck;
use super::job::Job;
use super::options::{Options, Yield};
use super::renders::Progress;
use super::tree::{State, Tree};
use super::{helm, kustomize, settings};
use crate::config::Config;
use crate::files::names::{self, CHART, KUSTOMIZATIONS, SETTINGS, SKIP, SUMS};
use crate::files::{Found, Ignores, Kind, Observer, Placement, Shape, Sums, Unread, Walk};
use crate::object::text::MAX_OBJECTS;
use crate::object::{Content, Diagnostic, Reading};

/// Beyond this many changed paths, one walk is cheaper than an update for each.
const MANY: usize = 500;

static DEFAULTS: LazyLock<Arc<Options>> = LazyLock::new(Arc::default);

pub struct Stack {
    pub path: Arc<str>,
    options: Arc<Options>,
    body: Body,
    gate: Option<Box<Gate>>,
}

enum Body {
    File(Tree),
    Folder(Tree, Ignores),
    Built(Arc<Job>),
    /// With the `.skip` that did it, if that lies inside.
    Frozen(Option<String>),
    Unread(Unread),
}

/// The verdict of `SHA256SUMS`.
struct Gate {
    objection: Option<String>,
    warnings: Vec<Diagnostic>,
}

impl Stack {
    /// Reads all of it, keeping from `old` the objects of files that have not changed.
    pub fn read(
        name: &str,
        placement: Placement,
        old: Option<Self>,
        config: &Config,
        observer: &mut Observer,
    ) -> Self {
        observer.forget("");
        let Placement {
            path,
            shape,
            ignores,
        } = placement;
        let old = old.filter(|old| old.path == path);
        let mut stack = Self {
            path,
            options: DEFAULTS.clone(),
            body: Body::Frozen(None),
            gate: None,
        };
        stack.body = match shape {
            Shape::Frozen => Body::Frozen(None),
            Shape::Empty => Body::File(Tree::default()),
            Shape::Broken(diagnostic) => Body::Unread((*diagnostic).into()),
            Shape::File => {
                let mut tree = stack.inherit(old);
                tree.replace(
                    &stack.path,
                    vec![(stack.path.to_string(), Found::File)],
                    &stack.options,
                    observer,
                );
                Body::File(tree)
            }
            Shape::Folder => stack
                .read_folder(name, ignores, old, config, observer)
                .unwrap_or_else(Body::Unread),
        };
        stack
    }

    fn inherit(&mut self, old: Option<Self>) -> Tree {
        let Some(old) = old.filter(|old| old.options == self.options) else {
            return Tree::default();
        };
        self.options = old.options;
        match old.body {
            Body::File(tree) | Body::Folder(tree, _) => tree,
            _ => Tree::default(),
        }
    }

    fn read_folder(
        &mut self,
        name: &str,
        mut ignores: Ignores,
        old: Option<Self>,
        config: &Config,
        observer: &mut Observer,
    ) -> Result<Body, Unread> {
        let folder = self.path.clone();
        let mut listing = observer
            .list(&folder)
            .map_err(|error| observer.unlisted(&folder, &error))?;
        let has = |wanted: &str| match listing.iter().find(|(name, _)| name == wanted) {
            None | Some((_, Kind::Masked | Kind::Absent)) => Ok(false),
            Some((_, Kind::Broken(diagnostic))) => Err(Unread::from((**diagnostic).clone())),
            Some(_) => Ok(true),
        };
        let steering = listing
            .iter()
            .find(|(name, _)| name.strip_suffix(SKIP).is_some_and(names::steers_folder));
        if let Some((skip, _)) = steering {
            return Ok(Body::Frozen(Some(names::join(&folder, skip))));
        }
        let sums = has(SUMS)?
            .then(|| Sums::load(&folder, observer))
            .transpose()?;
        let emptied = EmptiedCheck {
            stack: name,
            folder: &folder,
            config,
        };
        let mut read = || {
            let path = names::join(&folder, SETTINGS);
            if has(SETTINGS)? {
                let bytes = observer.load(&path)?.bytes;
                emptied.settings(&path, &bytes, observer.filled())?;
                self.options = Arc::new(settings::parse(&path, bytes, config)?);
            } else {
                observer.filled().forget(&path);
            }
            let kustomized = KUSTOMIZATIONS.iter().any(|name| has(name).unwrap_or(true));
            let job = if kustomized {
                kustomize::job(&folder, &self.options, observer)?
            } else if self.options.helm.is_some() || has(CHART)? {
                helm::job(name, &folder, &self.options, &ignores, observer)?
            } else {
                return Ok(None);
            };
            if job.skip.is_none() {
                emptied.inputs(&job.inputs, observer.filled())?;
            }
            Ok(Some(job))
        };
        let body = match read() {
            Ok(Some(job)) => job
                .skip
                .clone()
                .map_or(Body::Built(Arc::new(job)), |skip| Body::Frozen(Some(skip))),
            Ok(None) => {
                listing.retain(|(name, _)| name != SETTINGS);
                let (mut tree, mut walk) =
                    (self.inherit(old), Walk::manifests(observer, &mut ignores));
                walk.listed(&folder, listing);
                let found = walk.found;
                tree.replace(&folder, found, &self.options, observer);
                Body::Folder(tree, ignores)
            }
            Err(unread) => Body::Unread(unread),
        };
        if let Some(sums) = sums {
            self.gate = Some(Box::new(Gate::check(&sums, &folder, &body, observer)?));
        }
        Ok(body)
    }

    /// Reads these paths alone. Returns false if the whole stack must be read instead.
    pub fn update(&mut self, paths: &[Arc<str>], observer: &mut Observer) -> bool {
        let Body::Folder(tree, ignores) = &mut self.body else {
            return false;
        };
        let stands_alone = |path: &Arc<str>| {
            names::below(path, &self.path).is_some_and(|rest| !rest.is_empty())
                && !names::steers_folder(names::split(path).1)
                && !path.ends_with(SKIP)
        };
        if self.gate.is_some() || paths.len() > MANY || !paths.iter().all(stands_alone) {
            return false;
        }
        // A folder's walk covers what is in it, which may by now lie under an ignored or frozen name.
        let is_covered = |path: &str| {
            paths
                .iter()
                .any(|other| names::below(path, other).is_some_and(|rest| !rest.is_empty()))
        };
        for path in paths.iter().filter(|path| !is_covered(path)) {
            let mut walk = Walk::manifests(observer, ignores);
            walk.path(path);
            let found = walk.found;
            tree.replace(path, found, &self.options, observer);
        }
        true
    }

    pub fn edition(&self) -> u64 {
        if let Body::File(tree) | Body::Folder(tree, _) = &self.body {
            tree.edition
        } else {
            0
        }
    }

    /// The programs that it needs run.
    pub fn jobs(&self) -> Vec<&Arc<Job>> {
        match &self.body {
            Body::Built(job) => vec![job],
            Body::File(tree) | Body::Folder(tree, _) => {
                let jobs = tree.slots().iter().map(|slot| &slot.state);
                jobs.filter_map(|state| {
                    if let State::Encrypted(job) = state {
                        Some(job)
                    } else {
                        None
                    }
                })
                .collect()
            }
            Body::Frozen(_) | Body::Unread(_) => Vec::new(),
        }
    }

    /// `render` gives a job's progress, and starts it if need be.
    pub fn reading(&self, mut render: impl FnMut(&Arc<Job>) -> Progress) -> Reading {
        let waiting = |reason| Reading::Pending {
            reason,
            working: false,
        };
        let busy = |path: &str| waiting(format!("{} is being written", names::split(path).1));
        if let Some(objection) = self.gate.as_ref().and_then(|gate| gate.objection.clone()) {
            return waiting(objection);
        }
        let (mut sum, mut frozen) = (Yield::default(), Vec::new());
        match &self.body {
            Body::Unread(Unread::Busy(path)) => return busy(path),
            Body::Unread(Unread::Failed(diagnostics)) => {
                return Reading::Failed(diagnostics.clone());
            }
            Body::Frozen(skip) => {
                frozen.push(self.path.clone());
                let why = "this freezes the whole stack, since any of its objects may depend on that file";
                sum.warnings
                    .extend(skip.iter().map(|skip| Diagnostic::new(why).in_file(skip)));
            }
            Body::Built(_) => {}
            Body::File(tree) | Body::Folder(tree, _) => {
                sum.objects.reserve_exact(tree.slots().len());
                for slot in tree.slots() {
                    match &slot.state {
                        State::Objects(objects) => sum.objects.extend_from_slice(objects),
                        State::Remarked(read) => sum.add(read),
                        State::Frozen => frozen.push(slot.path.clone()),
                        State::Busy => return busy(&slot.path),
                        State::Encrypted(_) => {}
                    }
                }
            }
        }
        let mut pending = None;
        for job in self.jobs() {
            match render(job) {
                Progress::Done(read) => sum.add(&read),
                Progress::Working => {
                    pending = Some(Reading::Pending {
                        reason: format!("running {}", job.program()),
                        working: true,
                    });
                }
                Progress::NeedsCluster => {
                    pending = Some(waiting("helm is waiting for the apiserver".into()))
                }
            }
        }
        pending.unwrap_or_else(|| self.conclude(sum, frozen))
    }

    fn conclude(&self, mut sum: Yield, frozen: Vec<Arc<str>>) -> Reading {
        if sum.objects.len() > MAX_OBJECTS && sum.diagnostics.is_empty() {
            let message = format!("the stack holds more than the limit of {MAX_OBJECTS} objects");
            sum.diagnostics.push(
                Diagnostic::new(message)
                    .in_file(&*self.path)
                    .with_remedy("split it into several stacks"),
            );
        }
        if !sum.diagnostics.is_empty() {
            return Reading::Failed(sum.diagnostics);
        }
        for (index, named) in self.options.exclude.iter().enumerate() {
            if frozen.is_empty() && !sum.excluded.contains(&index) {
                let warning = Diagnostic::new(format!(
                    "`exclude` names {named}, which the stack does not declare"
                ));
                sum.warnings.push(
                    warning
                        .in_file(names::join(&self.path, SETTINGS))
                        .with_remedy("correct or remove it"),
                );
            }
        }
        sum.warnings
            .extend(self.gate.iter().flat_map(|gate| gate.warnings.clone()));
        let settings = self.options.settings.clone();
        Reading::Read(Content {
            objects: sum.objects,
            settings,
            frozen,
            warnings: sum.warnings,
        })
    }
}

impl Gate {
    fn check(
        sums: &Sums,
        folder: &str,
        body: &Body,
        observer: &mut Observer,
    ) -> Result<Self, Unread> {
        let objection = sums.objection(folder, observer, |path| match body {
            Body::Folder(tree, _) => tree.digest(path),
            Body::Built(job) => job
                .inputs
                .iter()
                .find(|input| input.path == path)
                .map(|input| input.digest),
            _ => None,
        })?;
        let mut warnings = Vec::new();
        if let Body::Folder(tree, _) = body {
            let unlisted = tree
                .slots()
                .iter()
                .filter(|slot| slot.digest.is_some() && !sums.lists(&slot.path));
            let warning =
                Diagnostic::new("it is applied unchecked, since SHA256SUMS does not list it")
                    .with_remedy("list it");
            warnings.extend(
                unlisted
                    .take(20)
                    .map(|slot| warning.clone().in_file(&*slot.path)),
            );
        }
        Ok(Self {
            objection,
            warnings,
        })
    }
}
