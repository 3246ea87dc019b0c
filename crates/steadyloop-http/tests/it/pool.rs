//! What one connection's failure does to the idle ones.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use steadyloop::Stop;
use steadyloop_http::http::Request;
use steadyloop_http::{Client, ErrorKind};

use crate::peers::*;

const OK: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";
const HEAD_ONLY: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n";

fn accept_three(listener: &TcpListener) -> [TcpStream; 3] {
    [(); 3].map(|()| answer(listener, OK))
}

/// A client with three idle connections to `url`, of which it will use the last one first.
fn with_three_idle(url: &str) -> Client {
    let client = direct().build().unwrap();
    let held = [(); 3].map(|()| get(&client, url).unwrap());
    assert_eq!(held.map(text), ["ok"; 3]);
    client
}

#[test]
fn giving_up_on_a_silent_connection_drops_that_hosts_idle_ones() {
    for sent_before_silence in [&b""[..], HEAD_ONLY] {
        for ending in [ErrorKind::TimedOut, ErrorKind::Stopped] {
            let (address, _server) = scripted(move |listener| {
                let mut silent = accept_three(&listener);
                read_head(&mut silent[2]);
                silent[2].write_all(sent_before_silence).unwrap();
                (answer(&listener, OK), silent)
            });
            let url = format!("http://{address}");
            let client = with_three_idle(&url);
            let cx = steadyloop::Context::background();
            let (timeout, cx) = match ending {
                ErrorKind::TimedOut => (SHORT * 10, cx),
                _ => (LONG, cx.with_timeout(SHORT * 10)),
            };
            let response = client.send(Request::get(&url).body("").unwrap(), timeout, cx.stop());
            let error = response.and_then(|response| response.into_body().bytes(2)).unwrap_err();
            assert_eq!(error.kind(), ending);
            assert_eq!(text(get(&client, &url).unwrap()), "ok");
        }
    }
}

#[test]
fn a_stopped_stream_and_another_hosts_silence_leave_idle_connections_alone() {
    let (address, _server) = scripted(|listener| {
        let mut streams = accept_three(&listener);
        drop(listener);
        for (index, response) in [(2, HEAD_ONLY), (1, OK)] {
            read_head(&mut streams[index]);
            streams[index].write_all(response).unwrap();
        }
        streams
    });
    let url = format!("http://{address}");
    let client = with_three_idle(&url);

    let (trigger, stop) = Stop::new();
    let response = client.send(Request::get(&url).body("").unwrap(), LONG, &stop);
    let mut stream = response.unwrap().into_body();
    stream.set_idle_timeout(LONG);
    trigger.stop();
    assert_eq!(stream.bytes(2).unwrap_err().kind(), ErrorKind::Stopped);

    let frozen = TcpListener::bind("127.0.0.1:0").unwrap();
    let request = Request::get(format!("http://{}", frozen.local_addr().unwrap())).body("");
    let error = client.send(request.unwrap(), SHORT, &Stop::never()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);

    assert_eq!(text(get(&client, &url).unwrap()), "ok");
}
