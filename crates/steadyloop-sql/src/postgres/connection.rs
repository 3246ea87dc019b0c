//! One session with a server.

use std::fmt::{Display, Write};
use std::io;
use std::net::Shutdown;

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::IsNull;
use postgres_protocol::message::backend::{DataRowBody, Message};
use postgres_protocol::message::frontend;
use steadyloop::Context;

use super::dial::dial;
use super::settings::Settings;
use super::wire::{Wire, server_error};
use crate::backend::{Answer, Connection, Params, Purpose};
use crate::error::Error;
use crate::row::Row;

/// Begins each transaction of our own.
///
/// A queue's size changes faster than its statistics do, and a plan for an empty one reads all of a
/// full one for each page. So the planner is left only the walk along an index. The time-outs keep
/// abandoned requests from piling up, and a frozen replica from holding its locks.
const OWN_SETTINGS: &str = "SELECT
    set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
    set_config('enable_sort', 'off', true), set_config('enable_material', 'off', true),
    set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
    set_config('jit', 'off', true), set_config('max_parallel_workers_per_gather', '0', true),
    set_config('lock_timeout', '2s', true),
    set_config('idle_in_transaction_session_timeout', '5s', true)";

pub(super) struct PostgresConnection {
    pub(super) wire: Wire,
    purpose: Purpose,
    is_in_transaction: bool,
    /// Set from a request until the server is ready for the next.
    awaits_answer: bool,
}

impl PostgresConnection {
    pub(super) fn open(settings: &Settings, purpose: Purpose, cx: &Context) -> Result<Self, Error> {
        Ok(Self {
            wire: dial(settings, cx)?,
            purpose,
            is_in_transaction: false,
            awaits_answer: false,
        })
    }

    /// Sends what `write` writes, and returns the answer to its last statement.
    fn request(
        &mut self,
        cx: &Context,
        write: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> Result<Answer, Error> {
        self.awaits_answer = true;
        write(&mut self.wire.outgoing)?;
        self.wire.until_cutoff(cx, Shutdown::Both, |wire| Ok(wire.flush()?))?;
        // Only reads end, since a pooler takes no cancel request for a client that has hung up.
        self.wire.until_cutoff(cx, Shutdown::Read, |wire| {
            let mut result = Ok(Answer::default());
            loop {
                cx.cutoff().check()?;
                let message = match wire.receive() {
                    Ok(message) => message,
                    // A fatal error is followed by the end of the connection, and says more.
                    Err(error) => return result.and(Err(error)),
                };
                match (message, &mut result) {
                    (Message::BindComplete, Ok(answer)) => *answer = Answer::default(),
                    (Message::DataRow(body), Ok(answer)) => answer.rows.push(row(&body)?),
                    (Message::CommandComplete(body), Ok(answer)) => {
                        let count = body.tag()?.strip_prefix("DELETE ").map(str::parse);
                        answer.deleted = count.and_then(Result::ok).unwrap_or_default();
                    }
                    (Message::ErrorResponse(body), _) => result = Err(server_error(&body)),
                    (Message::CopyInResponse(_) | Message::CopyOutResponse(_), _) => {
                        return Err(Error::permanent("COPY is not supported"));
                    }
                    (Message::ReadyForQuery(body), _) => {
                        self.is_in_transaction = body.status() != b'I';
                        self.awaits_answer = false;
                        return result;
                    }
                    _ => {}
                }
            }
        })
    }
}

impl Drop for PostgresConnection {
    fn drop(&mut self) {
        // Our own statements have time-outs on the server.
        if self.awaits_answer && self.purpose == Purpose::User {
            let _ = self.wire.cancel();
        }
    }
}

impl Connection for PostgresConnection {
    fn run(&mut self, sql: &str, params: Params<'_>, cx: &Context) -> Result<Answer, Error> {
        // Statements before one Sync share a transaction.
        let needs_settings = self.purpose == Purpose::Own && !self.is_in_transaction;
        self.request(cx, |out| {
            if needs_settings {
                write_statement(OWN_SETTINGS, &[], out)?;
            }
            write_statement(sql, params, out)?;
            frontend::sync(out);
            Ok(())
        })
    }

    fn script(&mut self, sql: &str, cx: &Context) -> Result<(), Error> {
        self.request(cx, |out| frontend::query(sql, out)).map(drop)
    }

    fn begin(&mut self, cx: &Context) -> Result<(), Error> {
        self.script(&format!("BEGIN ISOLATION LEVEL READ COMMITTED; {OWN_SETTINGS}"), cx)
    }

    fn is_in_transaction(&self) -> bool {
        self.is_in_transaction
    }

    fn is_usable(&self) -> bool {
        !self.awaits_answer && self.wire.is_quiet()
    }
}

fn write_statement(sql: &str, params: Params<'_>, out: &mut BytesMut) -> io::Result<()> {
    let as_text = |param: &&dyn Display, out: &mut BytesMut| {
        write!(out, "{param}")?;
        Ok(IsNull::No)
    };
    frontend::parse("", sql, [], out)?;
    frontend::bind("", "", [], params, as_text, [], out).map_err(|_| {
        io::Error::new(io::ErrorKind::InvalidInput, "the parameters are too many or too long")
    })?;
    frontend::execute("", 0, out)
}

fn row(body: &DataRowBody) -> io::Result<Row> {
    let text = |range| String::from_utf8_lossy(&body.buffer()[range]).into_owned();
    Ok(Row(body.ranges().map(|range| Ok(range.map(text))).collect()?))
}
