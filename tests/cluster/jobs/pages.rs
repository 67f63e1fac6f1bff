//! The blocks of commands in `docs/jobs`, and which of them have been run.

use std::fs;
use std::path::Path;

/// A block's first line says where it runs.
#[derive(Clone, Copy)]
pub enum Place {
    Workstation,
    Checkout,
    Box,
}

#[derive(Clone)]
pub struct Step {
    page: String,
    pub place: Place,
    pub commands: String,
    /// The block of output that follows it, in which `...` stands for any text.
    pub shown: String,
    was_taken: bool,
}

pub struct Pages(Vec<Step>);

impl Pages {
    pub fn read() -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/jobs");
        let files = fs::read_dir(folder).unwrap();
        Self(files.flat_map(|it| steps_of(&it.unwrap().path())).collect())
    }

    /// The page's one block that has these words.
    #[track_caller]
    pub fn take(&mut self, page: &str, words: &str) -> Step {
        let steps = self.0.iter_mut();
        let mut found: Vec<_> = steps
            .filter(|it| it.page == page && it.commands.contains(words))
            .collect();
        assert_eq!(found.len(), 1, "blocks of {page}.md with {words:?}");
        found[0].was_taken = true;
        found[0].clone()
    }

    pub fn left_out(&self) -> Vec<&str> {
        let steps = self.0.iter().filter(|it| !it.was_taken);
        steps.map(|it| it.commands.as_str()).collect()
    }
}

fn steps_of(file: &Path) -> Vec<Step> {
    let page = file.file_stem().unwrap().to_str().unwrap();
    let text = fs::read_to_string(file).unwrap();
    let mut steps: Vec<Step> = Vec::new();
    for block in text.split("```").skip(1).step_by(2) {
        // In a list, a block is indented as far as its closing fence.
        let (_, indent) = block.rsplit_once('\n').unwrap();
        let block = block.replace(&format!("\n{indent}"), "\n");
        match block.split_once('\n').unwrap() {
            ("sh", commands) => steps.push(Step {
                page: page.into(),
                place: place_of(commands),
                commands: commands.into(),
                shown: "...".into(),
                was_taken: false,
            }),
            ("text", shown) => steps.last_mut().unwrap().shown = shown.into(),
            (other, _) => panic!("{page}.md has a block of {other:?}"),
        }
    }
    assert!(!steps.is_empty(), "{page}.md has no commands");
    steps
}

fn place_of(commands: &str) -> Place {
    match commands.lines().next().unwrap() {
        "# On your workstation" => Place::Workstation,
        "# In ~/fleet" => Place::Checkout,
        "# On the box, as root" => Place::Box,
        _ => panic!("this block does not say where it runs:\n{commands}"),
    }
}
