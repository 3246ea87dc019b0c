//! Tables that another release made.

use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use steadyloop::Rate;
use steadyloop::durable::{Settlement, SharedLimiter, Store, check_store};
use steadyloop::election::{Lock, Record};

use crate::site::{Site, patient};

on_both_databases!(
    format_1_keeps_opening,
    a_newer_format_is_refused_and_left_alone,
    a_running_replica_stops_writing_after_a_newer_one_migrates
);

fn format_1_keeps_opening(site: &Site) {
    let mut user = site.session();
    user.run(match site {
        Site::Sqlite(_) => include_str!("../samples/format-1.sqlite.sql"),
        Site::Postgres(_) => include_str!("../samples/format-1.postgres.sql"),
    });
    let (database, cx) = (site.database(), patient());
    database.install_trigger(&cx, "tenants", "tenants", "name").unwrap();
    site.session().run("INSERT INTO tenants VALUES ('later', 'free')");

    let changes = database.changes("tenants", 0, 9, &cx).unwrap();
    assert_eq!(Vec::from_iter(changes.iter().map(|change| &change.key)), ["acme", "later"]);
    let renewal = changes[0].state.as_ref().unwrap();
    assert_eq!(renewal.due, Some(UNIX_EPOCH + Duration::from_secs(1_900_000_000)));
    let broken = database.state("tenants", "broken", &cx).unwrap().unwrap();
    assert_eq!((broken.due, broken.failures, broken.error.as_deref()), (None, 5, Some("no plan")));
    let lock = database.read("leader", &cx).unwrap().unwrap();
    assert_eq!((lock.holder.as_deref(), lock.duration.as_secs(), lock.term), (Some("a"), 15, 7));
    let limiter = SharedLimiter::new(database, "mail", Rate::per_second(1.0));
    assert!(limiter.try_acquire(&cx).unwrap().is_err());
    check_store(&cx, || site.database()).unwrap();
}

fn a_newer_format_is_refused_and_left_alone(site: &Site) {
    let mut user = site.session();
    user.run("CREATE TABLE steadyloop_format (version integer); INSERT INTO steadyloop_format VALUES (2)");
    let file = fs::read(site.location()).ok();
    let error = site.database().query(&patient(), "SELECT 1", &[]).unwrap_err();
    assert!(error.to_string().contains("have format 2") && !error.is_transient(), "{error}");
    assert_eq!(user.run("SELECT CAST(version AS text) FROM steadyloop_format"), ["2"]);
    assert_eq!(fs::read(site.location()).ok(), file);
}

fn a_running_replica_stops_writing_after_a_newer_one_migrates(site: &Site) {
    let (database, cx) = (site.database(), patient());
    let write = |lock: &str| {
        let settled = database.settle("q", &[Settlement::default()], &cx).map(drop);
        [settled, database.write(lock, &Record::default(), &cx).map(drop)]
    };
    assert!(write("before").iter().all(Result::is_ok));
    site.session().run("UPDATE steadyloop_format SET version = 2");
    for result in write("after") {
        assert!(result.unwrap_err().to_string().contains("have format 2"));
    }
}
