//! The other ends of the tests' connections.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use steadyloop::{Context, Stop, Trigger};
use steadyloop_http::http::{Request, Response};
use steadyloop_http::{Body, Client, ClientBuilder, Error, Proxy, Reply, Server};

/// Longer than any test should take, on any machine.
pub(crate) const LONG: Duration = Duration::from_secs(60);
/// For time-outs that are meant to pass.
pub(crate) const SHORT: Duration = Duration::from_millis(30);

pub(crate) fn direct() -> ClientBuilder {
    Client::builder().proxy(Proxy::none())
}

pub(crate) fn get(client: &Client, url: &str) -> Result<Response<Body>, Error> {
    client.send(Request::get(url).body("").unwrap(), LONG, &Stop::never())
}

pub(crate) fn text(response: Response<Body>) -> String {
    String::from_utf8(response.into_body().bytes(1 << 20).unwrap()).unwrap()
}

pub(crate) fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::Builder::new().name("peer".into()).spawn(work).unwrap()
}

/// A server that plays `script` on its listener.
pub(crate) fn scripted<T: Send + 'static>(
    script: impl FnOnce(TcpListener) -> T + Send + 'static,
) -> (SocketAddr, JoinHandle<T>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (listener.local_addr().unwrap(), spawn(move || script(listener)))
}

pub(crate) fn read_head(stream: &mut impl Read) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        head.extend(byte);
    }
    String::from_utf8(head).unwrap()
}

/// Accepts a connection, and sends `response` after the head of its first request.
pub(crate) fn answer(listener: &TcpListener, response: &[u8]) -> TcpStream {
    let mut stream = listener.accept().unwrap().0;
    read_head(&mut stream);
    stream.write_all(response).unwrap();
    stream
}

pub(crate) fn server() -> Server {
    Server::bind("127.0.0.1:0").unwrap()
}

/// Our own server, which is stopped and joined on drop.
pub(crate) struct Running {
    pub(crate) address: SocketAddr,
    trigger: Trigger,
    thread: Option<JoinHandle<()>>,
}

impl Running {
    pub(crate) fn start(
        server: Server,
        handler: impl Fn(Request<Vec<u8>>, &Context) -> Response<Reply> + Send + Sync + 'static,
    ) -> Self {
        let (trigger, stop) = Stop::new();
        let address = server.local_addr();
        let thread = Some(spawn(move || server.serve(&stop, handler).unwrap()));
        Self { address, trigger, thread }
    }

    pub(crate) fn echo(server: Server) -> Self {
        Self::start(server, |request, _| Response::new(request.into_body().into()))
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub(crate) fn send(&self, bytes: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(LONG)).unwrap();
        stream.write_all(bytes.as_bytes()).unwrap();
        stream
    }

    /// All that the server says to `bytes` before it hangs up.
    pub(crate) fn exchange(&self, bytes: &str) -> String {
        std::io::read_to_string(self.send(bytes)).unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.trigger.stop();
        self.thread.take().unwrap().join().unwrap();
    }
}
