//! Each round commits changes, waits until work on them has begun, and sends SIGKILL to a replica.
//! Every tenth round also ends the server. Every fiftieth, the files must come to equal the table.
//!
//! No replica lists the table, so a change that the store loses stays lost.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;
use std::{env, fs};

use rustix::process::Signal;
use steadyloop::{BoxError, Context};
use steadyloop_durable_tests::{Postgres, Session, eventually};
use steadyloop_sql::Database;

const ROUNDS_PER_CHECK: usize = 50;
const ROUNDS_PER_SERVER_STOP: usize = 10;
const ROWS_PER_ROUND: usize = 8;
const OWED: &str = "SELECT key FROM steadyloop_changes UNION SELECT key FROM steadyloop_keys";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many rounds on each database
    #[arg(long, default_value_t = 1000)]
    rounds: usize,
    /// Only this database
    #[arg(long, value_parser = ["sqlite", "postgres"])]
    only: Option<String>,
}

/// Dropping it is `kill -9`.
struct Replica(Child);

struct Rounds<'a> {
    location: String,
    out: &'a Path,
    server: Option<Postgres>,
    writer: Session,
    cx: Context,
    server_stops: usize,
    kills_with_work_owed: usize,
}

pub(crate) fn run(options: &Options) -> Result<(), BoxError> {
    for kind in ["sqlite", "postgres"] {
        if options.only.as_ref().is_some_and(|only| only != kind) {
            continue;
        }
        let scratch = tempfile::tempdir()?;
        let out = &scratch.path().join("out");
        fs::create_dir(out)?;
        let server = (kind == "postgres").then(Postgres::start);
        let file = || scratch.path().join("items.db").display().to_string();
        let location = server.as_ref().map_or_else(file, Postgres::url);
        let cx = Context::background();
        Session::new(&location).run("CREATE TABLE items (name text PRIMARY KEY, value text)");
        Database::new(&location)?.install_trigger(&cx, "items", "items", "name")?;
        let writer = Session::new(&location);
        let mut rounds =
            Rounds { location, out, server, writer, cx, server_stops: 0, kills_with_work_owed: 0 };
        for first in (0..options.rounds).step_by(ROUNDS_PER_CHECK) {
            rounds.play_and_check(first, (first + ROUNDS_PER_CHECK).min(options.rounds))?;
        }
        println!(
            "{kind}: {} kills, {} of them with work owed, and {} server stops; no change was lost",
            options.rounds, rounds.kills_with_work_owed, rounds.server_stops
        );
    }
    Ok(())
}

impl Rounds<'_> {
    /// By turns one replica with no election, and two that share shards.
    fn play_and_check(&mut self, first: usize, end: usize) -> Result<(), BoxError> {
        let count = 1 + first / ROUNDS_PER_CHECK % 2;
        let mut replicas: Vec<Replica> =
            (0..count).map(|_| self.start(count > 1)).collect::<Result<_, _>>()?;
        for round in first..end {
            self.write(round);
            let has_file = |row: usize| self.out.join(format!("{round}-{row}")).exists();
            eventually("work begins", || (0..ROWS_PER_ROUND).any(has_file).then_some(()));
            self.cx.sleep(Duration::from_micros(self.cx.random().below(20_000) as u64))?;
            if round % ROUNDS_PER_SERVER_STOP == 0 {
                self.restart_server();
            }
            drop(replicas.swap_remove(self.cx.random().below(count)));
            self.kills_with_work_owed += usize::from(!self.writer.run(OWED).is_empty());
            replicas.push(self.start(count > 1)?);
        }
        self.check(end)?;
        self.writer.run(if self.server.is_some() { "TRUNCATE items" } else { "DELETE FROM items" });
        self.check(end)?;
        eprintln!("{end} rounds");
        Ok(())
    }

    fn start(&self, is_sharded: bool) -> Result<Replica, BoxError> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["replica", &self.location]).arg(self.out);
        Ok(Replica(command.args(is_sharded.then_some("--sharded")).spawn()?))
    }

    /// Most rows are written once, so that no later change makes up for a lost one.
    fn write(&mut self, round: usize) {
        let last = round.wrapping_sub(1);
        // It gets its stamp first and commits last. SQLite has one writer at a time.
        let mut slow = self.server.is_some().then(|| Session::new(&self.location));
        if let Some(slow) = &mut slow {
            slow.run(&format!("BEGIN; INSERT INTO items VALUES ('{round}-late', 'late')"));
        }
        let rows =
            Vec::from_iter((0..ROWS_PER_ROUND).map(|row| format!("('{round}-{row}', 'new')")));
        self.writer.run(&format!(
            "INSERT INTO items VALUES {};
             UPDATE items SET value = 'at once' WHERE name = '{round}-0';
             UPDATE items SET value = 'later' WHERE name = '{last}-1';
             UPDATE items SET name = '{last}-renamed' WHERE name = '{last}-2';
             DELETE FROM items WHERE name = '{last}-3';
             BEGIN; DELETE FROM items WHERE name = '{last}-4'; ROLLBACK",
            rows.join(", ")
        ));
        if let Some(slow) = &mut slow {
            slow.run("COMMIT");
        }
    }

    fn restart_server(&mut self) {
        if let Some(server) = &mut self.server {
            server.stop([Signal::KILL, Signal::QUIT, Signal::INT][self.server_stops % 3]);
            server.restart();
            self.writer = Session::new(&self.location);
            self.server_stops += 1;
        }
    }

    fn check(&mut self, round: usize) -> Result<(), BoxError> {
        eventually("nothing is owed", || self.writer.run(OWED).is_empty().then_some(()));
        let rows = BTreeSet::from_iter(self.writer.run("SELECT name || '=' || value FROM items"));
        let mut files: BTreeSet<String> = BTreeSet::new();
        for entry in fs::read_dir(self.out)? {
            let entry = entry?;
            files.insert(format!(
                "{}={}",
                entry.file_name().display(),
                fs::read_to_string(entry.path())?
            ));
        }
        let differences: Vec<&String> = rows.symmetric_difference(&files).collect();
        if differences.is_empty() {
            return Ok(());
        }
        Err(format!("after {round} rounds, only the table or only the files have {differences:?}")
            .into())
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
