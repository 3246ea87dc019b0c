//! The parts of a manager that are failing, stuck, behind or losing work, for the health checks and the page.

use std::fmt;
use std::time::Duration;

use steadyloop::observe::{ControllerStatus, ElectionStatus, Snapshot};

/// A queue is backlogged once this many keys wait, or one has waited this long.
const BACKLOG_DEPTH: usize = 1000;
const BACKLOG_WAIT: Duration = Duration::from_secs(10);
const LOSS_SHOWN_FOR: Duration = Duration::from_mins(10);

pub(crate) struct Trouble<'a> {
    /// `controller`, `source`, `task`, `lock`, `shard` or `helper`.
    pub(crate) part: &'static str,
    /// Only a source has one.
    pub(crate) controller: Option<&'a str>,
    pub(crate) name: String,
    pub(crate) problem: Problem<'a>,
}

pub(crate) enum Problem<'a> {
    Failing(&'a str),
    Stuck(Duration),
    Kept(&'a str),
    /// How many keys or notices, since the start.
    Dropped(u64),
    /// How many keys wait.
    Backlogged(usize),
    Paused,
    /// How long ago the leadership, or the last of some shards, was lost.
    Lost(Duration),
}

pub(crate) fn troubles(snapshot: &Snapshot) -> Vec<Trouble<'_>> {
    let mut troubles: Vec<Trouble<'_>> = Vec::new();
    for controller in &snapshot.controllers {
        let problems = [held_up(controller), dropped(controller.totals.dropped)];
        troubles.extend(of_part("controller", &controller.name, problems));
        for source in &controller.sources {
            let problems =
                [stuck(source.stuck, source.busy_for), failing(source.last_error.as_deref())];
            let found = of_part("source", &source.name, problems);
            troubles.extend(
                found.map(|trouble| Trouble { controller: Some(&controller.name), ..trouble }),
            );
        }
    }
    for task in &snapshot.tasks {
        troubles.extend(of_part("task", &task.name, [failing(task.last_error.as_deref())]));
    }
    troubles.extend(snapshot.election.iter().flat_map(of_election));
    for helper in &snapshot.helpers {
        let problems = [stuck(helper.stuck, helper.busy_for), dropped(helper.dropped)];
        troubles.extend(of_part("helper", &helper.name, problems));
    }
    troubles
}

fn of_election(election: &ElectionStatus) -> impl Iterator<Item = Trouble<'_>> {
    let last_loss = election.seats.iter().filter_map(|seat| seat.lost_ago).min();
    let problems = [
        stuck(election.stuck, election.busy_for),
        failing(election.last_error.as_deref()),
        last_loss.filter(|ago| *ago < LOSS_SHOWN_FOR).map(Problem::Lost),
    ];
    let kept = election.seats.iter().enumerate().filter_map(|(number, seat)| {
        let problem = Problem::Kept(seat.kept_because.as_deref()?);
        Some(Trouble { part: "shard", controller: None, name: number.to_string(), problem })
    });
    of_part("lock", &election.name, problems).chain(kept)
}

fn of_part<'a>(
    part: &'static str,
    name: &'a str,
    problems: impl IntoIterator<Item = Option<Problem<'a>>>,
) -> impl Iterator<Item = Trouble<'a>> {
    let trouble = move |problem| Trouble { part, controller: None, name: name.to_owned(), problem };
    problems.into_iter().flatten().map(trouble)
}

fn held_up<'a>(controller: &ControllerStatus) -> Option<Problem<'a>> {
    if controller.paused {
        return Some(Problem::Paused);
    }
    let is_behind =
        controller.depth >= BACKLOG_DEPTH || controller.oldest_wait >= Some(BACKLOG_WAIT);
    is_behind.then_some(Problem::Backlogged(controller.depth))
}

fn stuck<'a>(is_stuck: bool, busy_for: Option<Duration>) -> Option<Problem<'a>> {
    busy_for.filter(|_| is_stuck).map(Problem::Stuck)
}

fn failing(last_error: Option<&str>) -> Option<Problem<'_>> {
    last_error.map(Problem::Failing)
}

fn dropped<'a>(count: u64) -> Option<Problem<'a>> {
    (count > 0).then_some(Problem::Dropped(count))
}

impl<'a> Problem<'a> {
    pub(crate) fn state(&self) -> &'static str {
        match self {
            Self::Failing(_) => "failing",
            Self::Stuck(_) => "stuck",
            Self::Kept(_) => "kept",
            Self::Dropped(_) => "dropped",
            Self::Backlogged(_) => "backlogged",
            Self::Paused => "paused",
            Self::Lost(_) => "lost",
        }
    }

    /// It may hold users' data.
    pub(crate) fn reason(&self) -> Option<&'a str> {
        match self {
            Self::Failing(reason) | Self::Kept(reason) => Some(reason),
            _ => None,
        }
    }

    pub(crate) fn age(&self) -> Option<Duration> {
        match self {
            Self::Stuck(age) | Self::Lost(age) => Some(*age),
            _ => None,
        }
    }

    pub(crate) fn dropped(&self) -> Option<u64> {
        match self {
            Self::Dropped(count) => Some(*count),
            _ => None,
        }
    }
}

/// Leaves out the reason, so it is safe to show to anyone.
impl fmt::Display for Trouble<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/", self.part)?;
        if let Some(controller) = self.controller {
            write!(f, "{controller}/")?;
        }
        write!(f, "{} {}", self.name, self.problem.state())?;
        match self.problem {
            Problem::Stuck(busy_for) => write!(f, " for {busy_for:.0?}"),
            Problem::Dropped(count) => write!(f, " {count}"),
            Problem::Backlogged(depth) => write!(f, " by {depth}"),
            Problem::Lost(ago) => write!(f, " {ago:.0?} ago"),
            Problem::Failing(_) | Problem::Kept(_) | Problem::Paused => Ok(()),
        }
    }
}
