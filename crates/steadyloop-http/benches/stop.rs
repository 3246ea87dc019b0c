//! How long after its stop signal a call to a frozen server returns, and a busy server ends.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use steadyloop::{Context, Stop};
use steadyloop_http::http::{Request, Response};
use steadyloop_http::{Client, ErrorKind, Proxy, Reply, Server};

const ROUNDS: usize = 40;
/// Long enough for the work to have blocked.
const SETTLE: Duration = Duration::from_millis(50);

fn measure(name: &str, work: impl Fn(&Stop) + Sync) {
    let cx = Context::background();
    let mut delays = [(); ROUNDS].map(|()| {
        let (trigger, stop) = Stop::new();
        thread::scope(|scope| {
            let working = scope.spawn(|| work(&stop));
            cx.sleep(SETTLE).unwrap();
            let stopped_at = cx.now();
            trigger.stop();
            working.join().unwrap();
            cx.now() - stopped_at
        })
    });
    delays.sort();
    println!("{name}: median {:.2?}, worst {:.2?}", delays[ROUNDS / 2], delays[ROUNDS - 1]);
}

fn main() {
    let client = Client::builder().proxy(Proxy::none()).build().unwrap();
    let fetch = |url: &str, stop: &Stop| {
        let response = client.send(Request::get(url).body("").unwrap(), Duration::MAX, stop);
        let error = response.and_then(|response| response.into_body().bytes(1)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Stopped);
    };
    let endless = |_, _: &Context| {
        Response::new(Reply::stream(|_, cx| {
            cx.stop().wait();
            Ok(())
        }))
    };

    for (name, scheme, backlog) in
        [("connect", "http", 0), ("handshake", "https", 99), ("request", "http", 99)]
    {
        let frozen = TcpListener::bind("127.0.0.1:0").unwrap();
        socket2::SockRef::from(&frozen).listen(backlog).unwrap();
        let address = frozen.local_addr().unwrap();
        let _fills_the_backlog = TcpStream::connect(address).unwrap();
        measure(name, |stop| fetch(&format!("{scheme}://{address}"), stop));
    }

    let server = Server::bind("127.0.0.1:0").unwrap();
    thread::scope(|scope| {
        let (_running, stop) = Stop::new();
        let server = &server;
        scope.spawn(move || server.serve(&stop, endless).unwrap());
        measure("stream", |stop| fetch(&format!("http://{}", server.local_addr()), stop));
    });

    measure("server with 20 streams", |stop| {
        let _clients = [(); 20].map(|()| {
            let mut client = TcpStream::connect(server.local_addr()).unwrap();
            client.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
            client
        });
        server.serve(stop, endless).unwrap();
    });
}
