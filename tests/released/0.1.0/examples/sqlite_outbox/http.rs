//! Just enough HTTP for the example: one small `POST` on each connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use steadyloop::Context;

const THREADS: usize = 4;
const MAX_MESSAGE: u64 = 64 * 1024;
const TIMEOUT: Duration = Duration::from_secs(10);

/// A status, and the seconds of a `Retry-After` header.
#[derive(Debug, PartialEq)]
pub(crate) struct Reply(pub(crate) u16, pub(crate) Option<u64>);

struct Message {
    first_line: String,
    retry_after: Option<u64>,
    body: String,
}

/// Hands each request's path and body to `handle`, until `cx` stops.
pub(crate) fn serve(
    listener: &TcpListener,
    cx: &Context,
    handle: impl Fn(&str, &str) -> Reply + Sync,
) -> io::Result<()> {
    let address = listener.local_addr()?;
    let accept = |_, cx: &Context| {
        // Only a connection ends an `accept`, and any of the threads may be the one that takes it.
        let _wake = cx.stop().on_stop(move || drop(TcpStream::connect(address)));
        while !cx.stop().is_stopped() {
            let (stream, _) = listener.accept()?;
            if let Err(error) = answer(&stream, &handle) {
                log::debug!("a client went away: {error}");
            }
        }
        io::Result::Ok(())
    };
    match cx.fan_out(0..THREADS, THREADS, accept) {
        Err(error) if !cx.stop().is_stopped() => Err(error),
        _ => Ok(()),
    }
}

fn answer(mut stream: &TcpStream, handle: &impl Fn(&str, &str) -> Reply) -> io::Result<()> {
    let Reply(status, retry_after) = match read(stream) {
        Ok(request) => match request.first_line.split(' ').collect::<Vec<_>>()[..] {
            ["POST", path, _] => handle(path, &request.body),
            _ => Reply(405, None),
        },
        Err(_) => Reply(400, None),
    };
    let header = retry_after.map(|after| format!("Retry-After: {after}\r\n")).unwrap_or_default();
    write!(stream, "HTTP/1.0 {status} \r\n{header}Content-Length: 0\r\n\r\n")
}

pub(crate) fn post(address: SocketAddr, path: &str, body: &str) -> io::Result<Reply> {
    let mut stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
    write!(stream, "POST {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
    let reply = read(&stream)?;
    let status = reply.first_line.split(' ').nth(1).and_then(|status| status.parse().ok());
    Ok(Reply(status.ok_or(io::ErrorKind::InvalidData)?, reply.retry_after))
}

fn read(stream: &TcpStream) -> io::Result<Message> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    let mut reader = BufReader::new(stream.take(MAX_MESSAGE));
    let mut head = Vec::new();
    let mut lines = (&mut reader).lines();
    while head.last().is_none_or(|line: &String| !line.is_empty()) {
        head.push(lines.next().ok_or(io::ErrorKind::UnexpectedEof)??);
    }
    let number = |header: &str| {
        let mut headers = head.iter().filter_map(|line| line.split_once(':'));
        headers.find(|(name, _)| name.eq_ignore_ascii_case(header))?.1.trim().parse::<u64>().ok()
    };
    let (length, retry_after) = (number("Content-Length").unwrap_or(0), number("Retry-After"));
    let body = io::read_to_string(reader.take(length))?;
    if body.len() as u64 != length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(Message { first_line: head.swap_remove(0), retry_after, body })
}
