//! How each kind of trouble must show in a replica's snapshot and notices.

use steadyloop::observe::{Notice, NoticeKind};

use crate::controllers::KEEPER;
use crate::faults::{Fault, Part};
use crate::lock::ELECTION;
use crate::replica::Replica;

/// Whether both name the part. It is true of the parts that have no status of their own.
pub(crate) fn is_named(replica: &Replica, part: Part, fault: Fault) -> bool {
    let snapshot = replica.snapshot();
    let name = format!("{part:?}");
    let shows = |stuck: bool, error: &Option<String>| match fault {
        Fault::Hangs => stuck,
        Fault::Fails | Fault::Panics => error.as_ref().is_some_and(|error| error.contains(&name)),
    };
    let has_heard_of = |subject: &str, keys: &[String]| {
        replica.has_heard(|notice| {
            let is_of_this_fault = match fault {
                Fault::Hangs => notice.kind == NoticeKind::Hung,
                Fault::Fails | Fault::Panics => matches!(notice.kind, NoticeKind::Failing(_)),
            };
            is_of_this_fault && *notice.name == *subject && notice.keys == keys
        })
    };
    match part {
        Part::Poll | Part::PollVersions | Part::Informer => {
            let mut sources = snapshot.controllers.iter().flat_map(|status| &status.sources);
            sources.any(|source| *source.name == name && shows(source.stuck, &source.last_error))
                && has_heard_of(KEEPER, std::slice::from_ref(&name))
        }
        Part::Task => {
            snapshot.tasks.iter().any(|task| *task.name == name && shows(false, &task.last_error))
                && has_heard_of(&name, &[])
        }
        Part::Lock => {
            snapshot.election.is_some_and(|lock| shows(lock.stuck, &lock.last_error))
                && has_heard_of(ELECTION, &[])
        }
        _ => true,
    }
}

/// The sources and the lock that the snapshot says are in trouble.
pub(crate) fn troubles(replica: &Replica) -> Vec<String> {
    let snapshot = replica.snapshot();
    let sources = snapshot.controllers.iter().flat_map(|status| &status.sources);
    let sources = sources.filter(|source| source.stuck || source.last_error.is_some());
    let lock = snapshot.election.iter().filter(|lock| lock.stuck || lock.last_error.is_some());
    sources.map(|source| format!("{source:?}")).chain(lock.map(|it| format!("{it:?}"))).collect()
}

pub(crate) fn reasons_to_keep_shards(replica: &Replica) -> Vec<String> {
    let seats = replica.snapshot().election.into_iter().flat_map(|election| election.seats);
    seats.filter_map(|seat| Some(seat.kept_because?.to_string())).collect()
}

pub(crate) fn says_that_it_keeps_a_shard(replica: &Replica) -> bool {
    !reasons_to_keep_shards(replica).is_empty()
        && replica.has_heard(|notice| matches!(notice.kind, NoticeKind::ShardKept(_)))
}

pub(crate) fn dropped_keys(notice: &Notice) -> usize {
    match notice.kind {
        NoticeKind::KeysDropped(count) if *notice.name == *KEEPER => count as usize,
        _ => 0,
    }
}
