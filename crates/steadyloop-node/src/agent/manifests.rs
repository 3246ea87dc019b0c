//! Static pods, from a folder or an etcd prefix.
//!
//! A manifest that cannot be read keeps the pods that it last had: a slip in an editor ends nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::Mutex;
use serde_json::{Value, json};
use steadyloop::{Action, BoxError, Config, Context, Controller, Sources, source};
use steadyloop_etcd::Prefix;
use steadyloop_kube::{Object, ObjectKey, documents};
use steadyloop_types::Name;

use super::roster::{Origin, Roster};

const READ_PERIOD: Duration = Duration::from_secs(1);
const MOST_WARNINGS: usize = 100;

#[derive(Clone)]
pub(super) enum Shelf {
    Folder(PathBuf),
    Etcd(Prefix),
}

pub(super) struct Manifests {
    shelf: Shelf,
    roster: Arc<Roster>,
    known: Mutex<BTreeMap<String, Manifest>>,
}

#[derive(Default)]
struct Manifest {
    content: Option<Content>,
    pods: Vec<Arc<Pod>>,
}

/// A manifest's bytes, or why they cannot be had.
type Content = Result<Vec<u8>, String>;

impl Shelf {
    fn origin(&self) -> Origin {
        if matches!(self, Self::Folder(_)) { Origin::Folder } else { Origin::Etcd }
    }

    fn read(&self) -> Result<BTreeMap<String, Content>, BoxError> {
        match self {
            Self::Folder(folder) => {
                Ok(read_folder(folder).map_err(|error| format!("{}: {error}", folder.display()))?)
            }
            Self::Etcd(prefix) => {
                let entries = prefix.informer().list()?.into_iter();
                Ok(entries
                    .map(|it| (format!("etcd key {:?}", it.key), Ok(it.value.clone())))
                    .collect())
            }
        }
    }
}

fn read_folder(folder: &Path) -> io::Result<BTreeMap<String, Content>> {
    let mut contents = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().to_lowercase());
        let is_manifest = [".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending));
        if is_manifest && !name.starts_with('.') && path.is_file() {
            let content = fs::File::open(&path).and_then(documents::read_bounded);
            contents.insert(path.display().to_string(), content.map_err(|error| error.to_string()));
        }
    }
    Ok(contents)
}

impl Manifests {
    pub(super) fn new(shelf: Shelf, roster: Arc<Roster>) -> Self {
        Self { shelf, roster, known: Mutex::default() }
    }
}

impl Manifest {
    /// Returns whether the content is new.
    fn update(&mut self, name: &str, content: Content, node: &str) -> bool {
        // An editor empties a file before it writes it.
        if self.content.as_ref() == Some(&content) || content.as_ref().is_ok_and(Vec::is_empty) {
            return false;
        }
        let content = self.content.insert(content).as_ref();
        match content.map_err(String::clone).and_then(|bytes| parse(bytes, node)) {
            Ok((pods, warnings)) => {
                warnings.iter().for_each(|warning| log::warn!("{name}: {warning}"));
                self.pods = pods;
            }
            Err(problem) => log::error!("{name}: {problem}; its pods are left as they were"),
        }
        true
    }
}

/// The pods, and what in their manifests has no effect or is probably a slip.
fn parse(bytes: &[u8], node: &str) -> Result<(Vec<Arc<Pod>>, Vec<String>), String> {
    let (mut pods, mut all_warnings) = (Vec::new(), Vec::new());
    for document in documents::parse(bytes).map_err(|error| error.to_string())? {
        let documents::Document { line, value, mut warnings } = document;
        for (place, manifest) in documents::objects(value) {
            let pod = static_pod(&manifest, node, &mut warnings);
            pods.push(Arc::new(pod.map_err(|problem| format!("line {line}{place}: {problem}"))?));
        }
        all_warnings.extend(warnings.iter().map(|warning| format!("line {line}: {warning}")));
    }
    Ok((pods, all_warnings))
}

/// Names each field of `written` that has a value, and that the pod's type did not keep.
fn find_unknown(written: &Value, kept: &Value, path: &str, warnings: &mut Vec<String>) {
    for (index, item) in written.as_array().into_iter().flatten().enumerate() {
        find_unknown(item, &kept[index], &format!("{path}[{index}]"), warnings);
    }
    for (name, field) in written.as_object().into_iter().flatten() {
        let path = format!("{path}.{name:.100}");
        match kept.get(name) {
            Some(kept) => find_unknown(field, kept, &path, warnings),
            None if field.is_null() || warnings.len() >= MOST_WARNINGS => {}
            None => warnings.push(format!("unknown field {:?}", &path[1..])),
        }
    }
}

fn static_pod(manifest: &Value, node: &str, warnings: &mut Vec<String>) -> Result<Pod, String> {
    if manifest["apiVersion"] != "v1" || manifest["kind"] != "Pod" {
        return Err("a static manifest must have apiVersion v1 and kind Pod".to_owned());
    }
    let pod: Pod = serde_path_to_error::deserialize(manifest).map_err(|error| error.to_string())?;
    find_unknown(manifest, &json!(pod), "", warnings);
    let Pod { metadata, spec, .. } = pod;
    let check = |field: &str, rule: Name, name: &str| {
        rule.check(name).map_err(|error| format!("{field}: {error}"))
    };
    let name = format!("{}-{node}", metadata.name.ok_or("metadata.name is missing")?);
    let namespace =
        metadata.namespace.filter(|it| !it.is_empty()).unwrap_or_else(|| "default".to_owned());
    check("metadata.name", Name::Subdomain, &name)?;
    check("metadata.namespace", Name::DnsLabel, &namespace)?;

    let mut spec = spec.filter(|it| !it.containers.is_empty()).ok_or("spec.containers is empty")?;
    let mut names = BTreeSet::new();
    for container in spec.containers.iter().chain(spec.init_containers.iter().flatten()) {
        check("a container's name", Name::DnsLabel, &container.name)?;
        if !names.insert(&container.name) {
            return Err(format!("two containers are called {}", container.name));
        }
    }
    for volume in spec.volumes.iter().flatten() {
        check("a volume's name", Name::DnsLabel, &volume.name)?;
    }
    spec.node_name = Some(node.to_owned());

    // Any change makes it another pod, which replaces the one that runs.
    let mut hasher = DefaultHasher::new();
    manifest.to_string().hash(&mut hasher);
    let metadata = ObjectMeta {
        name: Some(name),
        namespace: Some(namespace),
        uid: Some(format!("static-{:016x}", hasher.finish())),
        labels: metadata.labels,
        annotations: metadata.annotations,
        ..ObjectMeta::default()
    };
    Ok(Pod { metadata, spec: Some(spec), status: None })
}

/// Every pod, where the first manifest to name one wins, and a complaint about each that lost.
fn pods_in(manifests: &BTreeMap<String, Manifest>) -> (BTreeMap<ObjectKey, Arc<Pod>>, Vec<String>) {
    let (mut pods, mut complaints) = (BTreeMap::new(), Vec::new());
    for (name, manifest) in manifests {
        for pod in &manifest.pods {
            if !Arc::ptr_eq(pods.entry(pod.key()).or_insert_with(|| Arc::clone(pod)), pod) {
                complaints.push(format!("{name}: an earlier manifest has pod {}", pod.key()));
            }
        }
    }
    (pods, complaints)
}

impl Controller for Manifests {
    type Key = Origin;
    type Error = BoxError;

    fn config(&self) -> Config {
        let name = format!("{}-{:?}-manifests", self.roster.node, self.shelf.origin());
        Config::new().name(name.to_lowercase()).workers(1).sync_timeout(Duration::MAX)
    }

    fn sources(&self) -> Sources<'_, Origin> {
        Sources::new().with(match &self.shelf {
            Shelf::Folder(_) => source::every(READ_PERIOD, Origin::Folder),
            Shelf::Etcd(prefix) => prefix.informer().map_changes(|_| [Origin::Etcd]),
        })
    }

    fn reconcile(&self, origin: &Origin, cx: &Context) -> Result<Action, BoxError> {
        let contents = self.shelf.read()?;
        let mut known = self.known.lock();
        let (before, _) = pods_in(&known);
        let mut has_changed =
            known.extract_if(.., |name, _| !contents.contains_key(name)).count() > 0;
        for (name, content) in contents {
            has_changed |=
                known.entry(name.clone()).or_default().update(&name, content, &self.roster.node);
        }
        if has_changed {
            let (after, complaints) = pods_in(&known);
            complaints.iter().for_each(|complaint| log::error!("{complaint}"));
            for key in before.keys().chain(after.keys()) {
                self.roster.want(cx, key, *origin, after.get(key).cloned());
            }
        }
        Ok(Action::Done)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POD: &str = "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\n\
                       spec: {containers: [{name: app, command: [serve]}]}\n";

    #[test]
    fn a_file_as_people_save_it_is_the_same_pod() {
        let saved = format!("\u{feff}# a comment\n---\n{POD}---\n").replace('\n', "\r\n");
        assert_eq!(parse(saved.as_bytes(), "a"), parse(POD.as_bytes(), "a"));
        assert_eq!(parse(POD.as_bytes(), "a").unwrap().0[0].key().to_string(), "default/web-a");
    }

    #[test]
    fn lists_are_opened_and_a_misspelt_field_is_a_warning() {
        let list = "apiVersion: v1\nkind: PodList\nitems:\n- metadata: {name: web, namespace: ''}\n  \
                    spec: {containers: [{name: app, comand: [serve], args: null}]}";
        let (pods, warnings) = parse(list.as_bytes(), "a").unwrap();
        assert_eq!(pods[0].key().to_string(), "default/web-a");
        assert_eq!(warnings, [r#"line 1: unknown field "spec.containers[0].comand""#]);
    }

    #[test]
    fn a_bad_manifest_is_refused_by_line_and_field() {
        for (right, wrong, complaint) in [
            ("kind: Pod", "kind: Service", "kind Pod"),
            ("name: web", "name: ../web", "metadata.name"),
            ("name: app", "name: ../app", "a container's name"),
            ("[serve]", "serve", "spec.containers[0].command"),
        ] {
            let problem = parse(POD.replace(right, wrong).as_bytes(), "a").unwrap_err();
            assert!(problem.starts_with("line 1: ") && problem.contains(complaint), "{problem}");
        }
    }

    #[test]
    fn a_manifest_that_breaks_keeps_its_pods() {
        let mut manifest = Manifest::default();
        for content in [Ok(POD.into()), Ok(Vec::new()), Ok(b"spec: [".into()), Err("denied".into())]
        {
            manifest.update("web.yaml", content, "a");
            assert_eq!(manifest.pods.len(), 1);
        }
    }
}
