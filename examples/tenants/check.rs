//! The self-check: runs replicas as children, and writes their table through another driver.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use steadyloop::{BoxError, Context};
use steadyloop_examples::eventually;
use steadyloop_process::{Process, Program};

pub(crate) fn run(cx: &Context) -> Result<(), BoxError> {
    let scratch = tempfile::tempdir()?;
    let out = scratch.path().join("out");
    let read = |name: &str| fs::read_to_string(out.join(name)).ok();
    let wait_for = |name: &str, plan: Option<&str>| {
        eventually(cx, name, || (read(name).as_deref() == plan).then_some(()))
    };
    let sql = rusqlite::Connection::open(scratch.path().join("app.db"))?;
    let give_ups = |count: u32| {
        let query = "SELECT count(*) FROM steadyloop_keys WHERE due_at IS NULL";
        let counted = || sql.query_row(query, [], |row| row.get::<_, u32>(0)).ok();
        eventually(cx, "keys to give up", || counted().filter(|counted| *counted == count))
    };
    let tries = || read("initech.tries").unwrap_or_default().lines().count();

    sql.execute_batch(super::TABLE)?;
    sql.execute_batch("INSERT INTO tenants VALUES ('acme', 'free'), ('globex', 'pro')")?;
    let first = start(scratch.path(), cx)?;
    wait_for("acme", Some("free"))?;
    wait_for("globex", Some("pro"))?;
    sql.execute_batch("INSERT INTO tenants VALUES ('initech', 'broken'), ('ООО «Рога»', 'pro')")?;
    for name in ["../outside", "..", "a/b", "acme/", "", &"long".repeat(100)] {
        sql.execute("INSERT INTO tenants VALUES (?1, 'no file')", [name])?;
    }
    give_ups(7)?;
    wait_for("ООО «Рога»", Some("pro"))?;
    assert_eq!((tries(), read("../outside"), read("acme")), (5, None, Some("free".into())));
    println!("the rows that were there have their files, and a broken plan gave up after 5 tries");

    first.kill();
    first.wait(cx)?;
    sql.execute_batch(
        "DELETE FROM tenants WHERE name = 'acme' OR plan = 'no file';
         UPDATE tenants SET name = 'hooli' WHERE name = 'globex'",
    )?;
    let replicas = [start(scratch.path(), cx)?, start(scratch.path(), cx)?];
    wait_for("acme", None)?;
    wait_for("globex", None)?;
    wait_for("hooli", Some("pro"))?;
    give_ups(1)?;
    assert_eq!(tries(), 5);
    println!(
        "after kill -9, a deletion and a rename were caught up with, and there was no 6th try"
    );

    sql.execute_batch("UPDATE tenants SET plan = 'free' WHERE name = 'initech'")?;
    wait_for("initech", Some("free"))?;
    println!("a change revived the tenant that gave up");
    assert!(replicas.iter().all(|replica| replica.stop().success()));
    Ok(())
}

fn start(folder: &Path, cx: &Context) -> Result<Process, BoxError> {
    let mut command = Command::new(env::current_exe()?);
    command.current_dir(folder).args(["--database", "app.db", "--out", "out"]);
    Ok(Program::new("tenants", command).start(cx)?)
}
