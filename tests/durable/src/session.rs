//! Another program's connection, which can hold a transaction open.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::Duration;

use rusqlite::fallible_iterator::FallibleIterator;

const END_OF_ANSWER: &str = "-- the end --";

/// A connection through `psql` or rusqlite, and so through none of the code under test.
#[derive(Debug)]
pub struct Session(Driver);

#[derive(Debug)]
enum Driver {
    Sqlite(rusqlite::Connection),
    Psql(Child, BufReader<ChildStdout>),
}

impl Session {
    /// Connects to a PostgreSQL URL, or to the path of a SQLite file.
    pub fn new(location: &str) -> Self {
        if !location.starts_with("postgres://") {
            let connection = rusqlite::Connection::open(location).unwrap();
            connection.busy_timeout(Duration::from_mins(1)).unwrap();
            return Self(Driver::Sqlite(connection));
        }
        let mut psql = crate::postgres::program("psql");
        psql.args(["-XqAt", "--set=ON_ERROR_STOP=1", location]);
        let mut child = psql.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self(Driver::Psql(child, output))
    }

    /// Runs statements, and returns the rows of those that give one column of text.
    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Vec<String> {
        let mut rows: Vec<String> = Vec::new();
        match &mut self.0 {
            Driver::Sqlite(connection) => {
                let mut batch = rusqlite::Batch::new(connection, sql);
                while let Some(mut statement) = batch.next().unwrap() {
                    let found = statement.raw_query().mapped(|row| row.get::<_, String>(0));
                    rows.extend(found.map(Result::unwrap));
                }
            }
            Driver::Psql(child, output) => {
                writeln!(child.stdin.as_ref().unwrap(), "{sql};\n\\echo {END_OF_ANSWER}").unwrap();
                loop {
                    match output.lines().next() {
                        Some(Ok(line)) if line == END_OF_ANSWER => break,
                        Some(Ok(line)) => rows.push(line),
                        _ => panic!("psql failed at: {sql}"),
                    }
                }
            }
        }
        rows
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Driver::Psql(child, _) = &mut self.0 {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
