//! Checks that each relative link in the Markdown files leads to a file, and each anchor to a heading.

use std::fs;
use std::path::{Path, PathBuf};

/// The pages at the top of the repository, and all below `docs`.
fn pages(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "md") {
            found.push(path);
        } else if path.is_dir() && path.starts_with("./docs") {
            found.extend(pages(&path));
        }
    }
    found
}

/// A page's lines outside its code blocks.
fn prose(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let outside = text.split("```").step_by(2);
    outside.flat_map(str::lines).map(String::from).collect()
}

/// The anchor that GitHub gives a heading.
fn anchor_of(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim();
    let kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
    let title: String = title.chars().filter(kept).collect();
    Some(title.to_lowercase().replace(' ', "-"))
}

fn relative_links(line: &str) -> impl Iterator<Item = &str> {
    line.split("](")
        .skip(1)
        .filter_map(|rest| rest.split(')').next())
        .filter(|link| !link.contains("://"))
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = match file {
        "" => page.to_owned(),
        _ => page.parent().unwrap().join(file),
    };
    let is_its_heading = |line: &String| anchor_of(line).as_deref() == Some(anchor);
    target.exists() && (anchor.is_empty() || prose(&target).iter().any(is_its_heading))
}

#[test]
fn every_link_in_the_manual_resolves() {
    // Cargo runs a test at the top of its package.
    let pages = pages(Path::new("."));
    assert!(pages.contains(&"./docs/reference/config.md".into()));
    let mut broken = Vec::new();
    for page in &pages {
        for line in prose(page) {
            let dead = relative_links(&line).filter(|link| !resolves(page, link));
            broken.extend(dead.map(|link| format!("{}: {link}", page.display())));
        }
    }
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}
