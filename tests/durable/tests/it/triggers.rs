//! What a table's trigger enqueues.

use std::thread;

use steadyloop_durable_tests::{Session, eventually};

use crate::site::{Site, patient};

on_both_databases!(
    every_committed_write_enqueues_its_keys,
    existing_rows_are_enqueued_once_when_replicas_race,
    names_stay_data,
    a_missing_table_or_column_is_named_and_changes_nothing,
);

/// Runs `sql`, and takes away the keys that it enqueued.
fn enqueued_by(session: &mut Session, sql: &str) -> Vec<String> {
    session.run(sql);
    let mut keys = session.run("DELETE FROM steadyloop_changes RETURNING key");
    keys.sort();
    keys
}

fn with_tenants(site: &Site) -> Session {
    let mut session = site.session();
    session.run("CREATE TABLE tenants (name text, plan integer)");
    site.database().install_trigger(&patient(), "q", "tenants", "name").unwrap();
    session
}

fn every_committed_write_enqueues_its_keys(site: &Site) {
    let user = &mut with_tenants(site);
    let insert = "INSERT INTO tenants VALUES ('a', 1), ('b', 1), ('c', 1), (NULL, 1)";
    assert_eq!(enqueued_by(user, insert), ["a", "b", "c"]);
    assert_eq!(enqueued_by(user, "UPDATE tenants SET plan = 2 WHERE name = 'a'"), ["a"]);
    assert_eq!(enqueued_by(user, "UPDATE tenants SET name = 'z' WHERE name = 'a'"), ["a", "z"]);
    assert_eq!(enqueued_by(user, "DELETE FROM tenants WHERE name = 'b'"), ["b"]);
    assert_eq!(enqueued_by(user, "BEGIN; DELETE FROM tenants; ROLLBACK"), [""; 0]);
    user.run("ALTER TABLE tenants RENAME TO renamed");
    let empty =
        if matches!(site, Site::Sqlite(_)) { "DELETE FROM renamed" } else { "TRUNCATE renamed" };
    assert_eq!(enqueued_by(user, empty), ["c", "z"]);
}

fn existing_rows_are_enqueued_once_when_replicas_race(site: &Site) {
    let mut user = site.session();
    user.run("CREATE TABLE orders (id integer); INSERT INTO orders VALUES (1), (2), (NULL)");
    let install = |_, cx: &_| site.database().install_trigger(cx, "q", "orders", "id");
    patient().fan_out(0..6, 6, install).unwrap();
    assert_eq!(enqueued_by(&mut user, "INSERT INTO orders VALUES (3)"), ["1", "2", "3"]);

    user.run("DROP TABLE orders; CREATE TABLE orders (id integer); INSERT INTO orders VALUES (4)");
    install(0, &patient()).unwrap();
    assert_eq!(enqueued_by(&mut user, "INSERT INTO orders VALUES (5)"), ["4", "5"]);
}

fn names_stay_data(site: &Site) {
    let (queue, name) = ("it's \\ $$ %s", "a\"b'c\\ $1; --");
    let quoted = format!("\"{}\"", name.replace('"', "\"\""));
    let mut user = site.session();
    user.run(&format!(
        "CREATE TABLE {quoted} ({quoted} text); INSERT INTO {quoted} VALUES ('old')"
    ));
    site.database().install_trigger(&patient(), queue, name, name).unwrap();
    let empty = if matches!(site, Site::Sqlite(_)) { "DELETE FROM" } else { "TRUNCATE" };
    user.run(&format!("INSERT INTO {quoted} VALUES ('new'); {empty} {quoted}"));
    assert_eq!(user.run("SELECT queue FROM steadyloop_changes"), [queue; 4]);
}

fn a_missing_table_or_column_is_named_and_changes_nothing(site: &Site) {
    let mut user = site.session();
    user.run("CREATE TABLE tenants (name text)");
    for (table, column, missing) in [("nope", "name", "nope"), ("tenants", "nmae", "nmae")] {
        let error = site.database().install_trigger(&patient(), "q", table, column).unwrap_err();
        assert!(error.to_string().contains(missing) && !error.is_transient(), "{error}");
    }
    assert_eq!(enqueued_by(&mut user, "INSERT INTO tenants VALUES ('a')"), [""; 0]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_row_whose_transaction_was_open_during_the_installation_is_enqueued() {
    let site = Site::postgres();
    let mut user = site.session();
    user.run("CREATE TABLE tenants (name text); BEGIN; INSERT INTO tenants VALUES ('early')");
    let database = site.database();
    let install = || database.install_trigger(&patient(), "q", "tenants", "name").ok();
    thread::scope(|scope| {
        scope.spawn(|| eventually("the trigger is installed", install));
        eventually("the installation waits", || {
            user.run("SELECT 1 FROM pg_locks WHERE NOT granted").pop()
        });
        user.run("COMMIT");
    });
    assert_eq!(enqueued_by(&mut user, "SELECT 1"), ["early"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_writer_needs_no_rights_on_our_tables_and_no_search_path() {
    let site = Site::postgres();
    let user = &mut with_tenants(&site);
    user.run("CREATE ROLE clerk; GRANT ALL ON tenants TO clerk");
    let as_clerk = "SET ROLE clerk; SET search_path = '';
        INSERT INTO public.tenants VALUES ('a'); TRUNCATE public.tenants;
        RESET ROLE; RESET search_path";
    assert_eq!(enqueued_by(user, as_clerk), ["a", "a"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_write_straight_to_a_partition_is_enqueued() {
    let site = Site::postgres();
    let user = &mut site.session();
    user.run("CREATE TABLE orders (id integer) PARTITION BY RANGE (id)");
    site.database().install_trigger(&patient(), "q", "orders", "id").unwrap();
    let insert = "CREATE TABLE rest PARTITION OF orders DEFAULT; INSERT INTO rest VALUES (7)";
    assert_eq!(enqueued_by(user, insert), ["7"]);
}
