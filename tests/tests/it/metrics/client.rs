//! The `rest_client_` families.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use k8s_openapi::api::core::v1::Pod;
use steadyloop::{Context, Rate};
use steadyloop_kube::{Client, ClientConfig, ObjectKey};
use steadyloop_observe::Observe;

use super::{Scrape, after_task};

const RESET: &str = "";

/// A server that gives each connection the next status line, with any headers, and then closes its
/// port. Returns its host and a client of it.
fn answering(answers: impl IntoIterator<Item = impl Into<String>>) -> (String, Client) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    let answers: Vec<String> = answers.into_iter().map(Into::into).collect();
    let serving = thread::Builder::new().spawn(move || {
        for answer in answers {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            if answer != RESET {
                let rest = "connection: close\r\ncontent-length: 2\r\n\r\n{}";
                write!(stream, "HTTP/1.1 {answer}\r\n{rest}").unwrap();
            }
        }
    });
    serving.unwrap();
    let client = Client::from_config(ClientConfig::new(&format!("http://{host}/prefix"))).unwrap();
    (host, client)
}

fn get(client: &Client, cx: &Context) -> bool {
    client.api::<Pod>().get(cx, &ObjectKey::new("private", "private")).is_ok()
}

/// One call that is throttled by the server, then reset, and then answered.
pub(super) fn after_retries(observe: Observe) -> (String, Scrape) {
    let (host, client) = answering(["429 Slow\r\nretry-after: 1", RESET, "200 OK"]);
    (host, after_task(observe, |cx| assert!(get(&client, cx))))
}

#[test]
fn every_attempt_is_a_request_and_all_but_the_first_are_retries() {
    let (host, scrape) = after_retries(Observe::new());
    let requests =
        |code| format!(r#"rest_client_requests_total{{code="{code}",method="GET",host="{host}"}}"#);
    let retries = |code| {
        format!(r#"rest_client_request_retries_total{{code="{code}",verb="GET",host="{host}"}}"#)
    };
    assert_eq!(["429", "<error>", "200"].map(|code| scrape.value(&requests(code))), [1.0; 3]);
    assert_eq!(
        scrape.all("rest_client_request_retries"),
        [(&*retries("200"), 1.0), (&*retries("<error>"), 1.0)]
    );
    assert!(!scrape.0.contains("private") && !scrape.0.contains("prefix"));
}

#[test]
fn times_and_sizes_are_measured_and_the_time_includes_the_rate_limit() {
    let (host, client) = answering(["200 OK"; 2]);
    let client = client.with_rate(Rate::per_second(0.5).burst(1));
    let scrape = after_task(Observe::new(), |cx| assert!(get(&client, cx) && get(&client, cx)));
    let value = |name: &str, more: &str| {
        scrape.value(&format!(r#"rest_client_{name}{{verb="GET",host="{host}"{more}}}"#))
    };
    assert_eq!(value("rate_limiter_duration_seconds_sum", ""), 2.0);
    assert_eq!(value("request_duration_seconds_sum", ""), 2.0);
    assert_eq!(value("request_duration_seconds_count", ""), 2.0);
    assert_eq!(value("request_duration_seconds_bucket", r#",le="0.005""#), 1.0);
    assert_eq!(value("request_size_bytes_sum", ""), 0.0);
    assert_eq!(value("response_size_bytes_sum", ""), 4.0);
}

#[test]
fn a_call_counts_for_the_manager_whose_context_it_has_even_through_another_client() {
    let (_, client) = answering(["200 OK"; 4]);
    let wrapping = Client::new(client.transport().clone());
    let requests = |scrape: Scrape| scrape.all("rest_client_requests_total")[0].1;
    let outer = after_task(Observe::new(), |outer| {
        let inner = after_task(Observe::new(), |inner| {
            assert!(get(&client, outer) && get(&client, &Context::background()));
            assert!(get(&client, inner) && get(&wrapping, &inner.detached()));
        });
        assert_eq!(requests(inner), 2.0);
    });
    assert_eq!(requests(outer), 1.0);
}

#[test]
fn made_up_status_codes_share_their_class() {
    let (host, client) = answering((520..600).map(|code| format!("{code} Odd")));
    let scrape = after_task(Observe::new(), |cx| assert!((520..600).all(|_| !get(&client, cx))));
    let series = format!(r#"rest_client_requests_total{{code="5xx",method="GET",host="{host}"}}"#);
    assert_eq!(scrape.all("rest_client_requests_total"), [(&*series, 80.0)]);
}

#[test]
fn hosts_past_the_limit_are_counted_together() {
    let servers: Vec<(String, Client)> = (0..70).map(|_| answering(["200 OK"])).collect();
    let scrape =
        after_task(Observe::new(), |cx| assert!(servers.iter().all(|(_, client)| get(client, cx))));
    assert_eq!(scrape.all("rest_client_requests_total").len(), 65);
    let others = r#"rest_client_request_duration_seconds_count{verb="GET",host="<other>"}"#;
    assert_eq!(scrape.value(others), 6.0);
}

#[test]
fn a_family_that_the_program_serves_itself_is_not_served_twice() {
    let own = "# TYPE rest_client_requests_total counter\n\
               \x20rest_client_request_duration_seconds_count{verb=\"GET\"} 7\n\
               process_cpu_seconds_total\t5\n\
               # process_open_fds is left to the library\n\
               process_threads_started_total 9";
    let (_, scrape) = after_retries(Observe::new().metrics(|| own.to_owned()));
    let ours = Scrape(scrape.0.strip_suffix(&format!("{own}\n")).unwrap().to_owned());
    for family in ["rest_client_requests", "rest_client_request_duration", "process_cpu"] {
        assert!(!ours.0.contains(family), "{family} is in\n{}", ours.0);
    }
    assert_eq!(ours.all("rest_client_request_retries_total").len(), 2);
    #[cfg(target_os = "linux")]
    assert!(ours.value("process_open_fds") > 0.0 && ours.value("process_threads") > 0.0);
}
