//! The service: `POST /TENANT` stores a message, and a controller delivers it at least once.
//!
//! A row is a message that has not been delivered yet. Each tenant has a limiter of its own, and
//! no worker waits for one, so a tenant that is throttled delays no other.

use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use steadyloop::durable::{self, SharedLimiter};
use steadyloop::{Action, BoxError, Context, Controller, Manager, Rate, Sources};
use steadyloop_sql::Database;

use crate::http::{self, Reply};

pub(crate) const WORKERS: usize = 2;
/// AUTOINCREMENT never gives an id twice, so the receiver can use it to drop repeats.
const TABLE: &str = "CREATE TABLE IF NOT EXISTS outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    tenant TEXT NOT NULL,
    body TEXT NOT NULL
)";

pub(crate) fn run(
    database: Database,
    listen: SocketAddr,
    receiver: SocketAddr,
    cx: &Context,
) -> Result<(), BoxError> {
    database.query(cx, TABLE, &[])?;
    database.install_trigger(cx, "deliveries", "outbox", "id")?;
    let deliveries = Deliveries { database: database.clone(), receiver };
    // A task is started again with backoff, so a port that is still taken is only a delay.
    let manager = Manager::new().controller(deliveries).task("http", |cx| {
        let listener = TcpListener::bind(listen)?;
        println!("listening on {}", listener.local_addr()?);
        http::serve(&listener, cx, |path, body| accept(&database, path, body, cx))
    });
    Ok(manager.run_until(WORKERS, cx.stop())?)
}

/// Answers once the row is on disk.
fn accept(database: &Database, path: &str, body: &str, cx: &Context) -> Reply {
    let is_name = |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric());
    let Some(tenant) = path.strip_prefix('/').filter(is_name) else {
        return Reply(404, None);
    };
    match database.query(cx, "INSERT INTO outbox (tenant, body) VALUES ($1, $2)", &[&tenant, &body])
    {
        Ok(_) => Reply(202, None),
        Err(error) => {
            log::error!("cannot store a message: {error}");
            Reply(503, Some(1))
        }
    }
}

/// Sends each row to the receiver, and deletes it once it has been taken.
struct Deliveries {
    database: Database,
    receiver: SocketAddr,
}

impl Controller for Deliveries {
    type Key = i64;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, i64> {
        Sources::new().with(durable::source(self.database.clone(), "deliveries"))
    }

    fn reconcile(&self, id: &i64, cx: &Context) -> Result<Action, BoxError> {
        let select = "SELECT tenant, body FROM outbox WHERE id = $1";
        let Some(row) = self.database.query(cx, select, &[id])?.pop() else {
            return Ok(Action::Done);
        };
        let (tenant, body): (String, String) = (row.get(0)?, row.get(1)?);
        let rate = Rate::per_second(50.0).burst(5);
        let limiter = SharedLimiter::new(self.database.clone(), &tenant, rate);
        if let Err(wait) = limiter.try_acquire(cx)? {
            return Ok(Action::RequeueAfter(wait));
        }
        match http::post(self.receiver, &format!("/{tenant}/{id}"), &body)? {
            Reply(200..300, _) => {
                // A crash just here sends the message again, under the same id.
                self.database.query(cx, "DELETE FROM outbox WHERE id = $1", &[id])?;
                Ok(Action::Done)
            }
            Reply(_, Some(seconds)) => {
                let pause = Duration::from_secs(seconds);
                limiter.pause(cx, pause)?;
                Ok(Action::RequeueAfter(pause))
            }
            Reply(status, None) => Err(format!("the receiver answered {status}").into()),
        }
    }
}
