//! Tests of the code's own structure. A **room** is a top-level module; `docs/contributing/architecture.md` gives each its job.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use syn::visit::{self, Visit};

/// Any room may import these. Among themselves, each may import those before it.
const BASICS: &[&str] = &[
    "heap",
    "host",
    "panics",
    "timing",
    "connections",
    "diagnostic",
    "object",
    "stack",
    "status",
    "disk",
    "file_events",
];

/// What else each room may import. A room comes after all that it imports, so there is no circle.
const ROOMS: &[(&str, &[&str])] = &[
    ("pki", &[]),
    ("config", &["pki"]),
    ("supervise", &[]),
    ("store", &[]),
    ("plan", &[]),
    ("transfer", &["config", "supervise"]),
    ("oci", &["config", "transfer"]),
    ("programs", &["config", "supervise", "transfer"]),
    ("components", &["config"]),
    ("client", &[]),
    ("render", &["client", "config", "programs", "supervise"]),
    (
        "sources",
        &[
            "components",
            "config",
            "oci",
            "programs",
            "render",
            "store",
            "supervise",
            "transfer",
        ],
    ),
    ("import", &["config", "programs", "render", "supervise"]),
    ("cluster", &["client", "plan"]),
    (
        "reconcile",
        &["client", "cluster", "config", "plan", "sources", "store"],
    ),
    (
        "control_plane",
        &["components", "config", "pki", "programs", "supervise"],
    ),
    ("diff", &["config", "reconcile", "sources", "store"]),
    ("token_invalidator", &["client", "config"]),
    (
        "node",
        &[
            "client",
            "config",
            "control_plane",
            "oci",
            "pki",
            "programs",
            "supervise",
            "transfer",
        ],
    ),
    (
        "shipping",
        &[
            "config",
            "node",
            "programs",
            "render",
            "sources",
            "supervise",
            "transfer",
        ],
    ),
    ("backup", &["config", "node", "programs", "supervise"]),
    (
        "upgrade",
        &[
            "client",
            "cluster",
            "config",
            "control_plane",
            "node",
            "programs",
            "sources",
            "store",
            "supervise",
        ],
    ),
    ("admission", &["client", "config", "pki", "supervise"]),
    ("admin", &["config", "render", "supervise", "transfer"]),
    ("fleet", &["config", "transfer"]),
    (
        "check",
        &[
            "client",
            "cluster",
            "config",
            "control_plane",
            "oci",
            "plan",
            "render",
            "sources",
            "supervise",
        ],
    ),
    (
        "support",
        &[
            "admin",
            "check",
            "client",
            "config",
            "sources",
            "store",
            "supervise",
        ],
    ),
    (
        "daemon",
        &[
            "admin",
            "admission",
            "backup",
            "components",
            "config",
            "control_plane",
            "node",
            "reconcile",
            "shipping",
            "sources",
            "store",
            "supervise",
            "token_invalidator",
            "upgrade",
        ],
    ),
    (
        "cli",
        &[
            "admin",
            "backup",
            "check",
            "config",
            "control_plane",
            "daemon",
            "diff",
            "fleet",
            "node",
            "import",
            "plan",
            "programs",
            "reconcile",
            "shipping",
            "sources",
            "store",
            "supervise",
            "support",
            "upgrade",
        ],
    ),
];

/// A path from the crate's root, such as `["plan", "table", "Entry"]`.
type ItemPath = Vec<String>;

/// One file, without its tests.
#[derive(Default)]
struct Module {
    path: ItemPath,
    children: BTreeSet<String>,
    /// Every path into this crate that it writes.
    mentions: BTreeSet<ItemPath>,
    /// By the name that a `use` gives it here.
    imports: BTreeMap<String, ItemPath>,
}

impl Module {
    fn parse(path: ItemPath, text: &str) -> Self {
        let file = syn::parse_file(text).unwrap();
        let children = file.items.iter().filter_map(|item| match item {
            syn::Item::Mod(child) if !is_for_tests(&child.attrs) => Some(child.ident.to_string()),
            _ => None,
        });
        let mut module = Self {
            path,
            children: children.collect(),
            ..Self::default()
        };
        module.visit_file(&file);
        module
    }

    fn absolute(&self, written: &[String]) -> Option<ItemPath> {
        let (first, rest) = written.split_first()?;
        match first.as_str() {
            "crate" => Some(rest.to_vec()),
            "super" => {
                let steps = written.iter().take_while(|step| *step == "super").count();
                Some([&self.path[..self.path.len() - steps], &written[steps..]].concat())
            }
            _ if self.children.contains(first) => Some([&self.path, written].concat()),
            _ => None,
        }
    }

    fn note_use(&mut self, prefix: &[String], tree: &syn::UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        let (written, name) = match tree {
            syn::UseTree::Path(path) => return self.note_use(&with(&path.ident), &path.tree),
            syn::UseTree::Group(group) => {
                for tree in &group.items {
                    self.note_use(prefix, tree);
                }
                return;
            }
            syn::UseTree::Name(name) => (with(&name.ident), name.ident.to_string()),
            syn::UseTree::Rename(alias) => (with(&alias.ident), alias.rename.to_string()),
            syn::UseTree::Glob(_) => (prefix.to_vec(), "*".to_owned()),
        };
        if let Some(path) = self.absolute(&written) {
            self.imports.insert(name, path.clone());
            self.mentions.insert(path);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &syn::Item) {
        match item {
            syn::Item::Mod(child) if is_for_tests(&child.attrs) => return,
            syn::Item::Use(import) => self.note_use(&[], &import.tree),
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let steps = path.segments.iter();
        let written: Vec<_> = steps.map(|step| step.ident.to_string()).collect();
        if written.len() > 1 {
            self.mentions.extend(self.absolute(&written));
        }
        visit::visit_path(self, path);
    }

    /// `pub(in crate::plan)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn is_for_tests(attributes: &[syn::Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        attribute.path().is_ident("cfg")
            && attribute
                .parse_args::<syn::Ident>()
                .is_ok_and(|condition| condition == "test")
    })
}

/// Every module below `main.rs`.
fn modules() -> BTreeMap<ItemPath, Module> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut modules = BTreeMap::new();
    let mut unread = vec![ItemPath::new()];
    while let Some(path) = unread.pop() {
        let stem = source.join(path.join("/"));
        let files = [
            stem.with_extension("rs"),
            stem.join("mod.rs"),
            stem.join("main.rs"),
        ];
        // A module in braces has no file, and counts as part of its parent.
        let Some(file) = files.iter().find(|file| file.is_file()) else {
            continue;
        };
        let module = Module::parse(path.clone(), &std::fs::read_to_string(file).unwrap());
        for child in &module.children {
            unread.push([path.clone(), vec![child.clone()]].concat());
        }
        if !path.is_empty() {
            modules.insert(path, module);
        }
    }
    modules
}

fn may_import(room: &str) -> Vec<&'static str> {
    if let Some(place) = BASICS.iter().position(|basic| *basic == room) {
        return BASICS[..place].to_vec();
    }
    let Some((_, others)) = ROOMS.iter().find(|(name, _)| *name == room) else {
        panic!(
            "`{room}` is a new room: give it a row in `ROOMS`, and one in docs/contributing/architecture.md"
        );
    };
    [BASICS, others].concat()
}

#[test]
fn a_room_imports_only_what_its_row_allows() {
    let mut breaches = BTreeSet::new();
    for module in modules().values() {
        let room = module.path[0].as_str();
        let allowed = may_import(room);
        for other in module.mentions.iter().filter_map(|path| path.first()) {
            if other != room && !allowed.contains(&other.as_str()) {
                breaches.insert(format!("{} imports {other}", module.path.join("::")));
            }
        }
    }
    assert!(breaches.is_empty(), "not in `ROOMS`: {breaches:#?}");
}

#[test]
fn a_room_comes_after_those_that_it_imports() {
    for (place, (room, imported)) in ROOMS.iter().enumerate() {
        for other in *imported {
            let is_earlier = ROOMS[..place].iter().any(|(name, _)| name == other);
            assert!(is_earlier, "{room} imports {other}, which must come first");
        }
    }
}

#[test]
fn the_manual_lists_every_room() {
    let manual = include_str!("../docs/contributing/architecture.md");
    for room in modules().keys().filter(|path| path.len() == 1) {
        let name = format!("`{}`", room[0]);
        let has_row = |line: &str| line.starts_with("| `") && line.contains(&name);
        assert!(
            manual.lines().any(has_row),
            "docs/contributing/architecture.md lacks {name}"
        );
    }
}

#[test]
fn modules_inside_a_room_import_each_other_in_no_circle() {
    let modules = modules();
    // `super::Entry` is `super::entry::Entry`, if the parent passes that on.
    let origin = |path: &ItemPath| {
        let through_parent = (1..path.len()).find_map(|length| {
            let parent = modules.get(&path[..length])?;
            parent.imports.get(&path[length]).cloned()
        });
        through_parent.unwrap_or_else(|| path.clone())
    };
    let mut graph = DiGraphMap::<&[String], ()>::new();
    for (from, module) in &modules {
        for to in module.mentions.iter().map(origin) {
            // Each subject of `plan` has state, which all read, and rules, which read all state.
            // So its folders need each other, and its files are compared instead.
            if from[0] == "plan" && to.first() == from.first() {
                let mut parents = (1..=to.len()).rev();
                let file = parents.find_map(|length| modules.get_key_value(&to[..length]));
                if let Some((to, _)) = file.filter(|(_, file)| file.children.is_empty()) {
                    graph.add_edge(from, to, ());
                }
                continue;
            }
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            let sibling = |path: &ItemPath| modules.get_key_value(path.get(..=shared)?);
            if let Some(((from, _), (to, _))) = sibling(from).zip(sibling(&to)) {
                graph.add_edge(from, to, ());
            }
        }
    }
    let circles: Vec<Vec<_>> = tarjan_scc(&graph)
        .iter()
        .filter(|members| members.len() > 1)
        .map(|members| members.iter().map(|path| path.join("::")).collect())
        .collect();
    assert!(circles.is_empty(), "these import each other: {circles:?}");
}
