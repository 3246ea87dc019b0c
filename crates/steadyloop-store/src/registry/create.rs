//! Create.

use super::write::{Answer, Write, drop_repeated_owners};
use crate::model::{Result, StatusError, Value, key, key_of};
use crate::rules::{Pass, first_phase, validate};

/// No vowels, so that no suffix spells a word.
const SUFFIX_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;

impl Write<'_, '_> {
    pub(super) fn create(&mut self, mut value: Value) -> Result<Answer> {
        let resource = self.resource;
        self.mutate_by_webhooks(&Value::Null, &mut value)?;
        if resource.has_status && resource.builtin_kind() != "Node" {
            value.remove("status");
            self.start_status(&mut value);
        }
        self.track(None, &mut value);
        self.stamp(&mut value["metadata"]);
        if resource.builtin_kind() == "CertificateSigningRequest" {
            self.name_requester(&mut value["spec"]);
        }
        self.admission().create(&mut value)?;
        validate(resource, self.options, None, &value)?;
        self.admission().match_owner(&mut value);
        self.validate_by_webhooks(&Value::Null, &value)?;
        let version = value.at("metadata.resourceVersion").text().parse().unwrap_or(0_u64);
        if version != 0 && !self.request.dry_run {
            let why = "resourceVersion should not be set on objects to be created";
            return Err(StatusError::unclassified(why));
        }
        if self.transaction.get(&resource.id, key_of(&value)).is_some() {
            return Err(StatusError::already_exists(resource, value["metadata"]["name"].text()));
        }
        self.save(None, value)
    }

    /// A built-in kind starts with the zeroes and defaults of its status.
    fn start_status(&self, value: &mut Value) {
        let (kind, mut status) = (self.resource.builtin_kind(), Value::empty_object());
        if kind.is_empty() {
            return;
        }
        self.resource.schema().field("status").conform(&mut status, &Value::Null, Pass::Object);
        status.set("phase", first_phase(kind));
        status.set("lastPhaseTransitionTime", (kind == "PersistentVolume").then_some(self.now));
        value.set("status", status);
    }

    /// Sets the metadata that is the server's to give.
    fn stamp(&self, metadata: &mut Value) {
        if metadata["name"].text().is_empty() && !metadata["generateName"].text().is_empty() {
            let name = self.unused_name(metadata["generateName"].text());
            metadata.set("name", name);
        }
        metadata.set("uid", self.new_uid());
        metadata.set("creationTimestamp", self.now);
        if self.resource.has_generation {
            metadata.set("generation", 1);
        }
        metadata.remove("deletionTimestamp");
        metadata.remove("deletionGracePeriodSeconds");
        drop_repeated_owners(metadata);
    }

    fn unused_name(&self, prefix: &str) -> String {
        let letter = || char::from(SUFFIX_LETTERS[self.options.random.below(SUFFIX_LETTERS.len())]);
        loop {
            let suffix = std::iter::repeat_with(letter).take(SUFFIX_LENGTH);
            let name: String = prefix.chars().take(63 - SUFFIX_LENGTH).chain(suffix).collect();
            let key = key(&self.request.namespace, &name);
            if self.transaction.get(&self.resource.id, key).is_none() {
                return name;
            }
        }
    }

    /// A version 4 UUID.
    fn new_uid(&self) -> String {
        let (high, low) = (self.options.random.next_u64(), self.options.random.next_u64());
        format!(
            "{:08x}-{:04x}-4{:03x}-{:04x}-{:012x}",
            high >> 32,
            (high >> 16) & 0xffff,
            high & 0xfff,
            0x8000 | (low >> 50),
            low & 0xffff_ffff_ffff
        )
    }
}
