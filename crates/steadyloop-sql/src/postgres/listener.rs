//! A thread that turns notifications into hints. Without it, keys are still found by polling.

use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use postgres_protocol::message::backend::Message;
use steadyloop::service::Operation;
use steadyloop::{Backoff, Context, Stopped};

use super::connection::PostgresConnection;
use super::settings::Settings;
use crate::backend::{Connection, Purpose};
use crate::error::Error;

pub(super) fn start(
    settings: Arc<Settings>,
    queue: String,
    hint: Arc<dyn Fn() + Send + Sync>,
    cx: &Context,
) -> Operation<()> {
    Operation::start(cx, "postgres-listen", move |cx| -> Result<(), Stopped> {
        let backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(5)).jitter(0.2);
        let mut failures: u32 = 0;
        loop {
            let Err(error) = subscribe(&settings, cx).and_then(|mut connection| {
                failures = 0;
                // For what was committed while nobody listened.
                hint();
                forward(&mut connection, &queue, &*hint, cx)
            });
            cx.stop().check()?;
            failures = failures.saturating_add(1);
            // The source reports an outage, since its own calls fail too.
            log::debug!(queue = &*queue; "cannot listen, so keys are found by polling: {error}");
            cx.sleep(backoff.delay(failures, cx.random()))?;
        }
    })
}

fn subscribe(settings: &Settings, cx: &Context) -> Result<PostgresConnection, Error> {
    let mut connection = PostgresConnection::open(settings, Purpose::Own, cx)?;
    connection.script("LISTEN steadyloop", &cx.with_timeout(settings.connect_timeout))?;
    Ok(connection)
}

fn forward(
    connection: &mut PostgresConnection,
    queue: &str,
    hint: &dyn Fn(),
    cx: &Context,
) -> Result<std::convert::Infallible, Error> {
    connection.wire.until_cutoff(cx, Shutdown::Both, |wire| {
        loop {
            if let Message::NotificationResponse(body) = wire.receive()?
                && body.message()? == queue
            {
                hint();
            }
        }
    })
}
