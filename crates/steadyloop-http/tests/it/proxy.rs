use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use steadyloop::report;
use steadyloop_http::{Client, ErrorKind, Proxy};

use crate::peers::*;
use crate::tls::issue;

fn splice(mut client: TcpStream, target: SocketAddr) {
    let mut server = TcpStream::connect(target).unwrap();
    let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
    spawn(move || io::copy(&mut from, &mut to));
    spawn(move || io::copy(&mut server, &mut client));
}

/// Fetches from a name that only the proxy knows. `greet` is the proxy's side of the opening.
fn fetch_through(scheme: &str, greet: fn(&mut TcpStream)) {
    let (identity, roots) = issue("api.invalid");
    let server = Running::start(server().tls(identity), |request, _| {
        assert!(request.uri() == "/" && !request.headers().contains_key("proxy-authorization"));
        steadyloop_http::http::Response::new("".into())
    });
    let target = server.address;
    let (address, proxy) = scripted(move |listener| {
        let mut client = listener.accept().unwrap().0;
        greet(&mut client);
        splice(client, target);
    });
    let through = Proxy::url(&format!("{scheme}://me:p%40ss@{address}")).unwrap();
    assert!(!format!("{through:?}").contains("p%40ss"));
    let client = Client::builder().roots(roots).proxy(through).build().unwrap();
    assert_eq!(get(&client, "https://api.invalid").unwrap().status(), 200);
    proxy.join().unwrap();
}

#[test]
fn tls_passes_through_an_http_proxy() {
    fetch_through("http", |client| {
        let head = read_head(client);
        assert!(head.starts_with("CONNECT api.invalid:443 HTTP/1.1\r\n"), "{head}");
        assert!(head.contains("Proxy-Authorization: Basic bWU6cEBzcw==\r\n"), "{head}");
        client.write_all(b"HTTP/1.0 200 Connection established\r\n\r\n").unwrap();
    });
}

#[test]
fn tls_passes_through_a_socks_proxy() {
    fetch_through("socks5", |client| {
        for (expected, reply) in [
            (&b"\x05\x02\0\x02"[..], &b"\x05\x02"[..]),
            (b"\x01\x02me\x04p@ss", b"\x01\0"),
            (b"\x05\x01\0\x03\x0bapi.invalid\x01\xbb", b"\x05\0\0\x01\0\0\0\0\0\0"),
        ] {
            let mut heard = vec![0; expected.len()];
            client.read_exact(&mut heard).unwrap();
            assert_eq!(heard, expected);
            client.write_all(reply).unwrap();
        }
    });
}

#[test]
fn a_proxy_over_tls_that_refuses_is_named_and_nothing_was_sent() {
    let (identity, roots) = issue("127.0.0.1");
    let proxy = Running::start(server().tls(identity), |_, _| {
        steadyloop_http::http::Response::builder().status(407).body("".into()).unwrap()
    });
    let through = Proxy::url(&format!("https://{}", proxy.address)).unwrap();
    let client = Client::builder().roots(roots).proxy(through).build().unwrap();
    let error = get(&client, "https://api.invalid").unwrap_err();
    assert_eq!((error.kind(), error.may_have_been_sent()), (ErrorKind::Connect, false));
    let expected = format!("the proxy {} answered 407", proxy.address);
    assert!(report(&error).to_string().ends_with(&expected), "{error:?}");
}

#[test]
fn plain_http_is_forwarded_by_an_http_proxy_without_a_tunnel() {
    let (address, proxy) = scripted(|listener| {
        let mut client = listener.accept().unwrap().0;
        [(); 2].map(|()| {
            let head = read_head(&mut client);
            client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok").unwrap();
            head
        })
    });
    let through = Proxy::url(&format!("http://me:p%40ss@{address}")).unwrap();
    let client = Client::builder().proxy(through).build().unwrap();
    for _ in 0..2 {
        assert_eq!(text(get(&client, "http://you:secret@api.invalid:8080/a?b=c").unwrap()), "ok");
    }
    for head in proxy.join().unwrap() {
        assert!(head.starts_with("GET http://api.invalid:8080/a?b=c HTTP/1.1\r\n"), "{head}");
        assert!(head.contains("\r\nhost: api.invalid:8080\r\n"), "{head}");
        assert!(head.contains("\r\nproxy-authorization: Basic bWU6cEBzcw==\r\n"), "{head}");
    }
}
