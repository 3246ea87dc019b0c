//! Reaching a server: each host in turn, then TLS, then the start of a session.

use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{io, mem, thread};

use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use socket2::{Socket, TcpKeepalive};
use steadyloop::crossbeam_channel::{bounded, select};
use steadyloop::{Context, Stopped};

use super::authentication::authenticate;
use super::settings::{Host, Settings, SslMode};
use super::tls;
use super::wire::{Wire, server_error};
use crate::error::Error;

const KEEPALIVE: Duration = Duration::from_secs(15);

/// A session with the first host that takes writes.
pub(super) fn dial(settings: &Settings, cx: &Context) -> Result<Wire, Error> {
    let mut errors: Vec<Error> = Vec::new();
    for host in &settings.hosts {
        match dial_host(settings, host, &cx.with_timeout(settings.connect_timeout)) {
            Ok(wire) => return Ok(wire),
            Err(error) if settings.hosts.len() == 1 => return Err(error),
            Err(error) => errors.push(error.at(host)),
        }
    }
    let messages: Vec<String> = errors.iter().map(Error::to_string).collect();
    Err(Error::new(messages.join("; "), errors.iter().any(Error::is_transient)))
}

fn dial_host(settings: &Settings, host: &Host, cx: &Context) -> Result<Wire, Error> {
    let attempt = |with_tls: bool| {
        let mut wire = Wire::new(connect(host, settings.connect_timeout, cx)?);
        wire.until_cutoff(cx, Shutdown::Both, |wire| {
            if with_tls
                && !wire.start_tls(tls::client_config(settings)?, &host.name)?
                && settings.ssl_mode >= SslMode::Require
            {
                return Err(Error::permanent("the server has no TLS, which `sslmode` requires"));
            }
            start_session(wire, settings, host)
        })?;
        Ok::<Wire, Error>(wire)
    };
    let either_way = |tls_first: bool| match attempt(tls_first) {
        Err(first) if !first.is_transient() => {
            let wire = attempt(!tls_first)
                .map_err(|second| if second.is_transient() { second } else { first.clone() })?;
            if tls_first {
                log::warn!(
                    "the connection to {host} is not encrypted, because TLS failed: {first}"
                );
            }
            Ok(wire)
        }
        result => result,
    };
    match settings.ssl_mode {
        _ if host.is_unix_socket() => attempt(false),
        SslMode::Disable => attempt(false),
        SslMode::Allow => either_way(false),
        SslMode::Prefer => either_way(true),
        SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => attempt(true),
    }
}

fn start_session(wire: &mut Wire, settings: &Settings, host: &Host) -> Result<(), Error> {
    let parameters = [
        ("user", &*settings.user),
        ("database", &settings.dbname),
        ("application_name", &settings.application_name),
        ("client_encoding", "UTF8"),
    ];
    let options = settings.options.as_deref().map(|options| ("options", options));
    frontend::startup_message(parameters.into_iter().chain(options), &mut wire.outgoing)?;
    authenticate(wire, settings, host)?;
    let mut is_unchecked_text = false;
    loop {
        match wire.receive()? {
            // The server would refuse every page that holds one key which is not UTF-8.
            Message::ReadyForQuery(_) if mem::take(&mut is_unchecked_text) => {
                frontend::query("SET client_encoding = 'SQL_ASCII'", &mut wire.outgoing)?;
                wire.flush()?;
            }
            Message::ReadyForQuery(_) => return Ok(()),
            Message::BackendKeyData(key) => {
                wire.cancel_key = Some((key.process_id(), key.secret_key()))
            }
            Message::ErrorResponse(body) => return Err(server_error(&body)),
            Message::ParameterStatus(status) => match (status.name()?, status.value()?) {
                ("in_hot_standby" | "default_transaction_read_only", "on") => {
                    return Err(Error::transient("the server takes no writes"));
                }
                ("server_encoding", "SQL_ASCII") => is_unchecked_text = true,
                // One error message that it could not convert would fail its whole batch for good.
                ("server_encoding", encoding) if encoding != "UTF8" => {
                    let problem = format!("the database's encoding is {encoding}, not UTF8");
                    return Err(Error::permanent(problem));
                }
                _ => {}
            },
            _ => {}
        }
    }
}

/// The resolver cannot be interrupted, so this gets a thread that can be left to end alone.
fn connect(host: &Host, timeout: Duration, cx: &Context) -> Result<Socket, Error> {
    cx.cutoff().check()?;
    let (sender, connected) = bounded(1);
    let host = host.clone();
    let thread = thread::Builder::new().name("postgres-dial".into());
    let thread = thread.spawn(move || drop(sender.send(connect_blocking(&host, timeout))))?;
    select! {
        recv(connected) -> socket => {
            let _ = thread.join();
            let socket = socket.map_err(Error::transient)?;
            socket.map_err(|error| Error::transient(error).at("cannot connect"))
        }
        recv(cx.cutoff().receiver()) -> _ => Err(Stopped.into()),
    }
}

fn connect_blocking(host: &Host, timeout: Duration) -> io::Result<Socket> {
    let Host { address, port, .. } = host;
    if host.is_unix_socket() {
        return Ok(UnixStream::connect(format!("{address}/.s.PGSQL.{port}"))?.into());
    }
    let addresses: Vec<_> = (address.as_str(), *port).to_socket_addrs()?.collect();
    let mut stream = Err(io::Error::other("the name has no address"));
    for address in &addresses {
        // An address that swallows packets must leave time for the others.
        let share = timeout / addresses.len() as u32;
        stream = stream.or_else(|_| TcpStream::connect_timeout(address, share));
    }
    let socket = Socket::from(stream?);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE))?;
    Ok(socket)
}
