//! Servers that do not complete a handshake.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use k8s_openapi::api::core::v1::Pod;
use steadyloop::{Context, report};
use steadyloop_kube::{Client, ClientConfig, ErrorKind};

use super::{in_main, key};

#[test]
fn a_handshake_that_fails_is_an_error_and_is_not_sent_again() {
    let answers = [
        ("", "broke: unexpected end of file"),
        ("HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n", "did not switch to a WebSocket"),
        (
            "HTTP/1.1 101 Switching Protocols\r\nsec-websocket-protocol: v4.channel.k8s.io\r\n\
             sec-websocket-accept: wrong\r\n\r\n",
            "it switched to something other than a WebSocket",
        ),
    ];
    for (answer, why) in answers {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let config = ClientConfig::new(&format!("http://{}", listener.local_addr().unwrap()));
        let pods = Client::from_config(config).unwrap().api::<Pod>();
        thread::scope(|scope| {
            let client =
                scope.spawn(|| pods.exec(&Context::background(), &key("db"), &in_main("echo")));
            let (mut stream, _) = listener.accept().unwrap();
            let head = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<String> = head.take_while(|line| !line.is_empty()).collect();
            assert!(
                head[0].starts_with("GET /api/v1/namespaces/default/pods/db/exec?command=echo&")
            );
            stream.write_all(answer.as_bytes()).unwrap();
            drop(stream);
            let error = client.join().unwrap().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Connection);
            let message: String = report(&error).to_string();
            assert!(message.contains(why), "{message}");
        });
        listener.set_nonblocking(true).unwrap();
        assert!(listener.accept().is_err());
    }
}

#[test]
fn a_message_is_not_printed() {
    let message = steadyloop_http::Received::Message(b"password".into());
    assert_eq!(format!("{message:?}"), "Message(8 bytes)");
}
