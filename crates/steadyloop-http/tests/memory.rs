//! A program of its own with one test, because the heap that it counts is the whole process's.

use std::alloc::System;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use cap::Cap;
use flate2::Compression;
use flate2::write::GzEncoder;
use steadyloop::Stop;
use steadyloop_http::http::Request;
use steadyloop_http::{Client, Error, ErrorKind, Proxy};

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

const MEBIBYTE: usize = 1 << 20;

/// Reads an answer that expands to so many mebibytes, in each of which the first byte is 1.
fn read_gzip(mebibytes: usize, limit: usize) -> Result<Vec<u8>, Error> {
    let mut member = GzEncoder::new(Vec::new(), Compression::fast());
    member.write_all(&[1]).and_then(|()| member.write_all(&vec![0; MEBIBYTE - 1])).unwrap();
    let member = member.finish().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let serve = move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n").unwrap();
        let _ = (0..mebibytes).try_for_each(|_| stream.write_all(&member));
    };
    thread::Builder::new().name("peer".into()).spawn(serve).unwrap();
    let client = Client::builder().proxy(Proxy::none()).build().unwrap();
    let request = Request::get(url).body("").unwrap();
    client.send(request, Duration::from_secs(300), &Stop::never())?.into_body().bytes(limit)
}

#[test]
fn a_gzip_answer_past_the_limit_is_refused_in_little_memory_and_one_at_the_limit_is_whole() {
    let refusal = read_gzip(100_000, 64 * MEBIBYTE).map(drop).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::TooLarge);
    assert!(HEAP.max_allocated() < 24 * MEBIBYTE, "{} bytes", HEAP.max_allocated());

    let body = read_gzip(18, 18 * MEBIBYTE).unwrap();
    assert_eq!(body.len(), 18 * MEBIBYTE);
    assert!(body.chunks(MEBIBYTE).all(|chunk| chunk[..2] == [1, 0]));
}
