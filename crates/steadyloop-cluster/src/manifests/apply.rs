//! Writing manifests to a store, and putting its refusals in the manifests' terms.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use steadyloop_store::http::header::{CONTENT_TYPE, WARNING};
use steadyloop_store::http::{HeaderValue, Request};
use steadyloop_store::{LenientApply, Resource, Store};

use super::{MOST_PROBLEMS, Manifest, Manifests, Origin};
use crate::error::{Error, ErrorKind};
use crate::rest;

/// One pass over the manifests.
struct Pass<'a> {
    store: &'a Store,
    resources: Vec<Arc<Resource>>,
    /// Where each object's path was last written from.
    seen: BTreeMap<String, &'a Origin>,
    warnings: Vec<String>,
    problems: Vec<String>,
}

impl Manifests {
    /// Applies every object that the store takes, and gives the warnings or the refusals.
    pub(crate) fn apply_to(&self, store: &Store) -> Result<Vec<String>, Error> {
        let mut pass = Pass {
            store,
            resources: Vec::new(),
            seen: BTreeMap::new(),
            warnings: self.warnings.clone(),
            problems: Vec::new(),
        };
        for manifest in &self.objects {
            if pass.problems.len() >= MOST_PROBLEMS {
                break;
            }
            if let Err(causes) = pass.apply(manifest) {
                pass.problems.extend(causes.iter().map(|cause| format!("{manifest}: {cause}")));
            }
        }
        if pass.problems.is_empty() {
            return Ok(pass.warnings);
        }
        // A key that is given twice is often why a field is missing.
        pass.problems.extend_from_slice(&self.warnings);
        Err(Error::new(ErrorKind::Manifests, pass.problems))
    }

    /// A warning for each object of whose API version and kind `remark` has something to say.
    pub(crate) fn remarks(&self, remark: impl Fn(&str, &str) -> Option<String>) -> Vec<String> {
        let about = |manifest: &Manifest| {
            let remark = remark(manifest.text("/apiVersion"), manifest.kind())?;
            Some(format!("{manifest}: {remark}"))
        };
        self.objects.iter().filter_map(about).collect()
    }
}

impl<'a> Pass<'a> {
    fn apply(&mut self, manifest: &'a Manifest) -> Result<(), Vec<String>> {
        let resource = self.resource(manifest).map_err(|cause| vec![cause])?;
        let namespace = match manifest.text("/metadata/namespace") {
            _ if !resource.is_namespaced() => "",
            "" => "default",
            namespace => namespace,
        };
        let name = manifest.name();
        let path = rest::path(resource.api_version(), namespace, resource.plural(), name);
        let request = if name.is_empty() {
            Request::post(path).header(CONTENT_TYPE, "application/json")
        } else {
            if let Some(earlier) = self.seen.insert(path.clone(), &manifest.origin) {
                self.warnings.push(format!("{manifest}: replaces the one at {earlier}"));
            }
            Request::patch(path + "?fieldManager=steadyloop&force=true")
                .extension(LenientApply)
                .header(CONTENT_TYPE, "application/apply-patch+yaml")
        };
        let request = (request.body(manifest.value.to_string().into_bytes()))
            .map_err(|_| vec!["its name or namespace is too long".to_owned()])?;
        let response = rest::send(self.store, &request);
        let warnings = response.headers().get_all(WARNING).iter().filter_map(warning_text);
        if response.status().is_success() {
            self.warnings.extend(warnings.map(|warning| format!("{manifest}: {warning}")));
            return Ok(());
        }
        // A misspelt field is often why a required one is missing.
        Err(causes(response.body()).into_iter().chain(warnings).collect())
    }

    fn resource(&mut self, manifest: &Manifest) -> Result<Arc<Resource>, String> {
        let (api_version, kind) = (manifest.text("/apiVersion"), manifest.kind());
        let is_it = |it: &&Arc<Resource>| it.api_version() == api_version && it.kind() == kind;
        if !self.resources.iter().any(|it| is_it(&it)) {
            // An earlier manifest may have defined it.
            self.resources = self.store.resources();
        }
        let found = self.resources.iter().find(is_it).cloned();
        found.ok_or_else(|| self.why_not_served(api_version, kind))
    }

    fn why_not_served(&self, api_version: &str, kind: &str) -> String {
        let alike = self.resources.iter().filter(|it| it.kind().eq_ignore_ascii_case(kind));
        // The best guess is one in the same group, and of those the newest.
        let group = |api_version: &str| api_version.split('/').next().map(str::to_owned);
        match alike.max_by_key(|it| {
            (group(it.api_version()) == group(api_version), it.api_version().to_owned())
        }) {
            Some(served) if served.kind() != kind => {
                format!("the kind is spelt {}", served.kind())
            }
            Some(served) => {
                format!("{kind} is not served in {api_version}; use {}", served.api_version())
            }
            None if kind == "PodSecurityPolicy" => {
                "the kind was removed from Kubernetes; use Pod Security Admission".to_owned()
            }
            None => format!(
                "there is no kind {kind} in {api_version}; \
                 if it is a custom one, add its CustomResourceDefinition"
            ),
        }
    }
}

/// One line for each field at fault, or else the whole message.
fn causes(status: &[u8]) -> Vec<String> {
    let status: Value = serde_json::from_slice(status).unwrap_or_default();
    let about_field = |cause: &Value| {
        Some(format!("{}: {}", cause["field"].as_str()?, cause["message"].as_str()?))
    };
    let causes = status["details"]["causes"].as_array().into_iter().flatten();
    let causes: Vec<_> = causes.filter_map(about_field).collect();
    if !causes.is_empty() {
        return causes;
    }
    let message = status["message"].as_str().unwrap_or("refused");
    if status["reason"] == "NotFound" && status["details"]["kind"] == "namespaces" {
        return vec![format!("{message}; add a Namespace to the manifests")];
    }
    vec![message.to_owned()]
}

/// The text of `299 - "text"`, which is quoted as JSON would quote it.
fn warning_text(header: &HeaderValue) -> Option<String> {
    serde_json::from_slice(header.as_bytes().strip_prefix(b"299 - ")?).ok()
}
