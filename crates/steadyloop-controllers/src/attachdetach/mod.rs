//! Attaches CSI volumes to the nodes whose pods need them, through VolumeAttachments.
//!
//! The key is the volume, so one operation at a time runs for each.

mod plan;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use sha2::{Digest, Sha256};
use steadyloop::{Action, Context, Controller, Sources};
use steadyloop_kube::{Client, Delete, Error, Index, Informer, Kind, ObjectKey, Recorder, Result};

use crate::node::{AttachedVolume, Node};
use crate::pod::{Pod, by_claim, by_node};
use crate::requests::{create, merge_if_unchanged, unless_gone};
use crate::storage::{Attachment, Claim, CsiSource, Volume};
use crate::view::{Spec, View};
use crate::workload::excuse_conflict;
use plan::{Actual, Link, Step, plan};

const STALE_CACHE_WAIT: Duration = Duration::from_secs(1);

type Driver = View<DriverSpec, IgnoredAny>;

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DriverSpec {
    attach_required: Option<bool>,
}

impl Spec for DriverSpec {
    fn kind() -> Kind {
        Kind::cluster("storage.k8s.io/v1", "CSIDriver", "csidrivers")
    }
}

/// Creates and deletes the VolumeAttachments of CSI volumes, and lists them in each Node's status.
pub struct AttachDetachController {
    client: Client,
    recorder: Recorder,
    pods: Informer<Pod>,
    pods_on: Index<Box<str>, Pod>,
    mounting: Index<ObjectKey, Pod>,
    nodes: Informer<Node>,
    reporting: Index<String, Node>,
    claims: Informer<Claim>,
    volumes: Informer<Volume>,
    named: Index<String, Volume>,
    drivers: Informer<Driver>,
    attachments: Informer<Attachment>,
    attachments_of: Index<ObjectKey, Attachment>,
    /// For each volume, the nodes that have it and no longer need it.
    unwanted_since: Mutex<BTreeMap<ObjectKey, BTreeMap<String, Instant>>>,
    /// For each volume, the UIDs of attachments whose deletion may still land. They are not used again.
    detaches_in_doubt: Mutex<BTreeMap<ObjectKey, BTreeSet<Box<str>>>>,
}

/// One volume on one node.
#[derive(Default)]
struct Site {
    node: Option<Arc<Node>>,
    pods: Vec<Arc<Pod>>,
    attachment: Option<Arc<Attachment>>,
    is_detach_in_doubt: bool,
}

/// What a Node's status calls the volume.
fn unique_name(csi: &CsiSource) -> String {
    format!("kubernetes.io/csi/{}^{}", csi.driver, csi.volume_handle)
}

/// The kubelet works out the same name.
fn attachment_name(csi: &CsiSource, node: &str) -> String {
    let digest = Sha256::digest([&csi.volume_handle, &csi.driver, node].concat());
    digest.iter().fold("csi-".to_owned(), |name, byte| name + &format!("{byte:02x}"))
}

impl Site {
    fn link(&self, name: &str, unwanted_for: Duration) -> Link {
        let has = |test: &dyn Fn(&Node) -> bool| self.node.as_deref().is_some_and(test);
        let actual = match &self.attachment {
            None => Actual::Detached,
            Some(it) if it.meta.is_terminating() => Actual::Detaching,
            Some(it) if it.status.attached => Actual::Attached,
            Some(_) => Actual::Attaching,
        };
        Link {
            is_wanted: !self.pods.is_empty() && self.node.is_some() && !self.is_detach_in_doubt,
            actual,
            is_reported: has(&|node| node.status.volumes_attached.iter().any(|it| it.name == name)),
            is_mounted: has(&|node| node.status.volumes_in_use.iter().any(|it| it == name)),
            is_node_ready: has(&Node::is_ready),
            is_node_out_of_service: has(&Node::is_out_of_service),
            unwanted_for,
        }
    }
}

impl AttachDetachController {
    /// A controller for every CSI PersistentVolume.
    pub fn new(client: &Client, recorder: &Recorder) -> Self {
        let (pods, nodes, volumes, attachments) =
            (client.informer(), client.informer(), client.informer(), client.informer());
        Self {
            client: client.clone(),
            recorder: recorder.named("attachdetach-controller"),
            pods_on: by_node(&pods),
            mounting: by_claim(&pods),
            pods,
            reporting: nodes.index(|node: &Node| {
                Vec::from_iter(node.status.volumes_attached.iter().map(|it| it.name.clone()))
            }),
            nodes,
            claims: client.informer(),
            named: volumes.index(|volume: &Volume| volume.spec.csi.as_ref().map(unique_name)),
            volumes,
            drivers: client.informer(),
            attachments_of: attachments.index(Attachment::volume),
            attachments,
            unwanted_since: Mutex::default(),
            detaches_in_doubt: Mutex::default(),
        }
    }

    fn volumes_of(&self, pod: &Pod) -> Vec<ObjectKey> {
        pod.claims().filter_map(|claim| self.claims.get(&claim).ok()??.volume()).collect()
    }

    fn volumes_on(&self, node: &Node) -> Vec<ObjectKey> {
        let attached = node.status.volumes_attached.iter().map(|it| &it.name);
        let named = attached
            .chain(&node.status.volumes_in_use)
            .flat_map(|it| self.named.get(it).unwrap_or_default());
        named.map(|volume| volume.meta.key.clone()).collect()
    }

    /// Every node that needs the volume, has it, or says that it has.
    fn sites(&self, volume: &Volume, csi: &CsiSource) -> Result<BTreeMap<String, Site>> {
        let mut sites: BTreeMap<String, Site> = BTreeMap::new();
        let driver = self.drivers.get(&ObjectKey::cluster(&csi.driver))?;
        let is_attachable = driver.is_none_or(|it| it.spec.attach_required != Some(false));
        if let Some(claim) = volume.claim().filter(|_| is_attachable)
            && self
                .claims
                .get(&claim)?
                .is_some_and(|it| it.volume().as_ref() == Some(&volume.meta.key))
        {
            for pod in self
                .mounting
                .get(&claim)?
                .into_iter()
                .filter(|it| it.node().is_some() && !it.is_finished())
            {
                sites.entry(pod.spec.node_name.to_string()).or_default().pods.push(pod);
            }
        }
        let attachments: Vec<Arc<Attachment>> = self.attachments_of.get(&volume.meta.key)?;
        let in_doubt: BTreeSet<Box<str>> = self.still_in_doubt(&volume.meta.key, &attachments);
        for attachment in attachments {
            let site: &mut Site = sites.entry(attachment.spec.node_name.clone()).or_default();
            site.is_detach_in_doubt = in_doubt.contains(&attachment.meta.uid);
            site.attachment = Some(attachment);
        }
        for node in self.reporting.get(&unique_name(csi))? {
            sites.entry(node.meta.name().to_owned()).or_default();
        }
        for (name, site) in &mut sites {
            site.node = self.nodes.get(&ObjectKey::cluster(name))?;
        }
        sites.retain(|_, site| {
            site.attachment.is_some()
                || site.node.as_ref().is_some_and(|it| it.has_managed_attachments())
        });
        Ok(sites)
    }

    /// Forgets the deletions in doubt whose attachments have gone, and gives the others.
    fn still_in_doubt(
        &self,
        volume: &ObjectKey,
        attachments: &[Arc<Attachment>],
    ) -> BTreeSet<Box<str>> {
        let mut all = self.detaches_in_doubt.lock();
        let mut uids: BTreeSet<Box<str>> = all.remove(volume).unwrap_or_default();
        uids.retain(|uid| attachments.iter().any(|attachment| attachment.meta.uid == *uid));
        all.extend((!uids.is_empty()).then(|| (volume.clone(), uids.clone())));
        uids
    }

    fn attach(&self, cx: &Context, volume: &Volume, csi: &CsiSource, node: &str) -> Result<()> {
        let spec = json!({ "attacher": csi.driver, "nodeName": node, "source": { "persistentVolumeName": volume.meta.name() } });
        create::<Attachment>(
            cx,
            &self.client,
            json!({ "metadata": { "name": attachment_name(csi, node) }, "spec": spec }),
        )
    }

    /// Its condition also proves that the node had not begun to use the volume.
    fn report(&self, cx: &Context, node: &Node, name: &str, is_attached: bool) -> Result<()> {
        let mut listed = node.status.volumes_attached.clone();
        listed.retain(|it| it.name != name);
        listed.extend(
            is_attached
                .then(|| AttachedVolume { name: name.to_owned(), device_path: String::new() }),
        );
        let patch =
            json!({ "status": { "volumesAttached": Some(listed).filter(|it| !it.is_empty()) } });
        unless_gone(self.client.api::<Node>().patch_status(
            cx,
            &node.meta.key,
            merge_if_unchanged(&node.meta, patch),
        ))
    }

    /// Returns false if the server knows better than the cache what the node has mounted.
    fn detach(&self, cx: &Context, site: &Site, attachment: &Attachment) -> Result<bool> {
        let stored =
            self.client.api::<Node>().get(cx, &ObjectKey::cluster(&attachment.spec.node_name))?;
        if stored.as_ref().map(|it| &it.status.volumes_in_use)
            != site.node.as_ref().map(|it| &it.status.volumes_in_use)
        {
            return Ok(false);
        }
        let options = Delete::new().if_uid(&attachment.meta.uid);
        let deleted =
            self.client.api::<Attachment>().delete_with(cx, &attachment.meta.key, &options);
        if let (Err(error), Some(volume)) = (&deleted, attachment.volume())
            && error.status().is_none_or(|status| status.code >= 500)
        {
            self.detaches_in_doubt
                .lock()
                .entry(volume)
                .or_default()
                .insert(attachment.meta.uid.clone());
        }
        deleted.map(|_| true)
    }

    fn time_unwanted(
        &self,
        cx: &Context,
        key: &ObjectKey,
        sites: &BTreeMap<String, Site>,
    ) -> BTreeMap<String, Instant> {
        let mut all = self.unwanted_since.lock();
        let known = all.remove(key).unwrap_or_default();
        let unwanted = sites.iter().filter(|(_, site)| site.pods.is_empty());
        let since: BTreeMap<_, _> = unwanted
            .map(|(node, _)| (node.clone(), known.get(node).copied().unwrap_or_else(|| cx.now())))
            .collect();
        all.extend((!since.is_empty()).then(|| (key.clone(), since.clone())));
        since
    }

    fn warn(&self, cx: &Context, site: &Site, message: &str) {
        site.pods
            .iter()
            .for_each(|pod| self.recorder.warning(cx, &**pod, "FailedAttachVolume", message));
    }

    fn sync(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let volume = self.volumes.get(key)?;
        let Some((volume, csi)) =
            volume.as_deref().and_then(|it| Some((it, it.spec.csi.as_ref()?)))
        else {
            self.unwanted_since.lock().remove(key);
            self.detaches_in_doubt.lock().remove(key);
            return Ok(Action::Done);
        };
        let (name, sites) = (unique_name(csi), self.sites(volume, csi)?);
        let unwanted_since = self.time_unwanted(cx, key, &sites);
        let is_exclusive = !volume.spec.access_modes.iter().any(|mode| mode.ends_with("Many"));
        let mut is_taken = is_exclusive && sites.values().any(|site| site.attachment.is_some());
        let mut waits = Vec::new();
        for (node, site) in &sites {
            let unwanted_for = unwanted_since
                .get(node)
                .map_or(Duration::ZERO, |since| cx.now().saturating_duration_since(*since));
            match (plan(site.link(&name, unwanted_for), is_taken), &site.node, &site.attachment) {
                (Step::Attach, ..) => {
                    self.attach(cx, volume, csi, node)?;
                    is_taken = is_exclusive;
                }
                (Step::AwaitOtherNode, ..) => {
                    self.warn(
                        cx,
                        site,
                        &format!("Multi-Attach error for volume \"{key}\": another node has it"),
                    );
                }
                (Step::Report, Some(node), _) => {
                    self.report(cx, node, &name, true)?;
                    let message = format!("AttachVolume.Attach succeeded for volume \"{key}\"");
                    site.pods.iter().for_each(|pod| {
                        self.recorder.normal(cx, &**pod, "SuccessfulAttachVolume", &message)
                    });
                }
                (Step::Unreport, Some(node), _) => self.report(cx, node, &name, false)?,
                (Step::AwaitUnmount(left), ..) => waits.extend(left),
                (Step::Detach, _, Some(attachment)) => {
                    waits.extend((!self.detach(cx, site, attachment)?).then_some(STALE_CACHE_WAIT));
                }
                (_, _, attachment) => {
                    if let Some(error) =
                        attachment.as_ref().and_then(|it| it.status.attach_error.as_ref())
                    {
                        self.warn(
                            cx,
                            site,
                            &format!(
                                "AttachVolume.Attach failed for volume \"{key}\": {}",
                                error.message
                            ),
                        );
                    }
                }
            }
        }
        Ok(waits.into_iter().min().map_or(Action::Done, Action::RequeueAfter))
    }
}

impl Controller for AttachDetachController {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        let nodes = self.nodes.map_changes(|change| {
            let mut keys: BTreeSet<_> =
                change.objects().flat_map(|node| self.volumes_on(node)).collect();
            let [before, after] =
                [change.before(), change.after()].map(|it| it.map(Node::has_managed_attachments));
            if before != after {
                let pods = self.pods_on.get(change.key().name()).unwrap_or_default();
                keys.extend(pods.iter().flat_map(|pod| self.volumes_of(pod)));
            }
            keys
        });
        let every_volume = |_: &Driver| {
            self.volumes.list().unwrap_or_default().into_iter().map(|it| it.meta.key.clone())
        };
        Sources::new()
            .with(self.volumes.keys())
            .with(self.claims.map(Claim::volume))
            .with(self.pods.map_changes_if(
                |change| change.objects().any(|pod| pod.claims().next().is_some()),
                |change| Vec::from_iter(change.objects().flat_map(|pod| self.volumes_of(pod))),
            ))
            .with(self.attachments.map(Attachment::volume))
            .with(self.drivers.map(every_volume))
            .with(nodes)
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        // A kubelet writes its Node too.
        excuse_conflict(self.sync(key, cx))
    }
}
