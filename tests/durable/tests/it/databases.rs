//! Controllers on threads and real databases.

use std::collections::BTreeSet;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::process::Signal;
use steadyloop::crossbeam_channel::{Receiver, unbounded};
use steadyloop::durable::Store;
use steadyloop::{Action, Backoff, Election, Manager, ManagerHandle, RunError, Stop, Trigger};
use steadyloop_durable_tests::{Postgres, Session, eventually};
use steadyloop_sql::Database;

use crate::probe::{DAY, MINUTE, Probe, QUEUE};
use crate::site::{Site, patient};

on_both_databases!(
    giving_up_survives_a_restart_and_plain_sql_revives,
    a_reconcile_that_the_stop_cuts_short_costs_no_attempt,
    replicas_share_the_shards_of_a_backlog,
);

struct Replica {
    handle: ManagerHandle,
    /// Each key that ran, with its attempt.
    ran: Receiver<(String, u32)>,
    trigger: Trigger,
    thread: JoinHandle<Result<(), RunError>>,
}

impl Replica {
    /// The key `broken` fails, `endless` waits for the stop, and `renewed` has a timer.
    fn start(database: &Database, election: Option<Election>) -> Self {
        let (tell, ran) = unbounded();
        let mut probe = Probe::new(database, move |key: &String, cx| {
            tell.send((key.clone(), cx.attempt())).unwrap();
            match &**key {
                "broken" => Err("no plan".to_owned()),
                "endless" => cx.sleep(DAY).map(|()| Action::Done).map_err(|stop| stop.to_string()),
                "renewed" => Ok(Action::RequeueAfter(DAY)),
                _ => Ok(Action::Done),
            }
        });
        probe.config = probe.config.backoff(Backoff::default());
        let mut manager = Manager::new().controller(probe);
        if let Some(election) = election {
            manager = manager.election(election);
        }
        let (handle, (trigger, stop)) = (manager.handle(), Stop::new());
        let thread = thread::Builder::new().spawn(move || manager.run_until(2, &stop)).unwrap();
        Self { handle, ran, trigger, thread }
    }

    fn next(&self) -> (String, u32) {
        self.ran.recv_timeout(2 * MINUTE).unwrap()
    }

    fn rest(&self) {
        eventually("the replica is idle", || self.handle.is_idle().then_some(()));
    }

    fn stop(self) {
        self.trigger.stop();
        eventually("the replica stops", || self.thread.is_finished().then_some(()));
        self.thread.join().unwrap().unwrap();
    }
}

fn election(database: &Database) -> Election {
    Election::new(database.clone(), "probes").retry_period(Duration::from_millis(100)).stand_again()
}

fn insert(key: &str) -> String {
    format!("INSERT INTO steadyloop_changes (queue, key) VALUES ('{QUEUE}', '{key}')")
}

fn giving_up_survives_a_restart_and_plain_sql_revives(site: &Site) {
    let database = site.database();
    database.enqueue(QUEUE, &["broken", "renewed"], &patient()).unwrap();
    let first = Replica::start(&database, Some(election(&database)));
    let mut ran: Vec<(String, u32)> = (0..6).map(|_| first.next()).collect();
    ran.retain(|(key, _)| key == "broken");
    assert_eq!(Vec::from_iter(ran.iter().map(|(_, attempt)| *attempt)), [1, 2, 3, 4, 5]);
    eventually("it gives up", || {
        database.state(QUEUE, "broken", &patient()).unwrap().filter(|state| state.due.is_none())
    });
    first.stop();

    let second = Replica::start(&site.database(), Some(election(&database)));
    let mut person = site.session();
    person.run(&insert("fresh"));
    assert_eq!(second.next(), ("fresh".to_owned(), 1));
    second.rest();
    let status = second.handle.snapshot().controllers.remove(0);
    assert_eq!((status.totals.reconciles, status.delayed, status.depth), (1, 1, 0));
    assert_eq!((&*status.failing[0].error, status.failing[0].gave_up), ("no plan", true));
    person.run(
        "INSERT INTO steadyloop_changes (queue, key)
         SELECT queue, key FROM steadyloop_keys WHERE due_at IS NULL",
    );
    assert_eq!(second.next(), ("broken".to_owned(), 1));
    second.stop();
}

fn a_reconcile_that_the_stop_cuts_short_costs_no_attempt(site: &Site) {
    let database = site.database();
    database.enqueue(QUEUE, &["endless"], &patient()).unwrap();
    for _ in 0..2 {
        let replica = Replica::start(&database, None);
        assert_eq!(replica.next(), ("endless".to_owned(), 1));
        replica.stop();
    }
}

fn replicas_share_the_shards_of_a_backlog(site: &Site) {
    let replicas = [site.database(), site.database()]
        .map(|database| Replica::start(&database, Some(election(&database).shards(4))));
    for replica in &replicas {
        let held = || {
            Some(replica.handle.snapshot().election?.seats.iter().filter(|seat| seat.mine).count())
        };
        eventually("each holds two shards", || held().filter(|count| *count == 2));
    }
    let keys: Vec<String> = (0..5000).map(|number| number.to_string()).collect();
    let database = site.database();
    database.enqueue(QUEUE, &Vec::from_iter(keys.iter().map(String::as_str)), &patient()).unwrap();
    eventually("nothing is owed", || {
        (database.summary(QUEUE, 0, &patient()).unwrap().changes == 0).then_some(())
    });
    let [one, other] = replicas.each_ref().map(|replica| Vec::from_iter(replica.ran.try_iter()));
    assert!(!one.is_empty() && !other.is_empty());
    assert_eq!(
        (one.len() + other.len(), BTreeSet::from_iter(one.iter().chain(&other)).len()),
        (5000, 5000)
    );
    replicas.into_iter().for_each(Replica::stop);
}

fn a_late_commit_is_reconciled(server: &Postgres, database: &Database) {
    let replica = Replica::start(database, Some(election(database)));
    replica.rest();
    let mut slow = Session::new(&server.url());
    slow.run(&format!("BEGIN; {}; {}", insert("early"), insert("both")));
    database.enqueue(QUEUE, &["both"], &patient()).unwrap();
    assert_eq!(replica.next().0, "both");
    replica.rest();
    slow.run("COMMIT");
    assert_eq!(
        BTreeSet::from([replica.next().0, replica.next().0]),
        ["both", "early"].map(String::from).into()
    );
    replica.stop();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_out_of_order_is_reconciled() {
    let server = Postgres::start();
    a_late_commit_is_reconciled(&server, &Database::new(&server.url()).unwrap());
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn keys_are_found_behind_a_transaction_pooler_with_or_without_being_told_of_it() {
    let server = Postgres::start();
    let pooler = server.pooler();
    let database = Database::new(&pooler.url()).unwrap();
    a_late_commit_is_reconciled(&server, &database.clone().poll_every(Duration::from_millis(50)));
    a_late_commit_is_reconciled(&server, &database);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_server_that_is_down_or_frozen_holds_up_no_stop_and_work_resumes_after_it() {
    let mut server = Postgres::start();
    let database = Database::new(&server.url()).unwrap();
    let second = Duration::from_secs(1);
    let start = || {
        Replica::start(
            &database,
            Some(election(&database).lease_duration(3 * second).renew_deadline(2 * second)),
        )
    };
    let resident = start();
    for is_frozen in [false, true] {
        resident.rest();
        let visitor = start();
        visitor.handle.wait_ready(2 * MINUTE).unwrap();
        if is_frozen {
            server.freeze()
        } else {
            server.stop(Signal::KILL)
        }
        visitor.stop();
        start().stop();
        eventually("the leadership is lost", || {
            resident.handle.snapshot().election.filter(|election| !election.seats[0].mine)
        });
        if is_frozen {
            server.thaw()
        } else {
            server.restart()
        }
        database.enqueue(QUEUE, &["after"], &patient()).unwrap();
        assert_eq!(resident.next().0, "after");
    }
    server.freeze();
    resident.stop();
}
