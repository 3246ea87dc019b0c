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

use super::budget::Reservation;
use super::reply::{Content, Producer, Reply, StreamWriter, encode_head};
use super::request::{self, RequestError};
use super::{Handler, Settings};
use crate::message::{self, Framing, asks_to_close};
use crate::socket::{ReadWrite, Socket, Timeout};

/// How long a client gets to read its last response and hang up. Closing with its bytes unread
/// would reset the connection, and could take that response with it.
const LINGER: Duration = Duration::from_secs(1);
/// What a client sends during a streamed response is discarded. After this much, the stream ends.
const MAX_DISCARDED: u64 = 64 * 1024;

pub(super) struct Connection<'a> {
    pub(super) socket: Socket,
    pub(super) peer: SocketAddr,
    pub(super) settings: &'a Settings,
    pub(super) handler: &'a Handler<'a>,
    pub(super) cx: &'a Context,
}

/// What a request decides about the form of its response.
#[derive(Clone, Copy)]
struct ResponseMode {
    head_only: bool,
    chunked: bool,
    close: bool,
}

#[derive(PartialEq, Eq)]
enum Persistence {
    KeepAlive,
    Close,
}

impl ResponseMode {
    const LAST: Self = Self { head_only: false, chunked: false, close: true };

    fn of(request: &Request<Vec<u8>>) -> Self {
        let is_http_11 = request.version() == Version::HTTP_11;
        Self {
            head_only: request.method() == Method::HEAD,
            chunked: is_http_11,
            close: !is_http_11 || asks_to_close(request.headers()),
        }
    }
}

impl Connection<'_> {
    pub(super) fn run(self) {
        self.socket.set_timeout(Timeout::after(self.settings.read_timeout));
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
        self.socket.set_timeout(Timeout::after(LINGER));
        let _ = io::copy(&mut self.socket.clone(), &mut io::sink());
    }

    fn serve(&self, wire: &mut dyn ReadWrite) -> io::Result<()> {
        let mut input = BufReader::new(wire);
        let mut waiting = input.fill_buf()?.len();
        while waiting > 0 {
            let persistence = match self.read_request(&mut input) {
                Ok((request, _reservation)) => self.answer(request, input.get_mut())?,
                Err(RequestError::Rejected(status, reason)) => {
                    let page = (self.settings.error_page)(status, &reason);
                    self.respond(page, ResponseMode::LAST, input.get_mut())?
                }
                Err(RequestError::Disconnected(error)) => return Err(error),
            };
            if persistence == Persistence::Close {
                break;
            }
            self.socket.set_timeout(Timeout::after(self.settings.idle_timeout));
            waiting = input.fill_buf()?.len();
            self.socket.set_timeout(Timeout::after(self.settings.read_timeout));
        }
        Ok(())
    }

    fn read_request(
        &self,
        input: &mut BufReader<&mut dyn ReadWrite>,
    ) -> Result<(Request<Vec<u8>>, Reservation<'_>), RequestError> {
        let mut head = request::read_head(input, self.settings.max_head)?;
        let limit = self.settings.max_body_by_path.get(head.uri().path());
        let limit: usize = limit.copied().unwrap_or(self.settings.max_body);
        let framing = request::framing(&head, limit)?;
        if request::expects_continue(&head)? && framing != Framing::End {
            input.get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
            input.get_mut().flush()?;
        }
        let mut reservation = self.settings.bodies.reservation();
        let body = request::read_body(input, framing, limit, |length| reservation.grow_to(length))?;
        head.extensions_mut().insert(self.peer);
        Ok((head.map(|()| body), reservation))
    }

    /// The handler has a thread of its own, so that this one can answer for it when it is stuck.
    /// A stuck handler still counts against `max_connections`, which bounds how many there can be.
    fn answer(&self, request: Request<Vec<u8>>, wire: &mut dyn Write) -> io::Result<Persistence> {
        let mode = ResponseMode::of(&request);
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let (give_up, cx) = self.cx.child();
        let (sender, outcome) = bounded(1);
        let handle = move || drop(sender.send(Panic::catch(|| (self.handler)(request, &cx))));
        thread::scope(|scope| {
            let thread = thread::Builder::new().name("http-handler".into());
            let thread = thread.spawn_scoped(scope, handle)?;
            let error_page = self.settings.error_page;
            let (response, mode) = match outcome.recv_timeout(self.settings.handler_timeout) {
                Ok(Ok(response)) => (response, mode),
                Ok(Err(panic)) => {
                    log::error!("the handler of {method} {:?} {panic}", uri.path());
                    (error_page(StatusCode::INTERNAL_SERVER_ERROR, "the handler panicked"), mode)
                }
                Err(_) => {
                    log::warn!("the handler of {method} {:?} timed out", uri.path());
                    give_up.stop();
                    let page = error_page(StatusCode::GATEWAY_TIMEOUT, "the handler timed out");
                    (page, ResponseMode { close: true, ..mode })
                }
            };
            let persistence = self.respond(response, mode, wire);
            let _ = thread.join();
            persistence
        })
    }

    fn respond(
        &self,
        response: Response<Reply>,
        mode: ResponseMode,
        wire: &mut dyn Write,
    ) -> io::Result<Persistence> {
        self.socket.set_timeout(Timeout::Idle(self.settings.write_timeout));
        let (head, Reply(content)) = response.into_parts();
        let bodiless = matches!(head.status.as_u16(), 100..200 | 204 | 304);
        let is_stream = matches!(content, Content::Stream(_));
        let close = mode.close || is_stream || asks_to_close(&head.headers);
        let mut framing = match &content {
            _ if bodiless => String::new(),
            Content::Whole(body) => format!("content-length: {}\r\n", body.len()),
            Content::Stream(_) if mode.chunked => "transfer-encoding: chunked\r\n".to_owned(),
            Content::Stream(_) => String::new(),
        };
        if close {
            framing += "connection: close\r\n";
        }
        let head = encode_head(head, &framing);
        match content {
            _ if bodiless || mode.head_only => message::write(wire, head, &[])?,
            Content::Whole(body) => message::write(wire, head, &body)?,
            Content::Stream(produce) => {
                message::write(wire, head, &[])?;
                self.stream(produce, StreamWriter { wire, chunked: mode.chunked })?;
            }
        }
        Ok(if close { Persistence::Close } else { Persistence::KeepAlive })
    }

    /// A second thread reads the socket to its end, which is the only portable way to see a client
    /// leave while nothing is being written. That is why a stream is a connection's last response.
    fn stream(&self, produce: Producer, mut writer: StreamWriter<'_>) -> io::Result<()> {
        let (client_left, cx) = self.cx.child();
        let mut incoming = self.socket.with_own_timeout().take(MAX_DISCARDED);
        let watcher = thread::Builder::new().name("http-hang-up".into()).spawn(move || {
            let _ = io::copy(&mut incoming, &mut io::sink());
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
