//! What a pod asks for in all, as the scheduler and quotas count it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de};

use crate::Amount;

/// Amounts by the name of their resource, such as `cpu`.
pub type Amounts = BTreeMap<String, Amount>;

/// The `resources` of a container or of a whole pod.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Requirements {
    /// What is set aside for it.
    pub requests: Amounts,
    /// What it may not exceed.
    pub limits: Amounts,
}

/// What counts of one container.
#[derive(Clone, Copy, Debug)]
pub struct ContainerResources<'a> {
    /// Its requests and limits.
    pub resources: &'a Requirements,
    /// Whether it runs for as long as the pod does: any but a plain init container.
    pub lasts: bool,
}

/// The parts of a pod's spec that add up to what it asks for.
#[derive(Clone, Debug)]
pub struct PodResources<'a> {
    /// The init containers in their order, and then the others.
    pub containers: Vec<ContainerResources<'a>>,
    /// `spec.resources`, which overrides the sum of the containers.
    pub whole: &'a Requirements,
    /// `spec.overhead`.
    pub overhead: &'a Amounts,
}

impl PodResources<'_> {
    /// The most that the pod requests at any time.
    pub fn requests(&self) -> Amounts {
        let mut requests = self.peak(|it| &it.requests);
        add(&mut requests, self.overhead);
        requests
    }

    /// The sum of its limits. Overhead counts only where there is a limit.
    pub fn limits(&self) -> Amounts {
        let mut limits = self.peak(|it| &it.limits);
        for (name, limit) in &mut limits {
            *limit += self.overhead.get(name).copied().unwrap_or_default();
        }
        limits
    }

    /// An init container runs alone, but for the sidecars that started before it.
    fn peak(&self, side: fn(&Requirements) -> &Amounts) -> Amounts {
        let (mut lasting, mut peak) = (Amounts::new(), Amounts::new());
        for container in &self.containers {
            if container.lasts {
                add(&mut lasting, side(container.resources));
            } else {
                let mut meanwhile = lasting.clone();
                add(&mut meanwhile, side(container.resources));
                raise(&mut peak, meanwhile);
            }
        }
        raise(&mut lasting, peak);
        lasting.extend(side(self.whole).clone());
        lasting
    }
}

fn add(total: &mut Amounts, more: &Amounts) {
    for (name, amount) in more {
        *total.entry(name.clone()).or_default() += *amount;
    }
}

fn raise(total: &mut Amounts, floor: Amounts) {
    for (name, amount) in floor {
        total.entry(name).and_modify(|it| *it = amount.max(*it)).or_insert(amount);
    }
}

/// From a string, or from the bare number that a manifest may have.
impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written<'a> {
            Text(#[serde(borrow)] Cow<'a, str>),
            Number(serde_json::Number),
        }
        match Written::deserialize(deserializer)? {
            Written::Text(text) => text.parse(),
            Written::Number(number) => number.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}
