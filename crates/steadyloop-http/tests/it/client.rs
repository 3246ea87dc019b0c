use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::Barrier;
use std::time::Duration;

use steadyloop::{Random, Stop};
use steadyloop_http::http::{Request, Response};
use steadyloop_http::{Client, Error, ErrorKind};

use crate::peers::*;

const OK: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
const GZIPPED: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ncontent-length: 25\r\n\r\n\
    \x1f\x8b\x08\0\0\0\0\0\0\x03\xcb\x48\xcd\xc9\xc9\x07\0\x86\xa6\x10\x36\x05\0\0\0";

fn client() -> Client {
    direct().connect_timeout(Duration::MAX).build().unwrap()
}

fn verdict(error: Error) -> (ErrorKind, bool) {
    (error.kind(), error.may_have_been_sent())
}

#[test]
fn a_stop_ends_a_handshake_a_send_and_a_wait_on_a_frozen_server() {
    for (scheme, size, sent) in [("https", 0, false), ("http", 32 << 20, true), ("http", 1, true)] {
        let (trigger, stop) = Stop::new();
        let (address, _frozen) = scripted(move |listener| {
            let mut stream = listener.accept().unwrap().0;
            stream.read_exact(&mut [0]).unwrap();
            trigger.stop();
            stream
        });
        let request = Request::post(format!("{scheme}://{address}")).body(vec![0; size]).unwrap();
        let error = client().send(request, Duration::MAX, &stop).unwrap_err();
        assert_eq!(verdict(error), (ErrorKind::Stopped, sent));
    }
}

/// Linux drops the handshakes that a full backlog has no room for.
#[cfg(target_os = "linux")]
#[test]
fn a_connect_that_hangs_ends_on_stop_and_on_time_out() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    socket2::SockRef::from(&listener).listen(0).unwrap();
    let address = listener.local_addr().unwrap();
    let _filler = std::net::TcpStream::connect(address).unwrap();
    let request = Request::get(format!("http://{address}")).body("").unwrap();

    let cx = steadyloop::Context::background().with_timeout(SHORT);
    let stopped = client().send(request.clone(), Duration::MAX, cx.stop()).unwrap_err();
    assert_eq!(verdict(stopped), (ErrorKind::Stopped, false));

    let hasty = direct().connect_timeout(SHORT).build().unwrap();
    let late = hasty.send(request, Duration::MAX, &Stop::never()).unwrap_err();
    assert_eq!(verdict(late), (ErrorKind::TimedOut, false));
}

#[test]
fn a_silent_stream_ends_on_stop_and_on_its_idle_time_out() {
    for (idle, kind) in [(Duration::MAX, ErrorKind::Stopped), (SHORT, ErrorKind::TimedOut)] {
        let (address, _frozen) =
            scripted(|listener| answer(&listener, format!("{CHUNKED}2\r\na\n\r\n").as_bytes()));
        let (trigger, stop) = Stop::new();
        let request = Request::get(format!("http://{address}")).body("").unwrap();
        let mut body = client().send(request, Duration::MAX, &stop).unwrap().into_body();
        let mut line = Vec::new();
        assert!(body.next_line(&mut line, 1).unwrap() && line == b"a");
        body.set_idle_timeout(idle);
        let timer = steadyloop::Context::background().with_timeout(SHORT);
        let stopper = trigger.clone();
        let _hook = (idle != SHORT).then(|| timer.stop().on_stop(move || stopper.stop()));
        assert_eq!(body.next_line(&mut line, 1).unwrap_err().kind(), kind);
    }
}

#[test]
fn a_request_to_a_frozen_server_times_out() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let request = Request::get(format!("http://{}", listener.local_addr().unwrap())).body("");
    let error = client().send(request.unwrap(), SHORT, &Stop::never()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
}

#[test]
fn errors_tell_not_sent_from_outcome_unknown() {
    let unheard = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    unheard.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let closed = unheard.local_addr().unwrap().as_socket().unwrap();
    let refused = get(&client(), &format!("http://me:secret@{closed}/")).unwrap_err();
    assert!(!format!("{refused} {refused:?}").contains("secret"));
    assert_eq!(verdict(refused), (ErrorKind::Connect, false));

    for url in ["/no-host", "ftp://127.0.0.1/", "http://127.0.0.1:99999/"] {
        assert_eq!(verdict(get(&client(), url).unwrap_err()), (ErrorKind::Invalid, false), "{url}");
    }
    let (address, _) = scripted(|listener| drop(answer(&listener, b"")));
    let broken = get(&client(), &format!("http://{address}")).unwrap_err();
    assert_eq!(verdict(broken), (ErrorKind::Broken, true));
}

#[test]
fn only_a_read_is_sent_again_when_a_reused_connection_dies() {
    for (method, is_retried) in [("GET", true), ("POST", false)] {
        let (address, server) = scripted(move |listener| {
            read_head(&mut answer(&listener, OK));
            is_retried.then(|| answer(&listener, OK));
            listener
        });
        let (client, url) = (client(), format!("http://{address}"));
        assert_eq!(text(get(&client, &url).unwrap()), "ok");
        let request = Request::builder().method(method).uri(url).body("").unwrap();
        let outcome = client.send(request, LONG, &Stop::never()).map(text).map_err(verdict);
        assert_eq!(
            outcome,
            if is_retried { Ok("ok".into()) } else { Err((ErrorKind::Broken, true)) }
        );
        let listener = server.join().unwrap();
        listener.set_nonblocking(true).unwrap();
        assert!(listener.accept().is_err());
    }
}

#[test]
fn many_workers_keep_one_connection_each() {
    let everyone = Barrier::new(16);
    let server = Running::start(server(), move |request, _| {
        everyone.wait();
        Response::new(request.extensions().get::<SocketAddr>().unwrap().to_string().into())
    });
    let client = client();
    let workers: Vec<_> = (0..16)
        .map(|_| {
            let (client, url) = (client.clone(), server.url("/"));
            spawn(move || [(); 5].map(|()| text(get(&client, &url).unwrap())))
        })
        .collect();
    let peers: BTreeSet<_> = workers.into_iter().flat_map(|w| w.join().unwrap()).collect();
    assert_eq!(peers.len(), 16);
}

#[test]
fn a_finished_requests_stop_does_not_touch_the_next_on_its_connection() {
    let (address, _server) = scripted(|listener| {
        let mut stream = answer(&listener, GZIPPED);
        assert!(read_head(&mut stream).contains("accept-encoding: gzip"));
        stream.write_all(OK).unwrap();
        stream
    });
    let (client, url) = (client(), format!("http://{address}"));
    let (trigger, stop) = Stop::new();
    let first = client.send(Request::get(&url).body("").unwrap(), LONG, &stop).unwrap();
    assert_eq!(text(first), "hello");
    trigger.stop();
    assert_eq!(text(get(&client, &url).unwrap()), "ok");
}

#[test]
fn every_method_carries_its_body() {
    let server = Running::echo(server());
    for method in ["POST", "PUT", "PATCH", "DELETE"] {
        for body in [String::new(), "x".repeat(200_000)] {
            let request = Request::builder().method(method).uri(server.url("/")).body(&body);
            let response = client().send(request.unwrap(), LONG, &Stop::never()).unwrap();
            assert!(text(response) == body, "{method}");
        }
    }
}

#[test]
fn a_redirect_is_returned_and_not_followed() {
    let moved = b"HTTP/1.1 302 Found\r\nlocation: /elsewhere\r\ncontent-length: 0\r\n\r\n";
    let (address, _) = scripted(|listener| answer(&listener, moved));
    assert_eq!(get(&client(), &format!("http://{address}")).unwrap().status(), 302);
}

#[test]
fn bodies_and_lines_have_limits_and_a_cut_line_is_an_error() {
    let body = |chunks: &'static str| {
        let response = format!("{CHUNKED}{chunks}");
        let (address, _) = scripted(move |listener| drop(answer(&listener, response.as_bytes())));
        get(&client(), &format!("http://{address}")).unwrap().into_body()
    };
    let (whole, line) = ("2\r\nab\r\n4\r\nc\nde\r\n0\r\n\r\n", &mut Vec::new());
    assert_eq!(body(whole).bytes(6).unwrap(), b"abc\nde");
    assert_eq!(body(whole).bytes(5).unwrap_err().kind(), ErrorKind::TooLarge);
    assert_eq!(body(whole).next_line(line, 2).unwrap_err().kind(), ErrorKind::TooLarge);
    let mut lines = body(whole);
    assert!(lines.next_line(line, 3).unwrap() && line == b"abc");
    assert!(lines.next_line(line, 3).unwrap() && line == b"de");
    assert!(!lines.next_line(line, 3).unwrap());
    assert_eq!(body("2\r\nab\r\n").next_line(line, 9).unwrap_err().kind(), ErrorKind::Broken);
}

#[test]
fn damaged_responses_never_panic_or_hang() {
    let chunked = format!("{CHUNKED}5;a=b\r\nhello\r\n0\r\nsum: 1\r\n\r\n");
    let client = client();
    let mut failures = 0;
    for seed in 0..600 {
        let random = Random::seeded(seed);
        let mut response = [OK, GZIPPED, chunked.as_bytes()][random.below(3)].to_vec();
        for _ in 0..=random.below(2) {
            let place = random.below(response.len());
            response[place] = b"\r\n :019f\0\xff"[random.below(10)];
        }
        let (address, server) = scripted(move |listener| drop(answer(&listener, &response)));
        let outcome = get(&client, &format!("http://{address}"));
        if let Err(error) = outcome.and_then(|response| response.into_body().bytes(1 << 20)) {
            assert_eq!(verdict(error), (ErrorKind::Broken, true), "seed {seed}");
            failures += 1;
        }
        server.join().unwrap();
    }
    assert!(failures > 100, "only {failures} failed");
}

#[test]
fn a_body_ends_where_its_head_says_and_only_then_is_its_connection_reused() {
    let chunked = format!("{CHUNKED}1;a=b\r\no\r\n1\r\nk\r\n0\r\nsum: 1\r\n\r\n");
    let interim = [b"HTTP/1.1 100 Continue\r\n\r\n", OK].concat();
    let rounds = [
        ("GET", chunked.into_bytes(), "ok"),
        ("GET", interim, "ok"),
        ("HEAD", b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n".to_vec(), ""),
        ("GET", b"HTTP/1.1 204 No Content\r\n\r\n".to_vec(), ""),
        ("GET", b"HTTP/1.1 200 OK\r\n\r\nuntil the close".to_vec(), "until the close"),
    ];
    let script = rounds.clone();
    let (address, server) = scripted(move |listener| {
        let mut stream = listener.accept().unwrap().0;
        drop(listener);
        for (method, response, _) in script {
            let head = read_head(&mut stream);
            assert!(
                head.starts_with(&format!("{method} /?a=b HTTP/1.1\r\nhost: 127.0.0.1:")),
                "{head}"
            );
            response.chunks(3).for_each(|piece| stream.write_all(piece).unwrap());
        }
    });
    let client = client();
    for (method, _, body) in rounds {
        let request = Request::builder().method(method).uri(format!("http://{address}?a=b"));
        assert_eq!(
            text(client.send(request.body("").unwrap(), LONG, &Stop::never()).unwrap()),
            body
        );
    }
    server.join().unwrap();
}

#[test]
fn a_connection_with_an_unread_body_is_not_reused() {
    let (address, _server) = scripted(|listener| {
        (answer(&listener, b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n"), answer(&listener, OK))
    });
    let (client, url) = (client(), format!("http://{address}"));
    drop(get(&client, &url).unwrap());
    assert_eq!(text(get(&client, &url).unwrap()), "ok");
}

#[test]
fn a_refusal_is_read_even_if_the_server_hung_up_on_the_body() {
    let refusal = b"HTTP/1.1 413 Too Large\r\ncontent-length: 2\r\n\r\nno";
    let (address, _server) = scripted(|listener| {
        let mut stream = listener.accept().unwrap().0;
        // Or the refusal could still be waiting here when the reset overtakes it.
        stream.set_nodelay(true).unwrap();
        read_head(&mut stream);
        stream.write_all(refusal).unwrap();
    });
    let request = Request::post(format!("http://{address}")).body(vec![0; 32 << 20]).unwrap();
    let response = client().send(request, LONG, &Stop::never()).unwrap();
    assert_eq!((response.status().as_u16(), &*text(response)), (413, "no"));
}

#[test]
fn a_response_that_is_framed_twice_is_the_last_on_its_connection() {
    let both = CHUNKED.replace("OK\r\n", "OK\r\ncontent-length: 1\r\n") + "1\r\na\r\n0\r\n\r\n";
    let (address, _server) =
        scripted(move |listener| (answer(&listener, both.as_bytes()), answer(&listener, OK)));
    let (client, url) = (client(), format!("http://{address}"));
    assert_eq!([(); 2].map(|()| text(get(&client, &url).unwrap())), ["a", "ok"]);
}

#[test]
fn a_response_that_never_gets_to_its_end_is_refused_with_the_cause() {
    for (response, cause) in [
        (format!("HTTP/1.1 200 OK\r\na: {}", "a".repeat(64 << 10)), "head is over 65536 bytes"),
        ("HTTP/1.1 100 Continue\r\n\r\n".repeat(17), "never gets past 1xx"),
        (format!("{CHUNKED}1;{}", "a".repeat(4096)), "over 4096 bytes"),
        (format!("{CHUNKED}1\r\na\r\n0\r\n{}", "a: b\r\n".repeat(129)), "over 128 trailers"),
    ] {
        let (address, _open) = scripted(move |listener| answer(&listener, response.as_bytes()));
        let outcome = get(&client(), &format!("http://{address}"));
        let error = outcome.and_then(|response| response.into_body().bytes(9)).unwrap_err();
        assert!(steadyloop::report(&error).to_string().contains(cause), "{error:?}");
    }
}
