//! Answers VolumeAttachments.

use serde_json::json;
use steadyloop::{Action, Context, Controller, Sources};
use steadyloop_kube::{Api, Client, Error, Informer, ObjectKey, Result};

use crate::requests::{merge_if_unchanged, unless_gone};
use crate::storage::Attachment;

/// Reports every VolumeAttachment as attached, whatever its driver. For clusters with no storage.
pub struct SimulatedAttacher {
    api: Api<Attachment>,
    attachments: Informer<Attachment>,
}

impl SimulatedAttacher {
    /// An attacher for every driver.
    pub fn new(client: &Client) -> Self {
        Self { api: client.api(), attachments: client.informer() }
    }
}

impl Controller for SimulatedAttacher {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        Sources::new().with(self.attachments.keys())
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let attachment = self.attachments.get(key)?;
        if let Some(attachment) =
            attachment.filter(|it| !it.status.attached && !it.meta.is_terminating())
        {
            let patch =
                merge_if_unchanged(&attachment.meta, json!({ "status": { "attached": true } }));
            unless_gone(self.api.patch_status(cx, key, patch))?;
        }
        Ok(Action::Done)
    }
}
