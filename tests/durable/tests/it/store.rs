//! The store, the lock, the limiter and queries, with no controller.

use std::time::{Duration, UNIX_EPOCH};

use rustix::process::Signal;
use steadyloop::durable::{
    KeyState, MemoryStore, Settled, Settlement, SharedLimiter, Store, check_store,
};
use steadyloop::election::{Lock, Record, check_lock_for_shards};
use steadyloop::{Context, ManualClock, Rate};
use steadyloop_durable_tests::{Postgres, Session, eventually};
use steadyloop_sql::Database;

use crate::site::{Site, patient};

const HOUR: Duration = Duration::from_hours(1);

on_both_databases!(
    it_passes_the_conformance_suites,
    replicas_share_one_limiter,
    a_term_alone_fences_a_users_update,
    a_query_binds_text_and_leaves_no_transaction_open,
    an_endless_query_ends_at_the_cutoff,
);

#[test]
fn the_memory_store_passes_the_conformance_suites() {
    let store = MemoryStore::new();
    check_store(&patient(), || store.clone()).unwrap();
    check_lock_for_shards(&patient(), || store.clone()).unwrap();
}

fn it_passes_the_conformance_suites(site: &Site) {
    check_store(&patient(), || site.database()).unwrap();
    check_lock_for_shards(&patient(), || site.database()).unwrap();
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn it_passes_the_conformance_suites_behind_a_transaction_pooler() {
    let server = Postgres::start();
    let pooler = server.pooler();
    let connect = || Database::new(&pooler.url()).unwrap();
    check_store(&patient(), connect).unwrap();
    check_lock_for_shards(&patient(), connect).unwrap();
}

fn replicas_share_one_limiter(site: &Site) {
    let rate = Rate::per_second(1.0 / 3600.0).burst(5);
    let turns = patient().fan_out(0..12, 4, |_, cx| {
        SharedLimiter::new(site.database(), "mail", rate).try_acquire(cx)
    });
    let waits: Vec<Duration> = turns.unwrap().into_iter().filter_map(Result::err).collect();
    assert_eq!(waits.len(), 7);
    assert!(waits.iter().all(|wait| (HOUR / 2..=HOUR).contains(wait)), "{waits:?}");
}

#[test]
fn a_shared_limiter_keeps_its_rate_and_its_longest_pause() {
    let (store, time) = (MemoryStore::new(), ManualClock::new());
    time.skip_sleeps();
    let cx = Context::background().with_clock(time.clock());
    let replica = || SharedLimiter::new(store.clone(), "mail", Rate::per_second(1.0).burst(3));
    for _ in 0..13 {
        replica().acquire(&cx).unwrap();
    }
    assert_eq!(time.elapsed().as_secs(), 10);
    replica().pause(&cx, HOUR).unwrap();
    replica().pause(&cx, HOUR / 2).unwrap();
    assert_eq!(replica().try_acquire(&cx).unwrap(), Err(HOUR));
    store.set_reachable(false);
    assert!(replica().acquire(&cx).is_err());
}

fn claim(database: &Database, name: &str, over: &Record, cx: &Context) -> Option<Record> {
    let mut record = over.clone();
    record.holder = Some("someone".to_owned());
    record.term += 1;
    database.write(name, &record, cx).ok().flatten()
}

fn a_term_alone_fences_a_users_update(site: &Site) {
    let (database, cx) = (site.database(), patient());
    let old = claim(&database, "shard-0", &Record::default(), &cx).unwrap();
    let new = claim(&database, "shard-0", &old, &cx).unwrap();
    claim(&database, "shard-1", &Record::default(), &cx).unwrap();
    site.session().run("CREATE TABLE jobs (done integer); INSERT INTO jobs VALUES (0)");
    let update = "UPDATE jobs SET done = 1
        WHERE EXISTS (SELECT 1 FROM steadyloop_locks WHERE term = $1) RETURNING done";
    let updated = |term: u64| database.query(&cx, update, &[&term]).unwrap().len();
    assert_eq!([updated(old.term), updated(new.term)], [0, 1]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_fenced_transaction_holds_up_a_new_holder_and_no_renewal() {
    let site = Site::postgres();
    let (database, cx) = (site.database(), patient());
    let held = claim(&database, "leader", &Record::default(), &cx).unwrap();
    let mut user = site.session();
    user.run(&format!(
        "BEGIN; SELECT 1 FROM steadyloop_locks WHERE term = {} FOR KEY SHARE",
        held.term
    ));
    let renewed = database.write("leader", &held, &cx).unwrap().unwrap();
    assert_eq!(claim(&database, "leader", &renewed, &cx), None);
    user.run("COMMIT");
    assert!(claim(&database, "leader", &renewed, &cx).is_some());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_row_that_an_open_transaction_holds_waits_and_holds_up_no_other() {
    let site = Site::postgres();
    let (database, cx) = (site.database(), patient());
    let mut timer = KeyState::default();
    timer.due = Some(UNIX_EPOCH);
    database.enqueue("q", &["held change", "held state", "free"], &cx).unwrap();
    let settlements =
        Vec::from_iter(database.changes("q", 0, 9, &cx).unwrap().into_iter().map(|change| {
            let mut settlement = Settlement::default();
            settlement.key = change.key;
            settlement.stamps = vec![change.stamp];
            settlement.state = Some(Some(timer.clone()));
            settlement
        }));
    let mut user = site.session();
    user.run(
        "INSERT INTO steadyloop_keys (queue, key) VALUES ('q', 'held state');
         BEGIN;
         DELETE FROM steadyloop_changes WHERE key = 'held change';
         UPDATE steadyloop_keys SET failures = 0;
         INSERT INTO steadyloop_changes (queue, key) VALUES ('q', 'free')",
    );
    let settle = || database.settle("q", &settlements, &cx).unwrap();
    assert_eq!(settle(), [Settled::Held, Settled::Held, Settled::Stored]);
    assert_eq!(database.summary("q", 0, &cx).unwrap().changes, 2);
    user.run("ROLLBACK");
    assert_eq!(settle(), [Settled::Stored; 3]);
    assert_eq!(database.summary("q", 0, &cx).unwrap().changes, 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn open_transactions_that_enqueue_one_key_do_not_wait_for_each_other() {
    let site = Site::postgres();
    let (database, cx) = (site.database(), patient());
    database.enqueue("q", &["a"], &cx).unwrap();
    let mut users = [site.session(), site.session()];
    for user in &mut users {
        user.run("BEGIN ISOLATION LEVEL SERIALIZABLE; SET lock_timeout = 1");
        user.run("INSERT INTO steadyloop_changes (queue, key) VALUES ('q', 'a')");
    }
    for user in users.iter_mut().rev() {
        user.run("COMMIT");
    }
    assert_eq!(database.summary("q", 0, &cx).unwrap().changes, 3);
}

fn a_query_binds_text_and_leaves_no_transaction_open(site: &Site) {
    let (database, cx) = (site.database(), patient());
    let sql = "SELECT CAST($2 AS text), CAST($1 AS integer) + 1, NULL";
    let row = database.query(&cx, sql, &[&41, &"'; --"]).unwrap().remove(0);
    assert_eq!((&*row.get::<String>(0).unwrap(), row.get::<u8>(1).unwrap()), ("'; --", 42));
    assert_eq!(row.optional::<u8>(2).unwrap(), None);
    assert!([0, 2, 3].iter().all(|column| row.get::<u8>(*column).is_err()));
    for refused in ["BEGIN", "SELECT nonsense", "SELECT 1; SELECT 2", "SELECT $1", "SELECT '\0'"] {
        let error = database.query(&cx, refused, &[]).expect_err(refused);
        assert!(!error.is_transient(), "{refused}: {error}");
    }
    database
        .query(&cx, "INSERT INTO steadyloop_changes (queue, key) VALUES ('q', 'a')", &[])
        .unwrap();
    assert_eq!(site.session().run("SELECT key FROM steadyloop_changes"), ["a"]);
}

fn an_endless_query_ends_at_the_cutoff(site: &Site) {
    let database = site.database();
    let endless =
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n";
    database.query(&patient(), "SELECT 1", &[]).unwrap();
    let brief = Context::background().with_timeout(Duration::from_millis(50));
    assert!(database.query(&brief, endless, &[]).unwrap_err().is_transient());
    assert_eq!(database.query(&patient(), "SELECT 1", &[]).unwrap().len(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_query_that_was_cut_off_is_cancelled_on_the_server() {
    let server = Postgres::start();
    a_cut_off_query_is_cancelled(&server, &server.url());
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_query_that_was_cut_off_is_cancelled_behind_a_transaction_pooler() {
    let server = Postgres::start();
    let pooler = server.pooler();
    a_cut_off_query_is_cancelled(&server, &pooler.url());
}

fn a_cut_off_query_is_cancelled(server: &Postgres, url: &str) {
    let (database, mut user) = (Database::new(url).unwrap(), Session::new(&server.url()));
    user.run("CREATE TABLE jobs (done integer); INSERT INTO jobs VALUES (0)");
    user.run("BEGIN; UPDATE jobs SET done = 0");
    let mut observer = Session::new(&server.url());
    let mut waiting = || observer.run("SELECT pid FROM pg_locks WHERE NOT granted").len();
    let (stop, cx) = patient().child();
    std::thread::scope(|scope| {
        scope.spawn(|| database.query(&cx, "UPDATE jobs SET done = 1", &[]).unwrap_err());
        eventually("the query waits", || (waiting() > 0).then_some(()));
        stop.stop();
    });
    eventually("the query has gone", || (waiting() == 0).then_some(()));
    user.run("COMMIT");
    assert_eq!(user.run("SELECT done FROM jobs"), ["0"]);
}

#[test]
fn a_wait_for_another_writer_of_sqlite_ends_at_the_cutoff() {
    let site = Site::sqlite();
    let database = site.database();
    database.enqueue("q", &["a"], &patient()).unwrap();
    let mut user = site.session();
    user.run("BEGIN IMMEDIATE");
    let brief = Context::background().with_timeout(Duration::from_millis(50));
    assert!(database.enqueue("q", &["b"], &brief).is_err());
    assert_eq!(database.changes("q", 0, 9, &patient()).unwrap().len(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn hints_come_at_each_commit_and_after_each_gap() {
    let mut server = Postgres::start();
    let (database, cx) = (Database::new(&server.url()).unwrap(), patient());
    let (hint, hints) = steadyloop::crossbeam_channel::unbounded();
    let _subscription =
        database.subscribe("q", std::sync::Arc::new(move || hint.send(()).unwrap()), &cx);
    let next_hint = || eventually("a hint comes", || hints.try_recv().ok());
    for _ in 0..2 {
        next_hint();
        database.enqueue("q", &["a"], &cx).unwrap();
        next_hint();
        server.restart();
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_stored_state_survives_a_crash_of_the_server() {
    let mut server = Postgres::start();
    // So that only a commit that waits for the disk gets there in time.
    Session::new(&server.url()).run("ALTER SYSTEM SET wal_writer_delay = '10s'");
    server.restart();
    let (database, cx) = (Database::new(&server.url()).unwrap(), patient());
    let (mut given_up, mut succeeded) = (Settlement::default(), Settlement::default());
    given_up.key = "broken".to_owned();
    given_up.state = Some(Some(KeyState::default()));
    succeeded.stamps = vec![1];
    database.enqueue("q", &[""], &cx).unwrap();
    database.settle("q", &[succeeded, given_up], &cx).unwrap();
    server.stop(Signal::QUIT);
    server.restart();
    assert_eq!(database.state("q", "broken", &cx).unwrap(), Some(KeyState::default()));
}
