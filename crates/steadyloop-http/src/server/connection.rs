//! One client's connection, from its handshake to its close.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use http::{Method, Request, Response, StatusCode, Version};
use rustls::{ServerConnection, StreamOwned};
use steadyloop::crossbeam_channel::bounded;
use steadyloop::{Context, Panic};

use super::reply::{Content, Producer, Reply, StreamWriter, encode_head};
use super::request::{self, Unread};
use super::{Handler, Settings};
use crate::message::{self, Framing, asks_to_close};
use crate::socket::{Patience, Socket, Wire};

/// How long a client gets to read its last response and hang up. Closing with its bytes unread
/// would reset the connection, and could take that response with it.
const LINGER: Duration = Duration::from_secs(1);
/// A streaming client has nothing more to say. One that sends this much is treated as gone.
const MAX_CHATTER: u64 = 64 * 1024;

pub(super) struct Connection<'a> {
    pub(super) socket: Socket,
    pub(super) peer: SocketAddr,
    pub(super) settings: &'a Settings,
    pub(super) handler: &'a Handler<'a>,
    pub(super) cx: &'a Context,
}

/// What a request decides about the form of its response.
#[derive(Clone, Copy)]
struct Manner {
    head_only: bool,
    chunked: bool,
    close: bool,
}

#[derive(PartialEq, Eq)]
enum Then {
    KeepAlive,
    Close,
}

impl Manner {
    const LAST: Self = Self { head_only: false, chunked: false, close: true };

    fn of(request: &Request<Vec<u8>>) -> Self {
        let modern = request.version() == Version::HTTP_11;
        Self {
            head_only: request.method() == Method::HEAD,
            chunked: modern,
            close: !modern || asks_to_close(request.headers()),
        }
    }
}

impl Connection<'_> {
    pub(super) fn run(self) {
        self.socket.set_patience(Patience::within(self.settings.read_timeout));
        let served = match &self.settings.tls {
            Some(config) => self.serve_tls(config),
            None => self.serve(&mut self.socket.clone()),
        };
        match served {
            Ok(()) => self.linger(),
            Err(error) => log::debug!("the connection from {} ended: {error}", self.peer),
        }
    }

    fn serve_tls(&self, config: &Arc<rustls::ServerConfig>) -> io::Result<()> {
        let session = ServerConnection::new(Arc::clone(config)).map_err(io::Error::other)?;
        let mut wire = StreamOwned::new(session, self.socket.clone());
        self.serve(&mut wire)?;
        wire.conn.send_close_notify();
        wire.flush()
    }

    fn linger(&self) {
        self.socket.shut(Shutdown::Write);
        self.socket.set_patience(Patience::within(LINGER));
        let _ = io::copy(&mut self.socket.clone(), &mut io::sink());
    }

    fn serve(&self, wire: &mut dyn Wire) -> io::Result<()> {
        let mut input = BufReader::new(wire);
        let mut waiting = input.fill_buf()?.len();
        while waiting > 0 {
            let then = match self.read_request(&mut input) {
                Ok(request) => self.answer(request, input.get_mut())?,
                Err(Unread::Refused(status, reason)) => {
                    let page = (self.settings.error_page)(status, &reason);
                    self.respond(page, Manner::LAST, input.get_mut())?
                }
                Err(Unread::Gone(error)) => return Err(error),
            };
            if then == Then::Close {
                break;
            }
            self.socket.set_patience(Patience::within(self.settings.idle_timeout));
            waiting = input.fill_buf()?.len();
            self.socket.set_patience(Patience::within(self.settings.read_timeout));
        }
        Ok(())
    }

    fn read_request(
        &self,
        input: &mut BufReader<&mut dyn Wire>,
    ) -> Result<Request<Vec<u8>>, Unread> {
        let mut head = request::read_head(input, self.settings.max_head)?;
        let framing = request::framing(&head, self.settings.max_body)?;
        if request::expects_continue(&head)? && framing != Framing::End {
            input.get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
            input.get_mut().flush()?;
        }
        let body = request::read_body(input, framing, self.settings.max_body)?;
        head.extensions_mut().insert(self.peer);
        Ok(head.map(|()| body))
    }

    /// The handler has a thread of its own, so that this one can answer for it when it is stuck.
    /// A stuck handler keeps its connection's place, which bounds how many there can be.
    fn answer(&self, request: Request<Vec<u8>>, wire: &mut dyn Write) -> io::Result<Then> {
        let manner = Manner::of(&request);
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let (give_up, cx) = self.cx.child();
        let (sender, outcome) = bounded(1);
        let handle = move || drop(sender.send(Panic::catch(|| (self.handler)(request, &cx))));
        thread::scope(|scope| {
            let thread = thread::Builder::new().name("http-handler".into());
            let thread = thread.spawn_scoped(scope, handle)?;
            let error_page = self.settings.error_page;
            let (response, manner) = match outcome.recv_timeout(self.settings.handler_timeout) {
                Ok(Ok(response)) => (response, manner),
                Ok(Err(panic)) => {
                    log::error!("the handler of {method} {:?} {panic}", uri.path());
                    (error_page(StatusCode::INTERNAL_SERVER_ERROR, "the handler panicked"), manner)
                }
                Err(_) => {
                    log::warn!("the handler of {method} {:?} timed out", uri.path());
                    give_up.stop();
                    let page = error_page(StatusCode::GATEWAY_TIMEOUT, "the handler timed out");
                    (page, Manner { close: true, ..manner })
                }
            };
            let then = self.respond(response, manner, wire);
            let _ = thread.join();
            then
        })
    }

    fn respond(
        &self,
        response: Response<Reply>,
        manner: Manner,
        wire: &mut dyn Write,
    ) -> io::Result<Then> {
        self.socket.set_patience(Patience::Idle(self.settings.write_timeout));
        let (head, Reply(content)) = response.into_parts();
        let bodiless = matches!(head.status.as_u16(), 100..200 | 204 | 304);
        let is_stream = matches!(content, Content::Stream(_));
        let close = manner.close || is_stream || asks_to_close(&head.headers);
        let mut framing = match &content {
            _ if bodiless => String::new(),
            Content::Whole(body) => format!("content-length: {}\r\n", body.len()),
            Content::Stream(_) if manner.chunked => "transfer-encoding: chunked\r\n".to_owned(),
            Content::Stream(_) => String::new(),
        };
        if close {
            framing += "connection: close\r\n";
        }
        let head = encode_head(head, &framing);
        match content {
            _ if bodiless || manner.head_only => message::write(wire, head, &[])?,
            Content::Whole(body) => message::write(wire, head, &body)?,
            Content::Stream(produce) => {
                message::write(wire, head, &[])?;
                self.stream(produce, StreamWriter { wire, chunked: manner.chunked })?;
            }
        }
        Ok(if close { Then::Close } else { Then::KeepAlive })
    }

    /// A second thread reads the socket to its end, which is the only portable way to see a client
    /// leave while nothing is being written. That is why a stream is a connection's last response.
    fn stream(&self, produce: Producer, mut writer: StreamWriter<'_>) -> io::Result<()> {
        let (client_left, cx) = self.cx.child();
        let mut chatter = self.socket.with_own_leash().take(MAX_CHATTER);
        let watcher = thread::Builder::new().name("http-hang-up".into()).spawn(move || {
            let _ = io::copy(&mut chatter, &mut io::sink());
            client_left.stop();
        })?;
        let produced = Panic::catch(|| produce(&mut writer, &cx)).unwrap_or_else(|panic| {
            log::error!("the stream to {} {panic}", self.peer);
            Err(io::Error::other(panic))
        });
        let finished = produced.and_then(|()| writer.finish());
        self.socket.shut(Shutdown::Read);
        let _ = watcher.join();
        finished
    }
}
