//! Keeps the file `DIR/NAME` for each row of the table `tenants`, which other programs write.
//! Any number of replicas may share the database. With no arguments it checks itself.

mod check;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use steadyloop::{
    Action, Backoff, BoxError, Config, Context, Controller, Election, Manager, Sources, durable,
};
use steadyloop_examples::{log_warnings, until_interrupted};
use steadyloop_sql::{Database, Error};

const TABLE: &str =
    "CREATE TABLE IF NOT EXISTS tenants (name text PRIMARY KEY, plan text NOT NULL)";

struct Tenants {
    database: Database,
    out: PathBuf,
}

impl Controller for Tenants {
    type Key = String;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, String> {
        Sources::new().with(durable::source(self.database.clone(), "tenants"))
    }

    fn reconcile(&self, name: &String, cx: &Context) -> Result<Action, BoxError> {
        let sql = "SELECT plan FROM tenants WHERE name = $1";
        let row = patiently(cx, || self.database.query(cx, sql, &[name]))?.pop();
        let is_file_name = name.len() < 256 && Path::new(name).file_name() == Some(name.as_ref());
        let file = self.out.join(name);
        match row.map(|row| row.get::<String>(0)).transpose()? {
            Some(_) if !is_file_name => return Err("the name cannot be a file's".into()),
            Some(plan) if plan == "broken" => {
                let tries = file.with_added_extension("tries");
                fs::File::options().create(true).append(true).open(tries)?.write_all(b"tried\n")?;
                return Err("the plan is broken".into());
            }
            Some(plan) => fs::write(file, plan)?,
            None if is_file_name && file.try_exists()? => fs::remove_file(file)?,
            None => {}
        }
        Ok(Action::Done)
    }

    fn config(&self) -> Config {
        let backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
        Config::new().backoff(backoff).max_attempts(5)
    }
}

/// Waits out an outage of the database, so that it uses up no tenant's attempts.
fn patiently<T>(cx: &Context, call: impl Fn() -> Result<T, Error>) -> Result<T, Error> {
    loop {
        match call() {
            Err(error) if error.is_transient() && cx.sleep(Duration::from_secs(1)).is_ok() => {
                log::warn!("trying again: {error}");
            }
            result => return result,
        }
    }
}

fn main() -> Result<(), BoxError> {
    log_warnings();
    let cx = until_interrupted()?;
    let arguments: Vec<String> = env::args().skip(1).collect();
    let (database, out) = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["--database", database, "--out", out] | ["--out", out, "--database", database] => {
            (Database::new(database)?, PathBuf::from(out))
        }
        [] => return check::run(&cx),
        _ => return Err("usage: tenants --database URL_OR_SQLITE_PATH --out DIR".into()),
    };
    fs::create_dir_all(&out)?;
    let prepared = patiently(&cx, || {
        // Of replicas that race to create the table, PostgreSQL refuses all but one.
        database.query(&cx, TABLE, &[]).or_else(|_| database.query(&cx, TABLE, &[]))?;
        database.install_trigger(&cx, "tenants", "tenants", "name")
    });
    if cx.stop().is_stopped() {
        return Ok(());
    }
    prepared?;
    let election = Election::new(database.clone(), "tenants")
        .lease_duration(Duration::from_secs(3))
        .renew_deadline(Duration::from_secs(2))
        .retry_period(Duration::from_millis(250))
        .stand_again();
    let manager = Manager::new().controller(Tenants { database, out }).election(election);
    Ok(manager.run_until(4, cx.stop())?)
}
