//! Decides which faults are injected.
//!
//! Each decision is a hash of the seed, the kind of fault, the site and its count of visits.
//! There is no shared random stream, so removing one fault does not move the others.
//! Shrinking depends on that.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use steadyloop::Random;

use crate::fault::Fault;

/// The most faults in one `advance`, `wait_until` or `settle`, so that faults come to an end.
const FAULT_BUDGET: u32 = 10;
/// Each seed picks one N, and injects at one site in N. A small N makes faults overlap, and a large
/// one saves the budget for late steps.
const ODDS: [u64; 6] = [3, 6, 12, 25, 60, 150];
/// Elections make calls all the time, and would otherwise use up the budget.
const ROUTINE_ODDS_FACTOR: u64 = 4;

/// Identifies one kind of fault on one visit to one site.
pub(crate) type FaultId = u32;

/// All that decides a run: `17`, or `17:1f0c22ab,90be0c11` with only those faults.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RunSpec {
    pub(crate) seed: u64,
    pub(crate) only: Option<Vec<FaultId>>,
}

/// Which kinds of fault a seed may choose.
#[derive(Clone, Debug, Default)]
pub(crate) struct FaultFilter {
    pub(crate) only: Option<Vec<Fault>>,
    pub(crate) except: Vec<Fault>,
}

/// A call or step at which a fault can be injected.
#[derive(Clone, Copy)]
pub(crate) struct FaultSite {
    pub(crate) hash: u64,
    /// Whether it is visited even when the controllers are idle, as a lease renewal is.
    pub(crate) is_routine: bool,
}

/// A fault that was chosen for injection, with a generator for its details, such as its duration.
pub(crate) struct InjectedFault {
    pub(crate) fault: Fault,
    pub(crate) random: Random,
    id: FaultId,
}

pub(crate) struct FaultInjector {
    spec: RunSpec,
    allowed: FaultFilter,
    budget: u32,
    visits: HashMap<u64, u64>,
    pub(crate) injected: Vec<(FaultId, Fault)>,
    /// Every write after which a process could have crashed.
    pub(crate) crash_points: Vec<FaultId>,
}

impl FaultInjector {
    pub(crate) fn new(spec: RunSpec, allowed: FaultFilter) -> Self {
        let (injected, crash_points) = (Vec::new(), Vec::new());
        Self { spec, allowed, budget: 0, visits: HashMap::new(), injected, crash_points }
    }

    pub(crate) fn reset_budget(&mut self) {
        self.budget = FAULT_BUDGET;
    }

    /// A number that depends on the seed, on `site`, and on how often that has been visited.
    pub(crate) fn peek(&self, site: u64) -> u64 {
        mix(mix(self.spec.seed, site), self.visits.get(&site).copied().unwrap_or(0))
    }

    pub(crate) fn visit(&mut self, site: u64) -> u64 {
        let number = self.peek(site);
        *self.visits.entry(site).or_default() += 1;
        number
    }

    /// Decides whether to inject `fault` here. It is counted only when [confirmed](Self::confirm).
    pub(crate) fn roll(&mut self, fault: Fault, site: FaultSite) -> Option<InjectedFault> {
        let kind = hash(fault.name());
        let number = self.visit(mix(site.hash, kind));
        let id = (number >> 32) as FaultId;
        if fault == Fault::Crash && !site.is_routine {
            self.crash_points.push(id);
        }
        let is_injected = match &self.spec.only {
            Some(only) => only.contains(&id),
            None if self.budget == 0 || !self.allowed.has(fault) => false,
            None => self.odds(kind, site).is_some_and(|odds| number.is_multiple_of(odds)),
        };
        is_injected.then(|| InjectedFault { fault, random: Random::seeded(number), id })
    }

    pub(crate) fn confirm(&mut self, injected: &InjectedFault) {
        self.budget = self.budget.saturating_sub(1);
        self.injected.push((injected.id, injected.fault));
    }

    /// Each seed leaves out half of the kinds, since one kind often masks the bugs of another.
    fn odds(&self, kind: u64, site: FaultSite) -> Option<u64> {
        let odds = ODDS[(mix(self.spec.seed, 0) % ODDS.len() as u64) as usize];
        let factor = if site.is_routine { ROUTINE_ODDS_FACTOR } else { 1 };
        mix(self.spec.seed, kind).is_multiple_of(2).then_some(odds * factor)
    }
}

impl FaultFilter {
    fn has(&self, fault: Fault) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(&fault)) && !self.except.contains(&fault)
    }
}

impl InjectedFault {
    /// Up to `max`, with short durations as likely as long ones.
    pub(crate) fn duration(&self, max: Duration) -> Duration {
        let scale = [1, 1, 10, 100][self.random.below(4)];
        let millis = self.random.below((max / scale).as_millis() as usize);
        Duration::from_millis(1 + millis as u64)
    }
}

impl RunSpec {
    pub(crate) fn with_only(&self, faults: &[FaultId]) -> Self {
        Self { seed: self.seed, only: Some(faults.to_vec()) }
    }
}

impl fmt::Display for RunSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(only) = &self.only else {
            return write!(f, "{}", self.seed);
        };
        let ids: Vec<String> = only.iter().map(|id| format!("{id:08x}")).collect();
        write!(f, "{}:{}", self.seed, ids.join(","))
    }
}

impl FromStr for RunSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = |_| format!("{text:?} is not a replay, such as 17 or 17:1f0c22ab,90be0c11");
        let (seed, only) =
            text.split_once(':').map_or((text, None), |(seed, ids)| (seed, Some(ids)));
        let ids = |only: &str| -> Result<Vec<FaultId>, _> {
            only.split_terminator(',').map(|id| FaultId::from_str_radix(id, 16)).collect()
        };
        let only = only.map(ids).transpose().map_err(wrong)?;
        Ok(Self { seed: seed.parse().map_err(wrong)?, only })
    }
}

/// FNV-1a. The standard library's hasher may change between releases, and a seed must not.
pub(crate) fn hash(text: &str) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}

/// Combines two numbers through SplitMix64's finalizer.
pub(crate) fn mix(first: u64, second: u64) -> u64 {
    let golden = 0x9e37_79b9_7f4a_7c15_u64;
    let mut bits = first.wrapping_mul(golden).rotate_left(23) ^ second.wrapping_add(golden);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
