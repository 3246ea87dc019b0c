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

/// All that decides a run: `17`, or `17:1f0c22ab,90be0c11` with only those faults, or `17::1,3` with
/// no fault and without those steps of a generated scenario.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RunSpec {
    pub(crate) seed: u64,
    pub(crate) only: Option<Vec<FaultId>>,
    /// Sorted. Steps are counted from 1.
    pub(crate) skipped: Vec<u32>,
}

/// Which kinds of fault a seed may choose.
#[derive(Clone, Debug, Default)]
pub(crate) struct FaultFilter {
    pub(crate) only: Option<Vec<Fault>>,
    pub(crate) opted_in: Vec<Fault>,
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
    injection: Injection,
}

/// A fault, and where it was or could have been injected.
#[derive(Clone, Copy)]
pub(crate) struct Injection {
    pub(crate) id: FaultId,
    pub(crate) fault: Fault,
}

pub(crate) struct FaultInjector {
    spec: RunSpec,
    /// The seed, mixed with the variant and the optional step if there are any.
    salt: u64,
    schedule_seed: u64,
    allowed: FaultFilter,
    budget: u32,
    visits: HashMap<u64, u64>,
    pub(crate) injected: Vec<Injection>,
    /// In a run with chosen faults, the others that it could have had, apart from routine ones.
    pub(crate) candidates: Vec<Injection>,
    pub(crate) optional_steps: u32,
    pub(crate) is_paused: bool,
}

impl FaultInjector {
    pub(crate) fn new(spec: RunSpec, schedule_seed: u64, allowed: FaultFilter) -> Self {
        Self {
            spec,
            salt: schedule_seed,
            schedule_seed,
            allowed,
            budget: 0,
            visits: HashMap::new(),
            injected: Vec::new(),
            candidates: Vec::new(),
            optional_steps: 0,
            is_paused: false,
        }
    }

    pub(crate) fn reset_budget(&mut self) {
        self.budget = FAULT_BUDGET;
    }

    /// Visits are counted anew, so that leaving out one step does not move the faults of the next.
    pub(crate) fn begin_optional_step(&mut self) -> Option<Random> {
        self.optional_steps += 1;
        let step: u32 = self.optional_steps;
        self.salt = mix(self.schedule_seed, step.into());
        self.visits.clear();
        let is_taken: bool = !self.spec.skipped.contains(&step);
        is_taken.then(|| Random::seeded(mix(self.spec.seed, step.into())))
    }

    /// A number that depends on the seed, on `site`, and on how often that has been visited.
    pub(crate) fn peek(&self, site: u64) -> u64 {
        mix(mix(self.salt, site), self.visits.get(&site).copied().unwrap_or(0))
    }

    pub(crate) fn visit(&mut self, site: u64) -> u64 {
        let number = self.peek(site);
        *self.visits.entry(site).or_default() += 1;
        number
    }

    /// False only if this run will never inject `fault`. A replay names its faults by place alone.
    pub(crate) fn may_inject(&self, fault: Fault) -> bool {
        match &self.spec.only {
            _ if self.is_paused => false,
            Some(only) => !only.is_empty(),
            None => self.allowed.has(fault) && self.is_chosen(fault),
        }
    }

    pub(crate) fn has_budget(&self) -> bool {
        self.budget > 0 || self.spec.only.is_some()
    }

    /// Decides whether to inject `fault` here. It is counted only when [confirmed](Self::confirm).
    pub(crate) fn roll(&mut self, fault: Fault, site: FaultSite) -> Option<InjectedFault> {
        // A run with no faults still lists the writes after which it could crash.
        let is_listed: bool = fault == Fault::Crash && !self.is_paused && self.spec.only.is_some();
        if !is_listed && !self.may_inject(fault) {
            return None;
        }
        let number: u64 = self.visit(mix(site.hash, hash(fault.name())));
        let injection = Injection { id: (number >> 32) as FaultId, fault };
        let is_injected = match &self.spec.only {
            Some(only) => {
                self.candidates.extend((!site.is_routine).then_some(injection));
                only.contains(&injection.id)
            }
            None => self.budget > 0 && number.is_multiple_of(self.odds(site)),
        };
        is_injected.then(|| InjectedFault { fault, random: Random::seeded(number), injection })
    }

    pub(crate) fn confirm(&mut self, injected: &InjectedFault) {
        self.budget = self.budget.saturating_sub(1);
        self.injected.push(injected.injection);
    }

    /// Each seed leaves out half of the kinds, since one kind often masks the bugs of another.
    fn is_chosen(&self, fault: Fault) -> bool {
        mix(self.spec.seed, hash(fault.name())).is_multiple_of(2)
    }

    fn odds(&self, site: FaultSite) -> u64 {
        let odds = ODDS[(mix(self.spec.seed, 0) % ODDS.len() as u64) as usize];
        if site.is_routine { odds * ROUTINE_ODDS_FACTOR } else { odds }
    }
}

impl FaultFilter {
    fn has(&self, fault: Fault) -> bool {
        let is_named = |only: &Vec<Fault>| only.contains(&fault);
        let is_default: bool = !Fault::OPT_IN.contains(&fault);
        (self.only.as_ref().map_or(is_default, is_named) || is_named(&self.opted_in))
            && !is_named(&self.except)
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
        Self { only: Some(faults.to_vec()), ..self.clone() }
    }
}

impl fmt::Display for RunSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(only) = &self.only else {
            return write!(f, "{}", self.seed);
        };
        let ids: Vec<String> = only.iter().map(|id| format!("{id:08x}")).collect();
        write!(f, "{}:{}", self.seed, ids.join(","))?;
        let skipped: Vec<String> = self.skipped.iter().map(u32::to_string).collect();
        if skipped.is_empty() { Ok(()) } else { write!(f, ":{}", skipped.join(",")) }
    }
}

impl FromStr for RunSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = |_| format!("{text:?} is not a replay, such as 17 or 17:1f0c22ab,90be0c11");
        let numbers = |list: &str, radix: u32| -> Result<Vec<u32>, _> {
            list.split_terminator(',').map(|number| u32::from_str_radix(number, radix)).collect()
        };
        let mut parts = text.splitn(3, ':');
        let seed: u64 = parts.next().unwrap_or_default().parse().map_err(wrong)?;
        let only = parts.next().map(|ids| numbers(ids, 16)).transpose().map_err(wrong)?;
        let skipped: Vec<u32> = numbers(parts.next().unwrap_or_default(), 10).map_err(wrong)?;
        Ok(Self { seed, only, skipped })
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
