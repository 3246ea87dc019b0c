//! Carries the store's reviews to webhooks over HTTPS, on this machine only.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::Read;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use serde::de::IgnoredAny;
use steadyloop::observe::Observer;
use steadyloop::{Manager, Stop, report};
use steadyloop_http::http::{Request, Response, Uri};
use steadyloop_http::{Client, Proxy};
use steadyloop_store::{WebhookCall, WebhookCaller};

const MAX_ANSWER: usize = 128 << 20;
/// Each rotation of an authority needs a new client.
const MAX_CLIENTS: usize = 64;

#[derive(Default)]
pub(crate) struct HttpsCaller {
    /// By the name that a certificate must have, and the authorities.
    clients: Mutex<BTreeMap<(String, Vec<u8>), Client>>,
    /// That of the manager, until all its threads have ended.
    stop: Mutex<Weak<Stop>>,
}

/// Keeps the stop in force. A manager drops a task when that returns, but its observers last.
struct Owner {
    _stop: Arc<OnceLock<Arc<Stop>>>,
}

impl Observer for Owner {}

impl HttpsCaller {
    /// Has calls end when `manager` stops, and fail at once from then until its run is over, so
    /// that a write which is under way cannot hold it up with its next webhook.
    pub(crate) fn stop_with<'a>(self: Arc<Self>, manager: Manager<'a>) -> Manager<'a> {
        let slot: Arc<OnceLock<Arc<Stop>>> = Arc::default();
        let manager = manager.observer(Owner { _stop: Arc::clone(&slot) });
        manager.task("webhook-calls", move |cx| {
            *self.stop.lock() = Arc::downgrade(slot.get_or_init(|| Arc::new(cx.stop().clone())));
            cx.stop().wait();
            Ok::<(), Infallible>(())
        })
    }

    fn client(&self, name: &str, ca_bundle: &[u8]) -> Result<Client, String> {
        let (mut clients, key) = (self.clients.lock(), (name.to_owned(), ca_bundle.to_vec()));
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let builder = Client::builder().proxy(Proxy::none()).server_name(name);
        let builder = if ca_bundle.is_empty() { builder } else { builder.roots(ca_bundle) };
        let client = builder.build().map_err(|error| error.to_string())?;
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        Ok(clients.entry(key).or_insert(client).clone())
    }
}

impl WebhookCaller for HttpsCaller {
    fn call(&self, call: &WebhookCall) -> Result<Vec<u8>, String> {
        let parse = |url: &str| {
            url.parse::<Uri>().map_err(|error| format!("its URL is not valid: {error}"))
        };
        let named: Uri = parse(&call.url)?;
        let authority: &str = match &call.endpoints {
            Some(endpoints) => endpoints.first().ok_or("no endpoints available for its service")?,
            None => named.authority().map_or("", |authority| authority.as_str()),
        };
        let (path, seconds) = (named.path(), call.timeout.as_secs());
        let target: Uri = parse(&format!("https://{authority}{path}?timeout={seconds}s"))?;
        // Anyone who can apply a manifest chooses the address, and simulated pods have made-up ones.
        let host: &str = host_of(&target);
        if !is_loopback(host) {
            return Err(format!("the embedded cluster calls only loopback addresses, not {host}"));
        }
        let request = Request::post(target)
            .header("content-type", "application/json")
            .header("accept", "application/json")
            .body(&call.body)
            .map_err(|error| error.to_string())?;
        let stop: Stop = self.stop.lock().upgrade().map_or_else(Stop::never, Arc::unwrap_or_clone);
        let client: Client = self.client(host_of(&named), &call.ca_bundle)?;
        let answer = client.send(request, call.timeout, &stop);
        let (head, body) = answer.map_err(|error| report(&error).to_string())?.into_parts();
        successful_body(Response::from_parts(head, read_answer(body)?))
    }
}

/// Some servers, such as Python's, end an answer by closing the connection without ending TLS. JSON
/// shows by itself whether it is whole.
fn read_answer(body: impl Read) -> Result<Vec<u8>, String> {
    let mut bytes: Vec<u8> = Vec::new();
    match body.take(MAX_ANSWER as u64 + 1).read_to_end(&mut bytes) {
        Ok(length) if length > MAX_ANSWER => Err(format!("its answer is over {MAX_ANSWER} bytes")),
        Err(error) if serde_json::from_slice::<IgnoredAny>(&bytes).is_err() => {
            Err(report(&error).to_string())
        }
        _ => Ok(bytes),
    }
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

fn host_of(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

pub(crate) fn successful_body(response: Response<Vec<u8>>) -> Result<Vec<u8>, String> {
    if response.status().is_success() {
        return Ok(response.into_body());
    }
    let start = String::from_utf8_lossy(&response.body()[..response.body().len().min(200)]);
    Err(format!("it answered {}: {}", response.status(), start.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_ends_abruptly_counts_only_if_it_is_whole() {
        struct Cut;

        impl Read for Cut {
            fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
                Err(std::io::ErrorKind::UnexpectedEof.into())
            }
        }
        assert_eq!(read_answer(b"{\"a\":1}".chain(Cut)).unwrap(), b"{\"a\":1}");
        assert!(read_answer(b"{\"a\":1".chain(Cut)).is_err());
    }

    #[test]
    fn only_a_loopback_host_counts_as_one() {
        let passes = |url: &'static str| is_loopback(host_of(&Uri::from_static(url)));
        assert!(
            ["https://localhost", "https://127.9.0.1:1", "https://[::1]:1"].into_iter().all(passes)
        );
        let others =
            ["https://192.0.2.1", "https://localhost.invalid", "https://127.0.0.1@a.invalid"];
        assert!(!others.into_iter().any(passes));
    }
}
