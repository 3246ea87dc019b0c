//! The project's name. It goes unquoted into YAML, and names a package and Kubernetes objects.

use std::path::Path;

/// Leaves room for `-system` and the like in a name of 63 characters.
const LONGEST: usize = 40;

/// Why each of some names will not do.
const TAKEN: [(&str, &str); 4] = [
    ("y n yes no on off true false null", "YAML does not read it as text"),
    (
        "admin cluster-admin edit view kube",
        "Kubernetes has a role or a namespace that it would replace",
    ),
    ("build deps examples incremental data", "it is the name of a folder beside the program"),
    ("k8s-openapi log schemars serde steadyloop tempfile", "a dependency has that name"),
];

pub(super) fn checked(name: &str) -> Result<String, String> {
    let is_label = name.len() <= LONGEST
        && name.starts_with(|first: char| first.is_ascii_lowercase())
        && !name.ends_with('-')
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    if !is_label {
        return Err(format!(
            "it must be up to {LONGEST} of a-z, 0-9 and `-`, starting with a letter and not ending with `-`"
        ));
    }
    let base = if name.starts_with("steadyloop-") { "steadyloop" } else { name };
    match TAKEN.iter().find(|(names, _)| names.split(' ').any(|taken| taken == base)) {
        Some((_, why)) => Err((*why).to_owned()),
        None => Ok(name.to_owned()),
    }
}

/// `My App_v2` gives `my-app-v2`.
pub(super) fn of_folder(folder: &Path) -> Result<String, String> {
    // `.` has no name until it is resolved.
    let resolved = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let last = folder
        .file_name()
        .or(resolved.file_name())
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let words =
        last.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    let name = Vec::from_iter(words).join("-");
    checked(&name).map_err(|why| {
        format!("{name:?} cannot be the project's name: {why}. Choose one with --name")
    })
}
