//! The manual's references to the repository.

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let within = |path: PathBuf| match path.is_dir() {
        true if !path.ends_with("target") => files(&path, extension),
        _ => Vec::from_iter(path.extension().is_some_and(|it| it == extension).then_some(path)),
    };
    paths.flat_map(within).collect()
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let text = fs::read_to_string(page).unwrap().to_lowercase();
    let mut headings = text.lines().filter_map(|line| line.strip_prefix('#')?.split_once(' '));
    let is_dropped = |it: char| !it.is_alphanumeric() && !" -_".contains(it);
    headings.any(|(_, title)| title.replace(is_dropped, "").replace(' ', "-") == anchor)
}

#[test]
fn every_test_that_a_guarantee_names_exists() {
    let sources = ["crates", "tests"].into_iter().flat_map(|it| files(&root().join(it), "rs"));
    let code: String = sources.map(|path| fs::read_to_string(path).unwrap()).collect();
    let page = include_str!("../../../docs/guarantees.md");
    let tables = page.split("\n\n").filter(|it| it.lines().next().unwrap().contains("| tests"));
    let last_cells =
        tables.flat_map(str::lines).filter_map(|row| row.strip_suffix('|')?.rsplit('|').next());
    let mut names: Vec<_> =
        last_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    assert!(names.len() > 20, "{names:?}");
    names.retain(|name| !code.contains(&format!("fn {name}(")));
    assert_eq!(names, [""; 0]);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut pages = ["docs", "examples"].map(|it| files(&root().join(it), "md")).concat();
    pages.push(root().join("README.md"));
    let mut broken = Vec::new();
    for page in pages {
        let text = fs::read_to_string(&page).unwrap();
        let prose: String = text.split("```").step_by(2).collect();
        let links = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !anchor.is_empty() && !has_heading(&target, anchor) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
