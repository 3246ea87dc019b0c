//! Manifests, from files to objects in a store.
//!
//! - Every problem is reported at once, with its file and line.
//! - Manifests are applied wholly or, if any would be refused, not at all.

mod apply;
mod files;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use steadyloop_kube::documents;

use crate::error::{Error, ErrorKind};

/// What a server wrote into an object that was exported from it, and another must not be told.
const SERVER_METADATA: [&str; 6] =
    ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];

/// No more objects are looked at after so many problems.
const MOST_PROBLEMS: usize = 1000;

/// Objects from YAML or JSON, read as kubectl reads them, that remember where they came from.
#[derive(Clone)]
pub struct Manifests {
    objects: Vec<Manifest>,
    /// About how the files are written.
    warnings: Vec<String>,
}

/// One object, which has an `apiVersion`, a `kind`, and a name or a prefix for one.
#[derive(Clone)]
struct Manifest {
    origin: Origin,
    value: Value,
}

#[derive(Clone)]
struct Origin {
    file: Arc<str>,
    line: usize,
    /// The way to an object inside a `List`, such as ` items[2]`.
    item: String,
}

/// Objects and problems, as they are found.
#[derive(Default)]
struct Reader {
    objects: Vec<Manifest>,
    warnings: Vec<String>,
    problems: Vec<String>,
}

impl Manifests {
    /// Reads files, the `.yaml`, `.yml` and `.json` files of folders, and for `-` standard input.
    pub fn read(paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<Self, Error> {
        Self::read_paths(paths, false)
    }

    /// Like [`read`](Self::read), with the folders inside folders too.
    pub fn read_recursively(paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<Self, Error> {
        Self::read_paths(paths, true)
    }

    /// Reads `text`, which errors will call `name`.
    pub fn parse(name: &str, text: impl AsRef<[u8]>) -> Result<Self, Error> {
        let mut reader = Reader::default();
        reader.text(name, text.as_ref());
        reader.require_objects(name);
        reader.finish()
    }

    /// Such as `Deployment web`, or `6 objects`.
    pub(crate) fn summary(&self) -> String {
        match &self.objects[..] {
            [only] => format!("{} {}", only.kind(), only.name()),
            several => format!("{} objects", several.len()),
        }
    }

    pub(crate) fn into_values(self) -> Vec<Value> {
        self.objects.into_iter().map(|manifest| manifest.value).collect()
    }

    fn read_paths(
        paths: impl IntoIterator<Item: AsRef<Path>>,
        recursive: bool,
    ) -> Result<Self, Error> {
        let mut reader = Reader::default();
        let mut names = Vec::new();
        for path in paths {
            names.push(files::name(path.as_ref()));
            files::read(path.as_ref(), recursive, &mut reader);
        }
        if !names.is_empty() {
            reader.require_objects(&names.join(", "));
        }
        reader.finish()
    }
}

impl Reader {
    fn text(&mut self, name: &str, bytes: &[u8]) {
        match documents::parse(bytes) {
            Ok(documents) => {
                let file: Arc<str> = name.into();
                for documents::Document { line, value, warnings } in documents {
                    self.warnings.extend(warnings.iter().map(|it| format!("{name}:{line}: {it}")));
                    for (item, value) in documents::objects(value) {
                        if self.problems.len() >= MOST_PROBLEMS {
                            return;
                        }
                        self.object(Origin { file: Arc::clone(&file), line, item }, value);
                    }
                }
            }
            Err(documents::Malformed { line, message }) => {
                let line = line.map(|line| format!(":{line}")).unwrap_or_default();
                self.problems.push(format!("{name}{line}: {message}"));
            }
        }
    }

    fn object(&mut self, origin: Origin, mut value: Value) {
        if let Err(problem) = check_identity(&value) {
            self.problems.push(format!("{origin}: {problem}"));
            return;
        }
        if let Some(metadata) = value["metadata"].as_object_mut() {
            metadata.retain(|field, _| !SERVER_METADATA.contains(&field.as_str()));
        }
        self.objects.push(Manifest { origin, value });
    }

    fn require_objects(&mut self, names: &str) {
        if self.objects.is_empty() && self.problems.is_empty() {
            self.problems.push(format!("{names}: there are no objects in it"));
        }
    }

    fn finish(mut self) -> Result<Manifests, Error> {
        if !self.problems.is_empty() {
            return Err(Error::new(ErrorKind::Manifests, self.problems));
        }
        self.objects.sort_by_key(Manifest::turn);
        Ok(Manifests { objects: self.objects, warnings: self.warnings })
    }
}

fn check_identity(value: &Value) -> Result<(), String> {
    if !value.is_object() {
        return Err("expected an object with apiVersion, kind and metadata".into());
    }
    let kind = required_text("kind", &value["kind"])?;
    if kind == "Kustomization" {
        return Err("a Kustomization is no object; pipe in what `kubectl kustomize` prints".into());
    }
    let metadata = &value["metadata"];
    if value["items"].is_array() && metadata["name"].is_null() {
        return Err(format!("it has items, so its kind must end in List, and not be {kind:.100?}"));
    }
    let name_field = match metadata["name"].is_null() && !metadata["generateName"].is_null() {
        true => "generateName",
        false => "name",
    };
    let about_kind = |problem| format!("{}: {problem}", shown(kind));
    required_text("apiVersion", &value["apiVersion"]).map_err(about_kind)?;
    required_text(&format!("metadata.{name_field}"), &metadata[name_field]).map_err(about_kind)?;
    if !metadata["namespace"].is_null() && metadata["namespace"] != "" {
        required_text("metadata.namespace", &metadata["namespace"]).map_err(about_kind)?;
    }
    Ok(())
}

fn required_text<'a>(field: &str, value: &'a Value) -> Result<&'a str, String> {
    match value {
        Value::String(text) if !text.is_empty() => Ok(text),
        Value::String(_) | Value::Null => Err(format!("{field} is missing")),
        Value::Bool(_) | Value::Number(_) => Err(format!("{field} must be text; put it in quotes")),
        Value::Array(_) | Value::Object(_) => Err(format!("{field} must be text")),
    }
}

impl Manifest {
    fn text(&self, pointer: &str) -> &str {
        self.value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn kind(&self) -> &str {
        self.text("/kind")
    }

    /// Empty for an object whose name is to be generated.
    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    /// What others need comes first, so that the order of the files does not matter.
    fn turn(&self) -> u8 {
        match self.kind() {
            "Namespace" | "CustomResourceDefinition" => 0,
            "Pod" => 2,
            _ => 1,
        }
    }
}

/// Starts a message: `shop/web.yaml:12: Deployment web`.
impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} ", self.origin, shown(self.kind()))?;
        match self.text("/metadata/namespace") {
            "" => {}
            namespace => write!(f, "{}/", shown(namespace))?,
        }
        match self.name() {
            "" => write!(f, "{}*", shown(self.text("/metadata/generateName"))),
            name => f.write_str(&shown(name)),
        }
    }
}

/// A name that has not been checked yet, kept to a part of one line.
fn shown(name: &str) -> String {
    format!("{name:.253}").replace(char::is_control, " ")
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}{}", self.file, self.line, self.item)
    }
}

/// The content stays out: it may be a Secret's.
impl fmt::Debug for Manifests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.objects.iter().map(Manifest::to_string)).finish()
    }
}
