use std::io::{self, Read, Write};

use steadyloop::Stop;
use steadyloop::crossbeam_channel::unbounded;
use steadyloop_http::http::Response;
use steadyloop_http::{ErrorKind, Reply};

use crate::peers::*;

const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
const LAST_GET: &str = "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";

fn statuses(responses: &str) -> Vec<&str> {
    responses.split("HTTP/1.1 ").skip(1).map(|response| &response[..3]).collect()
}

#[test]
fn pipelined_requests_are_answered_in_order_on_one_connection() {
    let said = Running::echo(server()).exchange(
        "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n\
         HEAD / HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n\r\nxyz\
         PUT / HTTP/1.0\r\nContent-Length: 1\r\n\r\nc",
    );
    let expected = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nab\
        HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\n\
        HTTP/1.1 200 OK\r\ncontent-length: 1\r\nconnection: close\r\n\r\nc";
    assert_eq!(said, expected);
}

#[test]
fn a_client_is_told_to_continue_only_with_a_body_that_fits() {
    let server = Running::echo(server().max_body(2));
    let head = "PUT / HTTP/1.1\r\nHost: a\r\nConnection: close\r\nExpect: 100-continue\r\n";
    let mut stream = server.send(&format!("{head}Content-Length: 2\r\n\r\n"));
    assert_eq!(statuses(&read_head(&mut stream)), ["100"]);
    stream.write_all(b"ab").unwrap();
    assert!(io::read_to_string(stream).unwrap().ends_with("\r\n\r\nab"));
    assert_eq!(statuses(&server.exchange(&format!("{head}Content-Length: 3\r\n\r\n"))), ["413"]);
}

#[test]
fn large_bodies_share_one_budget_and_small_ones_always_pass() {
    let (release, released) = Stop::new();
    let (tell, told) = unbounded();
    let server = Running::start(server().max_total_bodies(50_000), move |request, _| {
        if request.uri() == "/held" {
            tell.send(()).unwrap();
            released.wait();
        }
        Response::default()
    });
    let put = |path: &str, length: usize| {
        format!("PUT {path} HTTP/1.0\r\nContent-Length: {length}\r\n\r\n{}", "x".repeat(length))
    };
    let held = server.send(&put("/held", 110_000));
    told.recv().unwrap();
    let [large, small] = [110_000, 60_000].map(|length| server.exchange(&put("/", length)));
    release.stop();
    assert_eq!([statuses(&large), statuses(&small)], [["503"], ["200"]]);
    assert_eq!(statuses(&io::read_to_string(held).unwrap()), ["200"]);
    assert_eq!(statuses(&server.exchange(&put("/", 110_000))), ["200"]);
}

#[test]
fn a_refusal_uses_the_error_page_and_outlives_the_unread_body() {
    let server = Running::echo(server().max_body(2).error_page(|status, _| {
        Response::builder().status(status).body("our own words".into()).unwrap()
    }));
    let body = "x".repeat(50_000);
    let said = server.exchange(&format!("PUT / HTTP/1.0\r\nContent-Length: 50000\r\n\r\n{body}"));
    assert!(statuses(&said) == ["413"] && said.ends_with("our own words"), "{said}");
}

#[test]
fn a_panic_answers_500_and_the_connection_goes_on() {
    let server = Running::start(server(), |_, _| panic!("a secret"));
    let said = server.exchange(&format!("{GET}{LAST_GET}"));
    assert!(statuses(&said) == ["500", "500"] && !said.contains("secret"), "{said}");
}

#[test]
fn a_stuck_handler_answers_504_and_is_told_to_stop() {
    let (release, released) = Stop::new();
    let (tell, told) = unbounded();
    let server = Running::start(server().handler_timeout(SHORT), move |_, cx| {
        released.wait();
        tell.send(cx.stop().is_stopped()).unwrap();
        Response::default()
    });
    assert_eq!(statuses(&read_head(&mut server.send(GET))), ["504"]);
    release.stop();
    assert!(told.recv().unwrap());
}

#[test]
fn slow_and_idle_clients_are_cut_off() {
    let impatient = Running::echo(server().read_timeout(SHORT));
    assert_eq!(impatient.exchange(""), "");
    let mut dripping = impatient.send("GET / HTTP/1.1\r\nA: ");
    let cx = steadyloop::Context::background().with_timeout(LONG);
    while dripping.write_all(b"a").is_ok() {
        cx.sleep(SHORT / 3).expect("the server should have hung up");
    }
    assert_eq!(statuses(&Running::echo(server().idle_timeout(SHORT)).exchange(GET)), ["200"]);
}

#[test]
fn a_client_that_does_not_read_its_stream_is_cut_off() {
    let (tell, told) = unbounded();
    let server = Running::start(server().write_timeout(SHORT), move |_, _| {
        let tell = tell.clone();
        Response::new(Reply::stream(move |out, _| {
            let sent = io::copy(&mut io::repeat(0).take(1 << 30), out);
            tell.send(sent.unwrap_err().kind()).map_err(io::Error::other)
        }))
    });
    let _deaf = server.send(GET);
    assert_eq!(told.recv().unwrap(), io::ErrorKind::TimedOut);
}

#[test]
fn connections_past_the_limit_are_turned_away_until_one_ends() {
    let server = Running::echo(server().max_connections(1));
    let mut first = server.send(GET);
    read_head(&mut first);
    assert_eq!(statuses(&server.exchange("")), ["503"]);
    drop(first);
    let client = direct().build().unwrap();
    let cx = steadyloop::Context::background().with_timeout(LONG);
    while !get(&client, &server.url("/")).is_ok_and(|response| response.status() == 200) {
        cx.sleep(SHORT).expect("the place should have been given back");
    }
}

#[test]
fn a_stream_arrives_as_it_is_written_and_notices_its_client_leave() {
    let (tell, told) = unbounded();
    let server = Running::start(server(), move |_, _| {
        let tell = tell.clone();
        Response::new(Reply::stream(move |out, cx| {
            out.write_all(b"first\n")?;
            cx.stop().wait();
            tell.send(()).map_err(io::Error::other)
        }))
    });
    let mut body = get(&direct().build().unwrap(), &server.url("/")).unwrap().into_body();
    let mut line = Vec::new();
    assert!(body.next_line(&mut line, 9).unwrap() && line == b"first");
    assert!(told.is_empty());
    drop(body);
    told.recv_timeout(LONG).unwrap();
}

#[test]
fn a_stream_that_fails_does_not_look_whole() {
    let server = Running::start(server(), |request, _| {
        Response::new(Reply::stream(move |out, _| {
            out.write_all(b"part")?;
            match request.uri().path() {
                "/panic" => panic!("on purpose"),
                "/error" => Err(io::Error::other("on purpose")),
                _ => Ok(()),
            }
        }))
    });
    let read = |path| {
        let response = get(&direct().build().unwrap(), &server.url(path)).unwrap();
        response.into_body().bytes(9).map_err(|error| error.kind())
    };
    assert_eq!(read("/"), Ok(b"part".to_vec()));
    assert_eq!(read("/error"), Err(ErrorKind::Broken));
    assert_eq!(read("/panic"), Err(ErrorKind::Broken));
}

#[test]
fn a_stop_ends_every_kind_of_connection_and_joins_its_handler() {
    let (tell, told) = unbounded();
    let forever = std::time::Duration::MAX;
    let patient = server().read_timeout(forever).idle_timeout(forever).handler_timeout(forever);
    let server = Running::start(patient, move |request, cx| {
        let tell = tell.clone();
        let wait = move |cx: &steadyloop::Context| {
            tell.send("began").unwrap();
            cx.stop().wait();
            tell.send("ended").map_err(io::Error::other)
        };
        match request.uri().path() {
            "/stream" => return Response::new(Reply::stream(move |_, cx| wait(cx))),
            "/wait" => wait(cx).unwrap(),
            _ => {}
        }
        Response::default()
    });
    let _open = ["", "GET /", GET, "GET /wait HTTP/1.0\r\n\r\n", "GET /stream HTTP/1.0\r\n\r\n"]
        .map(|bytes| server.send(bytes));
    assert_eq!([told.recv(), told.recv()], [Ok("began"); 2]);
    drop(server);
    assert_eq!(told.try_iter().collect::<Vec<_>>(), ["ended"; 2]);
}
