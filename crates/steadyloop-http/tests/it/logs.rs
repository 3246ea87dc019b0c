use std::sync::Mutex;

use log::{LevelFilter, Log, Metadata, Record};
use steadyloop::Stop;
use steadyloop_http::http::Request;

use crate::peers::*;

/// Every log line of this program.
struct Lines(Mutex<Vec<String>>);

static LINES: Lines = Lines(Mutex::new(Vec::new()));

impl Log for Lines {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

#[test]
fn no_credential_reaches_a_log_at_any_level() {
    log::set_logger(&LINES).unwrap();
    log::set_max_level(LevelFilter::Trace);
    // Repeated, so that it would be found in a dump that is cut into short rows.
    let secret = "hush".repeat(16);
    let server = Running::echo(server());
    let request = Request::post(format!("http://me:{secret}@{}/?{secret}", server.address))
        .header("authorization", format!("Bearer {secret}"))
        .body(&secret);
    let client = direct().build().unwrap();
    log::trace!("listening");
    assert_eq!(text(client.send(request.unwrap(), LONG, &Stop::never()).unwrap()), secret);
    drop(server);

    let lines = LINES.0.lock().unwrap().clone();
    assert!(lines.contains(&"listening".to_owned()));
    assert_eq!(lines.iter().find(|line| line.contains("hush")), None);
}
