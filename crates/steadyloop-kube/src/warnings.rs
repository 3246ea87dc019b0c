//! Logs what a server warns of, such as a field that it dropped or an API that is going away.

use std::collections::BTreeSet;
use std::io;

use http::header::WARNING;
use http::{HeaderValue, Request, Response};
use log::Level;
use parking_lot::Mutex;
use steadyloop::Context;

use crate::transport::{Lines, Transport};

/// Some warnings name an object, so their number has no bound. Further ones are logged as repeats.
const MAX_REMEMBERED: usize = 256;
const MAX_TEXT_LENGTH: usize = 512;

/// A transport that logs each warning at `warn` once, and its repeats at `debug`.
pub(crate) struct LogWarnings<T> {
    transport: T,
    logged: Logged,
}

#[derive(Default)]
struct Logged(Mutex<BTreeSet<String>>);

impl<T> LogWarnings<T> {
    pub(crate) fn new(transport: T) -> Self {
        Self { transport, logged: Logged::default() }
    }

    fn log<B>(&self, response: &Response<B>) {
        for text in response.headers().get_all(WARNING).iter().filter_map(text_of) {
            let level: Level =
                if self.logged.is_first_time(&text) { Level::Warn } else { Level::Debug };
            log::log!(level, "the server warns: {text}");
        }
    }
}

impl Logged {
    fn is_first_time(&self, text: &str) -> bool {
        let mut logged = self.0.lock();
        logged.len() < MAX_REMEMBERED && logged.insert(text.to_owned())
    }
}

/// The text of `299 - "text"`, on one line.
fn text_of(header: &HeaderValue) -> Option<String> {
    let text: String = serde_json::from_slice(header.as_bytes().strip_prefix(b"299 - ")?).ok()?;
    Some(text[..text.floor_char_boundary(MAX_TEXT_LENGTH)].replace(char::is_control, " "))
}

impl<T: Transport> Transport for LogWarnings<T> {
    fn send(&self, cx: &Context, request: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>> {
        self.transport.send(cx, request).inspect(|response| self.log(response))
    }

    fn stream(
        &self,
        cx: &Context,
        request: Request<Vec<u8>>,
    ) -> io::Result<Response<Box<dyn Lines>>> {
        self.transport.stream(cx, request).inspect(|response| self.log(response))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_is_one_line_of_text() {
        let text = |header| text_of(&HeaderValue::from_static(header));
        assert_eq!(text(r#"299 - "unknown field \"a\"\n""#).unwrap(), r#"unknown field "a" "#);
        assert_eq!(text(r#"110 proxy "Response is stale""#), None);
    }

    #[test]
    fn a_warning_counts_as_new_once_and_only_so_many_do() {
        let logged = Logged::default();
        let news = (0..1000)
            .flat_map(|number| [number, number])
            .filter(|number| logged.is_first_time(&number.to_string()));
        assert!(news.eq(0..MAX_REMEMBERED));
    }
}
