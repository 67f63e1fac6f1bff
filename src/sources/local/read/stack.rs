//! One stack: what kind it is, what its files hold, and the reading that follows.

use std::sync::{Arc, LazyLock};

use super::directories::{Placement, StackShape};
use super::ignores::Ignores;
use super::job_files;
use super::observer::Observer;
use super::site_variables::SiteVariables;
use super::sums::Sums;
use super::tree::Tree;
use super::walk::{self, WatchedFiles};
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::object::Checksum;
use crate::object::text::MAX_OBJECTS;
use crate::render::names::{self, SETTINGS, SKIP, SUMS};
use crate::render::{
    self, FolderRender, JobStatus, Listing, ReadFailure, RenderJob, Rendered, StackFiles,
    StackFolder, StackOptions, Variables, WalkEntry, lists,
};
use crate::sources::charts::{ChartState, Charts, KeptChart};
use crate::sources::local::guard::confinement::ConfinedFiles;
use crate::sources::local::guard::lost_content::EmptiedCheck;
use crate::stack::{Content, Reading, Unrendered};

/// Beyond this many changed paths, one walk is cheaper than an update for each.
const MANY: usize = 500;
const MAX_UNLISTED_WARNINGS: usize = 20;

static DEFAULTS: LazyLock<Arc<StackOptions>> = LazyLock::new(Arc::default);

pub struct LocalStack {
    path: Arc<str>,
    options: Arc<StackOptions>,
    body: StackBody,
    /// What its `SHA256SUMS` says, if it has one.
    sums: Option<Box<SumsVerdict>>,
    /// The checksum of its files that are in no tree: its settings, and the inputs of its job.
    checksum: Checksum,
    uses_variables: bool,
    /// The digest of its chart from a repository, once that is there. It is boxed, since few stacks have one.
    chart_digest: Option<Box<Checksum>>,
}

/// What a stack is read with, besides its files.
pub struct Surroundings<'a> {
    pub config: &'a Config,
    pub variables: &'a SiteVariables,
    pub charts: &'a mut Charts,
}

/// Where a folder lies.
struct FolderPlace<'a> {
    name: &'a str,
    ignores: Ignores,
    snapshot: Option<Arc<str>>,
}

enum StackBody {
    File(Tree),
    PlainFolder(Tree, Ignores),
    /// A kustomization or a chart.
    Job(Arc<RenderJob>),
    /// The stack is skipped. This names the `.skip` file, if that lies inside.
    Frozen {
        skip: Option<String>,
    },
    Unreadable(ReadFailure),
    /// Its variables or its chart are not to be had, and this says why.
    Unsupplied(Box<Reading>),
}

impl From<ReadFailure> for StackBody {
    fn from(failure: ReadFailure) -> Self {
        Self::Unreadable(failure)
    }
}

impl From<Reading> for StackBody {
    fn from(reading: Reading) -> Self {
        Self::Unsupplied(Box::new(reading))
    }
}

struct SumsVerdict {
    mismatch: Option<String>,
    warnings: Vec<Diagnostic>,
}

impl LocalStack {
    /// Reads all of it, keeping from `old` the objects of files that have not changed.
    pub fn read(
        name: &str,
        placement: Placement,
        old: Option<Self>,
        around: &mut Surroundings,
        observer: &mut Observer,
    ) -> Self {
        observer.forget_all();
        let Placement {
            path,
            shape,
            ignores,
            snapshot,
        } = placement;
        let old = old.filter(|old| old.path == path);
        let mut stack = Self {
            path,
            options: DEFAULTS.clone(),
            body: StackBody::Frozen { skip: None },
            sums: None,
            checksum: Checksum::default(),
            uses_variables: false,
            chart_digest: None,
        };
        stack.body = match shape {
            StackShape::Frozen => StackBody::Frozen { skip: None },
            StackShape::Empty => StackBody::File(Tree::default()),
            StackShape::InDoubt => waiting("its source must be fetched again".into()).into(),
            StackShape::Broken(error) => StackBody::Unreadable((*error).into()),
            StackShape::File => {
                let mut tree = stack.inherit_tree(old);
                let found = vec![(stack.path.to_string(), WalkEntry::File)];
                tree.replace(&stack.path, found, &stack.options, observer);
                StackBody::File(tree)
            }
            StackShape::Folder => {
                let place = FolderPlace {
                    name,
                    ignores,
                    snapshot,
                };
                stack
                    .read_folder(place, old, around, observer)
                    .unwrap_or_else(StackBody::Unreadable)
            }
        };
        stack
    }

    /// Files that were parsed under other options must be parsed again.
    fn inherit_tree(&mut self, old: Option<Self>) -> Tree {
        let Some(old) = old.filter(|old| old.options == self.options) else {
            return Tree::default();
        };
        self.options = old.options;
        match old.body {
            StackBody::File(tree) | StackBody::PlainFolder(tree, _) => tree,
            _ => Tree::default(),
        }
    }

    fn read_folder(
        &mut self,
        mut place: FolderPlace,
        old: Option<Self>,
        around: &mut Surroundings,
        observer: &mut Observer,
    ) -> Result<StackBody, ReadFailure> {
        let folder = self.path.clone();
        let mut listing = observer
            .list(&folder)
            .map_err(|error| observer.listing_failure(&folder, &error))?;
        let freezes_all = |name: &str| name.strip_suffix(SKIP).is_some_and(names::steers_folder);
        if let Some((skip, _)) = listing.iter().find(|(name, _)| freezes_all(name)) {
            let skip = Some(names::join(&folder, skip));
            return Ok(StackBody::Frozen { skip });
        }
        let sums = if lists(&listing, SUMS)? {
            Some(Sums::load(&folder, observer)?)
        } else {
            None
        };
        let body = match self.read_settings_and_inputs(&place, &listing, around, observer) {
            Ok(Some(FolderRender::Job(job))) => StackBody::Job(job),
            Ok(Some(FolderRender::Frozen { skip })) => StackBody::Frozen { skip: Some(skip) },
            Ok(None) => {
                listing.retain(|(name, _)| name != SETTINGS);
                let mut tree = self.inherit_tree(old);
                let found = walk::manifests_in(&folder, listing, &mut place.ignores, observer);
                tree.replace(&folder, found, &self.options, observer);
                if sums.is_some() {
                    // They are compared below with the digest of every file.
                    tree.resume(&self.options, observer, |_, _| false);
                }
                StackBody::PlainFolder(tree, place.ignores)
            }
            // Not returned yet: in a half-done copy, the mismatch of the sums is the better explanation.
            Err(stopped) => stopped,
        };
        if let Some(sums) = sums {
            self.sums = Some(Box::new(SumsVerdict::of(&sums, &folder, &body, observer)?));
        }
        Ok(body)
    }

    /// `None` for a folder of plain manifests. The error is the body of a stack that gets no further.
    fn read_settings_and_inputs(
        &mut self,
        place: &FolderPlace,
        listing: &Listing,
        around: &mut Surroundings,
        observer: &mut Observer,
    ) -> Result<Option<FolderRender>, StackBody> {
        let path = self.path.clone();
        let emptied = EmptiedCheck {
            stack: place.name,
            folder: &path,
            config: around.config,
        };
        let settings = names::join(&path, SETTINGS);
        let mut chart = None;
        if lists(listing, SETTINGS)? {
            let file = observer.load(&settings)?;
            self.checksum = file.digest;
            emptied
                .settings(&settings, &file.bytes, observer.had_content())
                .map_err(ReadFailure::from)?;
            let mut options = self.parse_settings(&settings, file.bytes, around.variables)?;
            chart = supply_chart(place.name, &settings, &mut options, around.charts)?;
            self.options = Arc::new(options);
        } else {
            observer.had_content().forget(&settings);
        }
        self.chart_digest = chart.as_ref().map(|chart| chart.digest.into());
        let chart_path = chart.as_ref().map(|chart| chart.path.to_string_lossy());
        let render = self.gather(place, listing, chart_path.as_deref(), observer)?;
        if let Some((chart, render)) = chart.as_ref().zip(render.as_ref())
            && has_changed(chart, render)
        {
            return Err(observer.look_again(&chart.path.to_string_lossy()).into());
        }
        if let Some(FolderRender::Job(job)) = &render {
            emptied
                .inputs(&job.spec.inputs, observer.had_content())
                .map_err(ReadFailure::from)?;
        }
        Ok(render)
    }

    fn parse_settings(
        &mut self,
        path: &str,
        bytes: Vec<u8>,
        site: &SiteVariables,
    ) -> Result<StackOptions, StackBody> {
        self.uses_variables = render::uses_variables(&bytes);
        let none = Variables::default();
        let variables = if self.uses_variables {
            site.known()?
        } else {
            &none
        };
        Ok(render::parse_settings(path, bytes, variables).map_err(ReadFailure::from)?)
    }

    fn gather(
        &mut self,
        place: &FolderPlace,
        listing: &Listing,
        chart: Option<&str>,
        observer: &mut Observer,
    ) -> Result<Option<FolderRender>, ReadFailure> {
        let folder = StackFolder {
            name: place.name,
            path: &self.path,
            listing,
            options: &self.options,
        };
        let mut watched = WatchedFiles {
            observer,
            ignores: &place.ignores,
        };
        let files: &mut dyn StackFiles = match &place.snapshot {
            Some(link) => &mut ConfinedFiles::new(&mut watched, link, &self.path, chart),
            None => &mut watched,
        };
        let render = render::folder_job(&folder, files)?;
        if let Some(FolderRender::Job(job)) = &render {
            self.checksum
                .include(&job_files::checksum(job, &self.path, files));
        }
        Ok(render)
    }

    /// Reads these paths alone. Returns false if the whole stack must be read instead.
    pub fn update(&mut self, paths: &[Arc<str>], observer: &mut Observer) -> bool {
        let StackBody::PlainFolder(tree, ignores) = &mut self.body else {
            return false;
        };
        let stands_alone = |path: &Arc<str>| {
            lies_inside(path, &self.path)
                && !names::steers_folder(names::split(path).1)
                && !path.ends_with(SKIP)
        };
        if self.sums.is_some() || paths.len() > MANY || !paths.iter().all(stands_alone) {
            return false;
        }
        for path in paths {
            // A folder's walk covers what is in it, which may by now lie under an ignored or frozen name.
            if !paths.iter().any(|other| lies_inside(path, other)) {
                let found = walk::manifests_at(path, ignores, observer);
                tree.replace(path, found, &self.options, observer);
            }
        }
        true
    }

    /// Some of its files were put off for changes elsewhere.
    pub fn is_unfinished(&self) -> bool {
        self.body.tree().is_some_and(Tree::is_unfinished)
    }

    /// Reads on, until it must give way again.
    pub fn resume(&mut self, observer: &mut Observer) {
        if let StackBody::File(tree) | StackBody::PlainFolder(tree, _) = &mut self.body {
            tree.resume(&self.options, observer, |observer, path| {
                observer.must_give_way(path)
            });
        }
    }

    pub fn path(&self) -> &Arc<str> {
        &self.path
    }

    pub fn chart_digest(&self) -> Option<Checksum> {
        self.chart_digest.as_deref().copied()
    }

    pub fn uses_variables(&self) -> bool {
        self.uses_variables
    }

    /// The checksum of its files as they lie on the disk.
    pub fn checksum(&self) -> Checksum {
        let mut sum = self.body.tree().map(Tree::checksum).unwrap_or_default();
        sum.include(&self.checksum);
        sum
    }

    pub fn edition(&self) -> u64 {
        self.body.tree().map_or(0, Tree::edition)
    }

    /// False while it lacks its variables or its chart.
    pub fn is_supplied(&self) -> bool {
        !matches!(self.body, StackBody::Unsupplied(_))
    }

    /// What its plain manifests gave, with or without errors.
    pub fn parsed(&self) -> Option<Rendered> {
        self.body.tree().map(Tree::rendered)
    }

    /// The programs that it needs run.
    pub fn jobs(&self) -> Vec<&Arc<RenderJob>> {
        match &self.body {
            StackBody::Job(job) => vec![job],
            StackBody::File(tree) | StackBody::PlainFolder(tree, _) => tree.jobs(),
            StackBody::Frozen { .. } | StackBody::Unreadable(_) | StackBody::Unsupplied(_) => {
                Vec::new()
            }
        }
    }

    /// `status_of` also queues the job, if it is new.
    pub fn reading(&self, mut status_of: impl FnMut(&Arc<RenderJob>) -> JobStatus) -> Reading {
        if let Some(mismatch) = self.sums.as_ref().and_then(|sums| sums.mismatch.clone()) {
            return waiting(mismatch);
        }
        let mut rendered = Rendered::default();
        let mut frozen = Vec::new();
        match &self.body {
            StackBody::Unreadable(ReadFailure::Busy(path)) => return being_written(path),
            StackBody::Unreadable(ReadFailure::Failed(errors)) => {
                return Reading::Failed(errors.clone());
            }
            StackBody::Unsupplied(reading) => return (**reading).clone(),
            StackBody::Frozen { skip } => {
                frozen.push(self.path.clone());
                if let Some(skip) = skip {
                    let why = "this freezes the whole stack, since any of its objects may depend on that file";
                    rendered.warnings.push(Diagnostic::new(why).in_file(skip));
                }
            }
            StackBody::Job(_) => {}
            StackBody::File(tree) | StackBody::PlainFolder(tree, _) => {
                if tree.is_unfinished() {
                    return Reading::Pending {
                        reason: "reading its files".into(),
                        working: true,
                    };
                }
                if let Some(path) = tree.busy_path() {
                    return being_written(path);
                }
                rendered = tree.rendered();
                frozen = tree.frozen_paths();
            }
        }
        let mut pending = None;
        for job in self.jobs() {
            let program = job.spec.program;
            match status_of(job) {
                JobStatus::Done(output) => rendered.add(&output),
                JobStatus::Working => {
                    pending = Some(Reading::Pending {
                        reason: format!("running {program}"),
                        working: true,
                    });
                }
                JobStatus::NeedsOrder => {
                    let depends_on = self.options.settings.depends_on.clone();
                    pending = job.chart().map(|chart| {
                        Reading::Unrendered(Box::new(Unrendered { chart, depends_on }))
                    });
                }
                JobStatus::NeedsCluster => {
                    pending = Some(waiting(format!("{program} is waiting for the apiserver")))
                }
            }
        }
        pending.unwrap_or_else(|| self.conclude(rendered, frozen))
    }

    fn conclude(&self, mut rendered: Rendered, frozen: Vec<Arc<str>>) -> Reading {
        if !rendered.errors.is_empty() {
            return Reading::Failed(rendered.errors);
        }
        if rendered.objects.len() > MAX_OBJECTS {
            let error = Diagnostic::new(format!(
                "the stack holds more than the limit of {MAX_OBJECTS} objects"
            ))
            .in_file(&*self.path)
            .with_remedy("split it into several stacks");
            return Reading::Failed(vec![error]);
        }
        for (index, named) in self.options.exclude.iter().enumerate() {
            // A frozen file is not read, and may be the one that declares it.
            if frozen.is_empty() && !rendered.excluded.contains(&index) {
                let warning = Diagnostic::new(format!(
                    "`exclude` names {named}, which the stack does not declare"
                ))
                .in_file(names::join(&self.path, SETTINGS))
                .with_remedy("correct or remove it");
                rendered.warnings.push(warning);
            }
        }
        if let Some(sums) = &self.sums {
            rendered.warnings.extend_from_slice(&sums.warnings);
        }
        Reading::Read(Content {
            objects: rendered.objects,
            settings: self.options.settings.clone(),
            frozen,
            warnings: rendered.warnings,
            release: rendered.release,
        })
    }
}

impl StackBody {
    fn tree(&self) -> Option<&Tree> {
        match self {
            Self::File(tree) | Self::PlainFolder(tree, _) => Some(tree),
            _ => None,
        }
    }

    fn digest(&self, path: &str) -> Option<Checksum> {
        if let Self::Job(job) = self {
            let input = job.spec.inputs.iter().find(|input| input.path == path)?;
            return Some(input.digest);
        }
        self.tree()?.digest(path)
    }
}

impl SumsVerdict {
    fn of(
        sums: &Sums,
        folder: &str,
        body: &StackBody,
        observer: &mut Observer,
    ) -> Result<Self, ReadFailure> {
        let mismatch = sums.mismatch(folder, observer, |path| body.digest(path))?;
        let mut warnings = Vec::new();
        if let Some(tree) = body.tree() {
            let unlisted = tree.paths_read().filter(|path| !sums.lists(path));
            for path in unlisted.take(MAX_UNLISTED_WARNINGS) {
                let warning =
                    Diagnostic::new("it is applied unchecked, since SHA256SUMS does not list it");
                warnings.push(warning.in_file(path).with_remedy("list it"));
            }
        }
        Ok(Self { mismatch, warnings })
    }
}

/// For a chart from a repository, puts the path of its copy in the place of its name, and returns that copy.
fn supply_chart(
    stack: &str,
    settings: &str,
    options: &mut StackOptions,
    charts: &mut Charts,
) -> Result<Option<KeptChart>, Reading> {
    let Some(helm) = &mut options.helm else {
        return Ok(None);
    };
    match charts.locate(stack, helm) {
        ChartState::Local => Ok(None),
        ChartState::Kept(chart) => {
            helm.chart = Some(chart.path.to_string_lossy().into());
            Ok(Some(chart))
        }
        ChartState::Fetching => Err(Reading::Pending {
            reason: "fetching the chart".into(),
            working: true,
        }),
        ChartState::Failed(error) => Err(Reading::Failed(vec![error.in_file(settings)])),
    }
}

/// Whether the job has read other bytes than were checked.
fn has_changed(chart: &KeptChart, render: &FolderRender) -> bool {
    let FolderRender::Job(job) = render else {
        return false;
    };
    let mut inputs = job.spec.inputs.iter();
    !inputs.any(|input| input.digest == chart.digest)
}

fn lies_inside(path: &str, folder: &str) -> bool {
    names::below(path, folder).is_some_and(|rest| !rest.is_empty())
}

/// Pending until someone else acts.
fn waiting(reason: String) -> Reading {
    Reading::Pending {
        reason,
        working: false,
    }
}

fn being_written(path: &str) -> Reading {
    waiting(format!("{} is being written", names::split(path).1))
}
