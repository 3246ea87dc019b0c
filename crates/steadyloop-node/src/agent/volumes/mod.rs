//! The volume manager: brings the folders on disk into line with the pods on the roster.
//!
//! A pod starts once its volumes have been whole, and their files follow the API from then on. The
//! folder of a pod that is gone is removed, even if it went while no agent ran.

mod files;
mod mounts;
mod sources;

use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Volume};
use steadyloop::{Action, Backoff, BoxError, Config, Context, Controller, Source, Sources, source};
use steadyloop_kube::{Client, Index, Informer, Object, ObjectKey, Recorder};

use super::api_pods::mirrored;
use super::folders::create_private;
use super::roster::Roster;
use super::tenant::Tenant;
pub(super) use mounts::link_mounts;
use sources::Contents;
pub(super) use sources::{config_data, secret_data};

const SWEEP_PERIOD: Duration = Duration::from_secs(60);

/// Its keys are pods' UIDs.
pub(super) struct Volumes {
    roster: Arc<Roster>,
    pods: Informer<Pod>,
    by_uid: Index<String, Pod>,
    claims: Informer<PersistentVolumeClaim>,
    contents: Contents,
    recorder: Recorder,
}

pub(super) fn volumes_of(pod: &Pod) -> impl Iterator<Item = &Volume> {
    pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten())
}

/// Whether a volume is a plain empty folder, which needs nothing from the API. The agent issues no
/// service account tokens, so the volume that a real server adds for one counts too.
pub(super) fn is_plain(volume: &Volume) -> bool {
    volume.empty_dir.is_some()
        || volume.name.starts_with("kube-api-access-")
        || *volume == Volume { name: volume.name.clone(), ..Volume::default() }
}

/// The UID under which the node knows a pod of the API.
fn local_uid(pod: &Pod) -> [String; 1] {
    [mirrored(pod).unwrap_or(pod.uid()).to_owned()]
}

impl Volumes {
    pub(super) fn new(
        roster: Arc<Roster>,
        client: &Client,
        pods: Informer<Pod>,
        recorder: &Recorder,
    ) -> Self {
        let contents = Contents { config_maps: client.informer(), secrets: client.informer() };
        let (by_uid, claims) = (pods.index(local_uid), client.informer());
        Self { roster, pods, by_uid, claims, contents, recorder: recorder.clone() }
    }

    fn set_up(&self, tenant: &Tenant, pod: &Pod, volume: &Volume) -> Result<(), BoxError> {
        let folder = self.roster.folder.in_pod(&tenant.id.uid, "volumes", &volume.name)?;
        let key = &tenant.id.key;
        let claim = volume.persistent_volume_claim.as_ref().map(|it| it.claim_name.clone());
        let own_claim =
            volume.ephemeral.as_ref().map(|_| format!("{}-{}", key.name(), volume.name));
        match claim.or(own_claim) {
            Some(claim) => self.link_claim(&key.sibling(&claim), &folder),
            None => Ok(files::make_equal(&folder, &self.contents.of(tenant, pod, volume)?)?),
        }
    }

    fn link_claim(&self, key: &ObjectKey, link: &Path) -> Result<(), BoxError> {
        if !link.is_symlink() {
            let claim = self.claims.get(key)?.ok_or_else(|| format!("there is no claim {key}"))?;
            let folder = self.roster.folder.claim(claim.uid())?;
            [&folder, link.parent().unwrap_or(link)].into_iter().try_for_each(create_private)?;
            symlink(folder, link)?;
        }
        Ok(())
    }

    /// Queues the pods that could be using an object that changes.
    fn users_of<K: Object>(&self, informer: &Informer<K>) -> Source<'_, String> {
        informer.map_changes(|change| {
            let mut tenants = self.roster.tenants();
            tenants.retain(|tenant| {
                tenant.id.key.namespace() == change.key().namespace()
                    && !volumes_of(&tenant.pod()).all(is_plain)
            });
            tenants.into_iter().map(|tenant| tenant.id.uid.clone())
        })
    }
}

impl Controller for Volumes {
    type Key = String;
    type Error = BoxError;

    fn config(&self) -> Config {
        (Config::new().name(format!("{}-volumes", self.roster.node)).sync_timeout(Duration::MAX))
            .backoff(Backoff::new(Duration::from_millis(500), SWEEP_PERIOD))
    }

    fn sources(&self) -> Sources<'_, String> {
        Sources::new()
            .with(self.roster.wake_volumes.source().named("local pods"))
            .with(source::poll(SWEEP_PERIOD, |_| self.roster.folder.pods()).named("folders"))
            .with(self.pods.map(local_uid))
            .with(self.users_of(&self.claims))
            .with(self.users_of(&self.contents.config_maps))
            .with(self.users_of(&self.contents.secrets))
    }

    fn reconcile(&self, uid: &String, cx: &Context) -> Result<Action, BoxError> {
        let Some(tenant) = self.roster.tenant_with(uid) else {
            if self.by_uid.get(uid)?.is_empty() {
                self.roster.discard_folder(uid)?;
            }
            return Ok(Action::Done);
        };
        if tenant.deadline().is_some() || tenant.outlook().is_some_and(|it| it.phase.is_final()) {
            return Ok(Action::Done);
        }
        let pod = tenant.pod();
        let mut outcome = Ok(Action::Done);
        for volume in volumes_of(&pod).filter(|volume| !is_plain(volume)) {
            if let Err(error) = self.set_up(&tenant, &pod, volume) {
                let problem = format!("volume {}: {error}", volume.name);
                self.recorder.warning(cx, &*pod, "FailedMount", &problem);
                outcome = Err(format!("pod {}, {problem}", tenant.id.key).into());
            }
        }
        outcome.inspect(|_| tenant.mark_volumes_ready())
    }
}
