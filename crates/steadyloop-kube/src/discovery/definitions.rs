//! Installing CustomResourceDefinitions.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_core::CustomResourceExt;
use serde_json::{Value, json};
use steadyloop::{Backoff, Context};

use super::storage_schema::make_room_for_all_versions;
use crate::api::{Collection, Patch, retry_on_conflict};
use crate::call::Verb;
use crate::client::Client;
use crate::error::{Error, ErrorKind, Result};
use crate::key::ObjectKey;
use crate::kind::Kind;

const TIMEOUT: Duration = Duration::from_secs(60);

/// Who chooses the storage version of a definition that exists.
#[derive(Clone, Copy, PartialEq)]
enum Storage {
    /// The installed one, unless the version is new and nothing converts it. So an old replica that
    /// installs its version again does not take the storage version back.
    Newest,
    AsGiven,
}

impl Client {
    /// Creates or updates the CustomResourceDefinition of `K`, and waits up to a minute until its
    /// objects are served.
    ///
    /// A definition that exists keeps its other versions and its conversion webhook. With no such
    /// webhook, a version that is new to it becomes the storage version, and the storage version's
    /// schema is given room for the fields of the others, so that none is pruned when it is stored.
    /// If a field's shape rules that out, the call fails.
    pub fn install_crd<K: CustomResourceExt>(&self, cx: &Context) -> Result<()> {
        self.install(cx, serde_json::to_value(K::crd())?, Storage::Newest)
    }

    /// Like [`install_crd`](Self::install_crd), for a definition with several versions, such as
    /// [`merge_crds`](kube_core::crd::merge_crds) makes. Its storage version becomes the server's.
    ///
    /// Versions that it does not list are kept. To retire one, list it as not `served`.
    pub fn install_definition(
        &self,
        cx: &Context,
        definition: &CustomResourceDefinition,
    ) -> Result<()> {
        self.install(cx, serde_json::to_value(definition)?, Storage::AsGiven)
    }

    fn install(&self, cx: &Context, definition: Value, storage: Storage) -> Result<()> {
        let (api_version, plural) = ("apiextensions.k8s.io/v1", "customresourcedefinitions");
        let kind = Kind::cluster(api_version, "CustomResourceDefinition", plural);
        let definitions = Collection::new(self.clone(), kind, false);
        let name: &str = definition["metadata"]["name"].as_str().unwrap_or_default();
        let key = ObjectKey::cluster(name);
        let mut stored = retry_on_conflict(cx, || {
            let mut merged =
                merge(definition.clone(), &installed(cx, &definitions, &key)?, storage);
            make_room_for_all_versions(&mut merged["spec"])
                .map_err(|why| Error::invalid(why).during(format_args!("install {name}")))?;
            definitions.patch(cx, &key, "", Patch::Apply(merged))
        })?;
        let deadline = cx.clock().deadline(TIMEOUT);
        let backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));
        let mut polls = 0;
        while let Err(reason) = established(&serde_json::from_slice(&stored)?) {
            if cx.now() >= deadline {
                return Err(Error::other(reason).during(format_args!("install {name}")));
            }
            polls += 1;
            cx.sleep(backoff.delay(polls, cx.random()))?;
            stored = self.connection.read(cx, &definitions.call(Verb::Get, &key, ""))?;
        }
        Ok(())
    }
}

/// The definition on the server, or null.
fn installed(cx: &Context, definitions: &Collection, key: &ObjectKey) -> Result<Value> {
    let found = match definitions.client.connection.read(cx, &definitions.call(Verb::Get, key, ""))
    {
        // An empty patch reads it for a role that may only patch.
        Err(error) if error.kind() == ErrorKind::Forbidden => {
            definitions.patch(cx, key, "", Patch::Merge(json!({})))
        }
        found => found,
    };
    match found {
        Err(error) if error.is_not_found() => Ok(Value::Null),
        found => Ok(serde_json::from_slice(&found?)?),
    }
}

/// What to apply. `spec.versions` is replaced as a whole, so the apply must list every version, and
/// must fail if another installer has added one since `installed` was read.
fn merge(mut wanted: Value, installed: &Value, storage: Storage) -> Value {
    // No definition has version 1, and an apply that creates does not look at the version.
    let version: &str = installed["metadata"]["resourceVersion"].as_str().unwrap_or("1");
    wanted["metadata"]["resourceVersion"] = version.into();
    let Some(mut versions) = installed["spec"]["versions"].as_array().cloned() else {
        return wanted;
    };
    let given: Vec<Value> = wanted["spec"]["versions"].as_array().cloned().unwrap_or_default();
    let stored_among = |versions: &[Value]| {
        versions.iter().find(|each| each["storage"] == true).map(|each| each["name"].clone())
    };
    let conversion = &installed["spec"]["conversion"];
    if wanted["spec"]["conversion"].is_null() && conversion["strategy"] == "Webhook" {
        wanted["spec"]["conversion"] = conversion.clone();
    }
    let is_converted: bool = wanted["spec"]["conversion"]["strategy"] == "Webhook";
    let is_new = |name: &Value| versions.iter().all(|each| each["name"] != *name);
    let stored = stored_among(&given)
        .filter(|name| storage == Storage::AsGiven || (is_new(name) && !is_converted));
    let stored: Option<Value> = stored.or_else(|| stored_among(&versions));
    for version in given {
        match versions.iter_mut().find(|each| each["name"] == version["name"]) {
            Some(existing) => *existing = version,
            None => versions.push(version),
        }
    }
    for version in &mut versions {
        version["storage"] = (stored.as_ref() == Some(&version["name"])).into();
    }
    wanted["spec"]["versions"] = versions.into();
    wanted
}

/// `Err` holds the reason that the definition is not `Established` yet.
fn established(definition: &Value) -> Result<(), String> {
    let conditions = definition["status"]["conditions"].as_array().map_or(&[][..], Vec::as_slice);
    if conditions
        .iter()
        .any(|condition| condition["type"] == "Established" && condition["status"] == "True")
    {
        return Ok(());
    }
    let failing = conditions.iter().find(|condition| condition["status"] == "False");
    let reason = failing.and_then(|condition| condition["message"].as_str());
    Err(reason.unwrap_or("the server has not established it").to_owned())
}
