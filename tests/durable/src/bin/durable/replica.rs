//! The process that the kill rounds kill. It copies each row of `items` to a file.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use steadyloop::{
    Action, BoxError, Context, Controller, Election, Manager, Sources, Stop, durable,
};
use steadyloop_sql::Database;

#[derive(clap::Args)]
pub(crate) struct Options {
    database: String,
    out: PathBuf,
    #[arg(long)]
    sharded: bool,
}

struct Copier {
    database: Database,
    out: PathBuf,
}

impl Controller for Copier {
    type Key = String;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, String> {
        Sources::new().with(durable::source(self.database.clone(), "items"))
    }

    fn reconcile(&self, name: &String, cx: &Context) -> Result<Action, BoxError> {
        let row =
            self.database.query(cx, "SELECT value FROM items WHERE name = $1", &[name])?.pop();
        // Time for a kill, or for another change, between the read and the write.
        cx.sleep(Duration::from_micros(cx.random().below(8000) as u64))?;
        match cx.random().below(10) {
            0 => return Err("a failure, to be retried from the store".into()),
            1 => return Ok(Action::RequeueAfter(Duration::from_millis(20))),
            _ => {}
        }
        let file = self.out.join(name);
        match row {
            Some(row) => fs::write(file, row.get::<String>(0)?)?,
            None if file.exists() => fs::remove_file(file)?,
            None => {}
        }
        Ok(Action::Done)
    }

    fn shard_bytes(&self, name: &String) -> Vec<u8> {
        name.clone().into()
    }
}

pub(crate) fn run(Options { database, out, sharded }: Options) -> Result<(), BoxError> {
    let database = Database::new(&database)?;
    let mut manager = Manager::new().controller(Copier { database: database.clone(), out });
    if sharded {
        let election = Election::new(database, "items")
            .lease_duration(Duration::from_millis(500))
            .renew_deadline(Duration::from_millis(400))
            .retry_period(Duration::from_millis(50));
        manager = manager.election(election.shards(4));
    }
    Ok(manager.run_until(2, &Stop::never())?)
}
