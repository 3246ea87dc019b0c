//! Decides which faults strike.
//!
//! Each chance for a fault is named by its kind, its place and how often that place has come up,
//! and is decided by hashing that name. No decision draws from a shared stream, so taking one fault
//! away leaves the others where they were, which is what makes shrinking work.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use steadyloop::Random;

use crate::fault::Fault;

/// The most faults in one `advance`, `wait_until` or `settle`, so that faults come to an end.
const BUDGET: u32 = 10;
/// A seed takes one of these odds. Short odds stack faults up, and long ones reach late steps.
const ODDS: [u64; 6] = [3, 6, 12, 25, 60, 150];
/// Elections make calls all the time, and would otherwise use up the budget.
const ROUTINE_DISCOUNT: u64 = 4;

/// Names one chance for a fault.
pub(crate) type ChanceId = u32;

/// All that decides a run: `17`, or `17:1f0c22ab,90be0c11` with only those faults.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Recipe {
    pub(crate) seed: u64,
    pub(crate) only: Option<Vec<ChanceId>>,
}

/// Which kinds of fault a seed may choose.
#[derive(Clone, Debug, Default)]
pub(crate) struct Allowed {
    pub(crate) only: Option<Vec<Fault>>,
    pub(crate) except: Vec<Fault>,
}

/// Where a fault could strike.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) hash: u64,
    /// Whether it comes up even when there is nothing to do.
    pub(crate) is_routine: bool,
}

/// A fault that is to strike, with the randomness for its details.
pub(crate) struct Strike {
    pub(crate) fault: Fault,
    pub(crate) random: Random,
    id: ChanceId,
}

pub(crate) struct Plan {
    recipe: Recipe,
    allowed: Allowed,
    budget: u32,
    visits: HashMap<u64, u64>,
    pub(crate) injected: Vec<(ChanceId, Fault)>,
    /// Every write after which a process could have crashed.
    pub(crate) crash_points: Vec<ChanceId>,
}

impl Plan {
    pub(crate) fn new(recipe: Recipe, allowed: Allowed) -> Self {
        let (injected, crash_points) = (Vec::new(), Vec::new());
        Self { recipe, allowed, budget: 0, visits: HashMap::new(), injected, crash_points }
    }

    pub(crate) fn refill(&mut self) {
        self.budget = BUDGET;
    }

    /// A number that depends on the seed, on `place`, and on how often that has been asked about.
    pub(crate) fn peek(&self, place: u64) -> u64 {
        mix(mix(self.recipe.seed, place), self.visits.get(&place).copied().unwrap_or(0))
    }

    pub(crate) fn visit(&mut self, place: u64) -> u64 {
        let number = self.peek(place);
        *self.visits.entry(place).or_default() += 1;
        number
    }

    /// Decides one chance. The fault counts once it is [confirmed](Self::confirm).
    pub(crate) fn draw(&mut self, fault: Fault, place: Place) -> Option<Strike> {
        let kind = hash(fault.name());
        let number = self.visit(mix(place.hash, kind));
        let id = (number >> 32) as ChanceId;
        if fault == Fault::Crash && !place.is_routine {
            self.crash_points.push(id);
        }
        let strikes = match &self.recipe.only {
            Some(only) => only.contains(&id),
            None if self.budget == 0 || !self.allowed.has(fault) => false,
            None => self.odds(kind, place).is_some_and(|odds| number.is_multiple_of(odds)),
        };
        strikes.then(|| Strike { fault, random: Random::seeded(number), id })
    }

    pub(crate) fn confirm(&mut self, strike: &Strike) {
        self.budget = self.budget.saturating_sub(1);
        self.injected.push((strike.id, strike.fault));
    }

    /// Each seed leaves out half of the kinds, since one kind often masks the bugs of another.
    fn odds(&self, kind: u64, place: Place) -> Option<u64> {
        let odds = ODDS[(mix(self.recipe.seed, 0) % ODDS.len() as u64) as usize];
        let discount = if place.is_routine { ROUTINE_DISCOUNT } else { 1 };
        mix(self.recipe.seed, kind).is_multiple_of(2).then_some(odds * discount)
    }
}

impl Allowed {
    fn has(&self, fault: Fault) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(&fault)) && !self.except.contains(&fault)
    }
}

impl Strike {
    /// Up to `longest`, with short durations as likely as long ones.
    pub(crate) fn duration(&self, longest: Duration) -> Duration {
        let scale = [1, 1, 10, 100][self.random.below(4)];
        let millis = self.random.below((longest / scale).as_millis() as usize);
        Duration::from_millis(1 + millis as u64)
    }
}

impl Recipe {
    pub(crate) fn with_only(&self, faults: &[ChanceId]) -> Self {
        Self { seed: self.seed, only: Some(faults.to_vec()) }
    }
}

impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(only) = &self.only else {
            return write!(f, "{}", self.seed);
        };
        let ids: Vec<String> = only.iter().map(|id| format!("{id:08x}")).collect();
        write!(f, "{}:{}", self.seed, ids.join(","))
    }
}

impl FromStr for Recipe {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = |_| format!("{text:?} is not a replay, such as 17 or 17:1f0c22ab,90be0c11");
        let (seed, only) = text.split_once(':').map_or((text, None), |it| (it.0, Some(it.1)));
        let ids = |only: &str| -> Result<Vec<ChanceId>, _> {
            only.split_terminator(',').map(|id| ChanceId::from_str_radix(id, 16)).collect()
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
