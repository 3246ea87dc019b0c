//! The proxy between clients and servers of the test's own, all on loopback.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::thread;

use k8s_openapi::api::core::v1::{Endpoints, Service};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use socket2::SockRef;
use steadyloop::{Context, Manager, ManualClock};
use steadyloop_kube::Recorder;
use steadyloop_node::Proxy;
use steadyloop_tests::{Running, eventually};

use super::fixture::{Fixture, SECOND};

struct Proxied {
    api: Fixture,
    time: ManualClock,
    address: SocketAddr,
    protocol: &'static str,
    running: Running,
}

impl Proxied {
    /// Returns once the proxy listens.
    fn new(protocol: &'static str, endpoints: &[SocketAddr]) -> Self {
        let time = ManualClock::new();
        let api = Fixture::new(Context::background().with_clock(time.clock()));
        let ports = json!([{ "port": 18_080, "protocol": protocol }]);
        api.create::<Service>("web", json!({ "spec": { "ports": ports } }));
        api.create::<Endpoints>("web", subsets(protocol, endpoints));
        let ip = api.get::<Service>("web")["spec"]["clusterIP"].take();
        let address = SocketAddr::new(ip.as_str().unwrap().parse().unwrap(), 18_080);

        let proxy = Proxy::new(&api.client(), &Recorder::log_only("test"));
        let manager = Manager::new().controller(proxy);
        let handle = manager.handle();
        let running = api.run(manager);
        handle.wait_ready(60 * SECOND).unwrap();
        eventually("it has reconciled", || handle.is_idle().then_some(()));
        Self { api, time, address, protocol, running }
    }

    fn reroute(&self, endpoints: &[SocketAddr]) {
        self.api.patch::<Endpoints>("web", "", subsets(self.protocol, endpoints));
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(60 * SECOND)).unwrap();
        stream
    }
}

fn subsets(protocol: &str, endpoints: &[SocketAddr]) -> Value {
    let subset = |endpoint: &SocketAddr| {
        let ports = json!([{ "port": endpoint.port(), "protocol": protocol }]);
        json!({ "addresses": [{ "ip": endpoint.ip() }], "ports": ports })
    };
    json!({ "subsets": endpoints.iter().map(subset).collect::<Vec<_>>() })
}

fn server(host: u8) -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind(SocketAddr::from(([127, 0, 0, host], 0))).unwrap();
    SockRef::from(&listener).set_read_timeout(Some(60 * SECOND)).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

fn assert_joined(mut client: &TcpStream, mut server: &TcpStream) {
    let mut heard = [0; 4];
    client.write_all(b"ping").unwrap();
    server.read_exact(&mut heard).unwrap();
    server.write_all(&heard).unwrap();
    client.read_exact(&mut heard).unwrap();
    assert_eq!(&heard, b"ping");
}

#[test]
fn clients_go_to_each_endpoint_in_turn_and_past_one_that_refuses() {
    let [(first, a), (closed, b), (third, c)] = [1, 2, 3].map(server);
    SockRef::from(&closed).shutdown(Shutdown::Both).unwrap();
    let proxied = Proxied::new("TCP", &[a, b, c]);
    for server in [&first, &third, &first, &third] {
        assert_joined(&proxied.connect(), &server.accept().unwrap().0);
    }
}

#[test]
fn a_client_that_has_finished_sending_still_gets_a_large_answer() {
    let (listener, address) = server(1);
    let proxied = Proxied::new("TCP", &[address]);
    let request: Vec<u8> = (0..4_000_000_u32).map(|index| (index % 251) as u8).collect();
    let mut answer = Vec::new();
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut stream, mut heard) = (listener.accept().unwrap().0, Vec::new());
            stream.read_to_end(&mut heard).unwrap();
            stream.write_all(&heard).unwrap();
        });
        let mut client = proxied.connect();
        client.write_all(&request).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        client.read_to_end(&mut answer).unwrap();
    });
    assert!(answer == request);
}

#[test]
fn a_connection_outlives_its_endpoint_but_not_its_service() {
    let (listener, address) = server(1);
    let proxied = Proxied::new("TCP", &[address]);
    let (mut client, server) = (proxied.connect(), listener.accept().unwrap().0);
    proxied.reroute(&[]);
    eventually("a new client is refused", || {
        let mut newcomer = TcpStream::connect(proxied.address).ok();
        let read = newcomer.as_mut().map(|stream| {
            stream.set_read_timeout(Some(SECOND / 10)).unwrap();
            stream.read(&mut [0]).map_err(|error| error.kind())
        });
        matches!(read, None | Some(Err(std::io::ErrorKind::ConnectionReset))).then_some(())
    });
    assert_joined(&client, &server);

    proxied.api.delete::<Service>("web");
    assert_eq!(client.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
    eventually("the port is given up", || TcpListener::bind(proxied.address).ok());
}

#[test]
fn a_thousand_connections_are_held_at_once_and_a_stop_closes_them() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let (listener, address) = server(1);
    let proxied = Proxied::new("TCP", &[address]);
    let pairs: Vec<_> =
        (0..1000).map(|_| (proxied.connect(), listener.accept().unwrap().0)).collect();
    pairs.iter().for_each(|(client, server)| assert_joined(client, server));
    drop(proxied.running);
    for (mut client, _server) in pairs {
        assert_eq!(client.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
    }
}

#[test]
fn a_udp_client_keeps_its_endpoint_until_its_session_is_idle() {
    let [client, first, second] = [1, 2, 3].map(|host| {
        let socket = UdpSocket::bind(SocketAddr::from(([127, 0, 0, host], 0))).unwrap();
        socket.set_read_timeout(Some(60 * SECOND)).unwrap();
        socket
    });
    let proxied = Proxied::new("UDP", &[&first, &second].map(|it| it.local_addr().unwrap()));
    client.connect(proxied.address).unwrap();
    for (idle_seconds, server) in [(0, &first), (29, &first), (29, &first), (30, &second)] {
        proxied.time.advance(idle_seconds * SECOND);
        let mut heard = [0; 4];
        client.send(b"ping").unwrap();
        let (_, session) = server.recv_from(&mut heard).unwrap();
        server.send_to(b"pong", session).unwrap();
        client.recv(&mut heard).unwrap();
        assert_eq!(&heard, b"pong");
    }
}
