//! Messages over a blocking socket, which a cutoff shuts down.

use std::io::{self, ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::{ErrorResponseBody, Header, Message};
use postgres_protocol::message::frontend;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection};
use socket2::{SockAddr, Socket, Type};
use steadyloop::{Context, Stopped};

use crate::error::Error;

/// What another protocol's greeting claims as its length is beyond this.
const LONGEST_MESSAGE: i32 = 256 << 20;
/// Short, since a stop waits for it.
const CANCEL_TIMEOUT: Duration = Duration::from_millis(100);

pub(super) struct Wire {
    socket: Arc<Socket>,
    tls: Option<ClientConnection>,
    incoming: BytesMut,
    chunk: Box<[u8]>,
    /// What the next [`flush`](Self::flush) sends.
    pub(super) outgoing: BytesMut,
    server: Option<SockAddr>,
    /// The session's process id and secret.
    pub(super) cancel_key: Option<(i32, i32)>,
}

impl Wire {
    pub(super) fn new(socket: Socket) -> Self {
        let chunk = vec![0; 32 << 10].into();
        let (incoming, outgoing) = (BytesMut::new(), BytesMut::new());
        let server = socket.peer_addr().ok();
        Self {
            socket: Arc::new(socket),
            tls: None,
            incoming,
            chunk,
            outgoing,
            server,
            cancel_key: None,
        }
    }

    /// Asks the server to end the statement in progress. A closed socket does not: the statement
    /// would keep its place among the server's connections, and commit whenever it ends.
    pub(super) fn cancel(&self) -> io::Result<()> {
        let Some((server, (process, secret))) = self.server.as_ref().zip(self.cancel_key) else {
            return Ok(());
        };
        let mut request = BytesMut::new();
        frontend::cancel_request(process, secret, &mut request);
        let mut socket = Socket::new(server.domain(), Type::STREAM, None)?;
        socket.connect_timeout(server, CANCEL_TIMEOUT)?;
        socket.write_all(&request)?;
        // The server closes once it has acted. PgBouncer drops the request if we close first.
        socket.set_read_timeout(Some(CANCEL_TIMEOUT))?;
        socket.read(&mut [0]).map(drop)
    }

    /// Runs `work`, and shuts the socket down as `how` says once `cx` is cut off.
    pub(super) fn until_cutoff<T>(
        &mut self,
        cx: &Context,
        how: Shutdown,
        work: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let socket = Arc::clone(&self.socket);
        let _interrupt = cx.cutoff().on_stop(move || drop(socket.shutdown(how)));
        work(self).map_err(|error| if cx.cutoff().is_stopped() { Stopped.into() } else { error })
    }

    /// Returns whether the server agreed to TLS.
    pub(super) fn start_tls(
        &mut self,
        config: Arc<ClientConfig>,
        name: &str,
    ) -> Result<bool, Error> {
        frontend::ssl_request(&mut self.outgoing);
        self.flush()?;
        // Exactly one byte, so that nothing sent before the handshake is taken as encrypted.
        let mut answer = [0];
        (&*self.socket).read_exact(&mut answer)?;
        match &answer {
            b"S" => {}
            b"N" => return Ok(false),
            b"E" => return Err(Error::transient("the server cannot take a connection now")),
            _ => return Err(not_postgres()),
        }
        let name = ServerName::try_from(name.to_owned()).map_err(Error::permanent)?;
        let mut tls = ClientConnection::new(config, name).map_err(Error::permanent)?;
        while tls.is_handshaking() {
            tls.complete_io(&mut &*self.socket).map_err(|error| Error::from(error).at("TLS"))?;
        }
        self.tls = Some(tls);
        Ok(true)
    }

    pub(super) fn server_certificate(&self) -> Option<&CertificateDer<'static>> {
        self.tls.as_ref()?.peer_certificates()?.first()
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        let bytes = self.outgoing.split();
        let mut socket = &*self.socket;
        let Some(tls) = &mut self.tls else {
            return socket.write_all(&bytes);
        };
        let mut stream = rustls::Stream::new(tls, &mut socket);
        stream.write_all(&bytes)?;
        stream.flush()
    }

    pub(super) fn receive(&mut self) -> Result<Message, Error> {
        loop {
            if Header::parse(&self.incoming)?.is_some_and(|header| header.len() > LONGEST_MESSAGE) {
                return Err(not_postgres().at("a message is longer than 256 MiB"));
            }
            if let Some(message) = Message::parse(&mut self.incoming)? {
                return Ok(message);
            }
            let mut socket = &*self.socket;
            let read = match &mut self.tls {
                Some(tls) => rustls::Stream::new(tls, &mut socket).read(&mut self.chunk),
                None => socket.read(&mut self.chunk),
            };
            match read {
                Ok(0) => return Err(Error::transient("the server closed the connection")),
                Ok(count) => self.incoming.extend_from_slice(&self.chunk[..count]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Whether the server has neither hung up nor said, unasked, that it will.
    pub(super) fn is_quiet(&self) -> bool {
        let peeked = self.socket.set_nonblocking(true).and_then(|()| {
            let peeked = self.socket.peek(&mut [MaybeUninit::uninit()]);
            self.socket.set_nonblocking(false).and(peeked)
        });
        peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

impl Drop for Wire {
    /// Says goodbye if that takes no waiting, which spares the server's log a complaint.
    fn drop(&mut self) {
        self.outgoing.clear();
        frontend::terminate(&mut self.outgoing);
        let _ = self.socket.set_nonblocking(true).and_then(|()| self.flush());
    }
}

pub(super) fn not_postgres() -> Error {
    Error::permanent("the answer is not in PostgreSQL's protocol")
}

pub(super) fn server_error(body: &ErrorResponseBody) -> Error {
    let field = |wanted: u8| {
        let found = body.fields().find(|field| Ok(field.type_() == wanted)).ok().flatten();
        found.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned())
    };
    let code = field(b'C').unwrap_or_default();
    // The connection, a read-only standby, a lost race, resources, a lock, a shutdown, and I/O.
    let transient = ["08", "25006", "25P03", "40", "53", "55P03", "57", "58"];
    let message = format!("{} (SQLSTATE {code})", field(b'M').unwrap_or_default());
    // The server says this of a wrong number of parameters, and PgBouncer of any outage.
    let is_misuse = code == "08P01" && field(b'V').is_some_and(|severity| severity == "ERROR");
    Error::new(message, !is_misuse && transient.iter().any(|class| code.starts_with(class)))
}
