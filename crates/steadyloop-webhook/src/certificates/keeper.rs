//! The controller that makes certificates, rotates them, and has the cluster trust them.
//!
//! Every replica runs it, with no leader. Each write names the version that it was computed from,
//! and the Secret is read after the objects that trust it. So no replica can put an older bundle in
//! the place of a newer one.

use std::io;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};
use steadyloop::{Action, Backoff, Config, Context, Controller, Sources, source};
use steadyloop_http::http::Uri;
use steadyloop_kube::{
    Api, Client, DynamicObject, Error, Informer, Kind, Metadata, ObjectKey, Patch, Result,
};

use super::injection::{Trusting, injection};
use super::issue::Keys;
use super::rotation::{FORMAT, Policy, Rotation};
use super::{Serving, controller_config};
use crate::webhooks::Webhooks;

const SECRET_FIELD: &str = "rotation.json";
/// Timers stand still while a machine is suspended, and certificates do not.
const CLOCK_CHECK: Duration = Duration::from_secs(3600);
/// No delay at all would be reported as a spin.
const AT_ONCE: Action = Action::RequeueAfter(Duration::from_millis(1));

pub(crate) struct Keeper {
    secrets: Api<Secret>,
    secret: ObjectKey,
    /// The webhook configurations and the definitions, whose `caBundle`s it sets.
    trusting: Vec<Trusting>,
    /// These only wake it. Each is of one object, so a role can name that object.
    watched: Vec<Informer<Metadata>>,
    policy: Policy,
    serving: Arc<Serving>,
}

impl Keeper {
    pub(crate) fn new(
        webhooks: &Webhooks,
        client: &Client,
        keys: Keys,
        serving: &Arc<Serving>,
    ) -> io::Result<Self> {
        let secret = ObjectKey::new(&webhooks.namespace, &webhooks.secret_name());
        let configurations = webhooks.configurations().map(|(kind, _)| (kind, webhooks.name()));
        let definitions = webhooks
            .conversions
            .iter()
            .map(|each| (Kind::of::<CustomResourceDefinition>(), each.name()));
        let trusting: Vec<(Kind, ObjectKey)> = configurations
            .chain(definitions)
            .map(|(kind, name)| (kind, ObjectKey::cluster(name)))
            .collect();
        let watch = |(kind, key): &(Kind, ObjectKey)| {
            let only_it = format!("metadata.name={}", key.name());
            client.dynamic(kind).within(key.namespace()).fields(&only_it).informer()
        };
        let mut hosts: Vec<String> = vec![webhooks.service_host()];
        hosts.extend(webhooks.url.as_deref().map(host_of).transpose()?);
        Ok(Self {
            secrets: client.api(),
            watched: trusting
                .iter()
                .chain([&(Kind::of::<Secret>(), secret.clone())])
                .map(watch)
                .collect(),
            secret,
            trusting: trusting
                .into_iter()
                .map(|(kind, key)| Trusting::new(client, kind, key))
                .collect(),
            policy: Policy { hosts, lifetime: webhooks.lifetime.as_secs(), keys },
            serving: Arc::clone(serving),
        })
    }

    /// A new Secret is empty, and is filled by the request that a rotation makes. So roles that are
    /// recorded from a short test allow a rotation too.
    fn read_or_create_secret(&self, cx: &Context) -> Result<Secret> {
        if let Some(secret) = self.secrets.get(cx, &self.secret)? {
            return Ok(secret);
        }
        let mut empty = Secret::default();
        empty.metadata.name = Some(self.secret.name().into());
        empty.metadata.namespace = Some(self.secret.namespace().into());
        self.secrets.create(cx, &empty)?.object()
    }

    /// `None` if the Secret is empty or damaged, and so may be overwritten.
    fn rotation_in(&self, secret: &Secret) -> Result<Option<Rotation>> {
        let Some(stored) = secret.data.as_ref().and_then(|data| data.get(SECRET_FIELD)) else {
            return Ok(None);
        };
        let stored: Value = serde_json::from_slice(&stored.0).unwrap_or_default();
        if stored["format"].as_u64().is_some_and(|format| format > FORMAT) {
            return Err(Error::other(format!(
                "the Secret {} is from a newer steadyloop",
                self.secret
            )));
        }
        let rotation = serde_json::from_value(stored).ok().filter(Rotation::is_usable);
        if rotation.is_none() {
            log::warn!("the Secret {} is damaged, so its certificates are replaced", self.secret);
        }
        Ok(rotation)
    }

    fn store(
        &self,
        cx: &Context,
        secret: &Secret,
        rotation: Result<Rotation, rcgen::Error>,
    ) -> Result<Action> {
        let json = ByteString(serde_json::to_vec(&rotation.map_err(Error::other)?)?);
        let patch = json!({
            "metadata": { "resourceVersion": secret.metadata.resource_version },
            "data": { SECRET_FIELD: json },
        });
        self.secrets.patch(cx, &self.secret, Patch::Merge(patch)).map(|_| AT_ONCE)
    }

    fn take_step(&self, cx: &Context) -> Result<Action> {
        let trusting: Vec<Option<DynamicObject>> =
            self.trusting.iter().map(|each| each.read(cx)).collect::<Result<_>>()?;
        let secret: Secret = self.read_or_create_secret(cx)?;
        let now: u64 = cx.wall().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let Some(rotation) = self.rotation_in(&secret)? else {
            return self.store(cx, &secret, Rotation::begin(&self.policy, now));
        };
        self.serving.set_identity(rotation.current.identity().map_err(Error::other)?);

        let bundle = json!(ByteString(rotation.bundle().into_bytes()));
        let patches: Vec<Option<Value>> =
            trusting.into_iter().map(|object| injection(object?, &bundle)).collect();
        let is_trusted: bool = patches.iter().all(Option::is_none);
        match rotation.step(&self.policy, now, is_trusted) {
            Ok(same) if same == rotation => {}
            changed => return self.store(cx, &secret, changed),
        }
        if !is_trusted {
            let inject = |(object, patch): (&Trusting, Option<Value>)| {
                Some(object.inject(cx, patch?, &bundle, now))
            };
            // One that is refused holds up no other.
            let outcomes: Vec<Result<()>> =
                self.trusting.iter().zip(patches).filter_map(inject).collect();
            return outcomes.into_iter().collect::<Result<()>>().map(|()| AT_ONCE);
        }
        if self.policy.is_met_by(&rotation.current) {
            self.serving.set_ready();
        }
        Ok(Action::RequeueAfter(Duration::from_secs(
            rotation.due(&self.policy).saturating_sub(now),
        )))
    }
}

impl Controller for Keeper {
    type Key = ();
    type Error = Error;

    fn config(&self) -> Config {
        controller_config()
            .backoff(Backoff::new(Duration::from_millis(20), Duration::from_secs(30)))
    }

    fn sources(&self) -> Sources<'_, ()> {
        let hourly = Sources::new().with(source::every(CLOCK_CHECK, ()));
        self.watched.iter().fold(hourly, |sources, object| sources.with(object.map(|_| [()])))
    }

    fn reconcile(&self, _: &(), cx: &Context) -> Result<Action> {
        match self.take_step(cx) {
            // Another replica took the step, and the watch will say so.
            Err(error) if error.is_conflict() || error.is_already_exists() => {
                Ok(Action::RequeueAfter(Duration::from_millis(200)))
            }
            outcome => outcome,
        }
    }
}

fn host_of(url: &str) -> io::Result<String> {
    let parsed = url.parse::<Uri>().ok();
    let parsed = parsed.filter(|uri| uri.scheme_str() == Some("https") && uri.path() == "/");
    let host =
        parsed.as_ref().and_then(Uri::host).map(|host| host.trim_matches(['[', ']']).to_owned());
    let shown =
        if url.contains(['@', '?']) { "one with a user or a query" } else { &format!("{url:?}") };
    let why = || format!("the webhooks' URL must be https://HOST[:PORT], not {shown}");
    host.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, why()))
}
