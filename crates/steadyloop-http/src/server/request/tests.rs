use std::io::BufReader;

use steadyloop::Random;

use super::*;

const LIMIT: usize = 1024;

/// Every body in `bytes`, read `step` bytes at a time, and the status that refused the rest.
fn read_all(bytes: &[u8], step: usize) -> (Vec<Vec<u8>>, Option<u16>) {
    let mut input = BufReader::with_capacity(step, bytes);
    let mut bodies = Vec::new();
    loop {
        let body = read_head(&mut input, LIMIT)
            .and_then(|head| read_body(&mut input, framing(&head, LIMIT)?, LIMIT, |_| true));
        match body {
            Ok(body) => bodies.push(body),
            Err(RequestError::Rejected(status, _)) => return (bodies, Some(status.as_u16())),
            Err(RequestError::Disconnected(_)) => return (bodies, None),
        }
    }
}

/// A few valid requests in a row, their bodies, and where each request ends.
fn pipeline(random: &Random) -> (Vec<u8>, Vec<Vec<u8>>, Vec<usize>) {
    let (mut wire, mut bodies, mut ends) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..=random.below(3) {
        let body: Vec<u8> = (0..random.below(60)).map(|_| b"0\r\na"[random.below(4)]).collect();
        wire.extend(b"POST /a?b=c HTTP/1.1\r\nHost: here\r\n");
        if random.below(2) == 0 {
            wire.extend(format!("Content-Length: {}\r\n\r\n", body.len()).bytes());
            wire.extend(&body);
        } else {
            wire.extend(b"transfer-encoding: Chunked\r\n\r\n");
            for chunk in body.chunks(1 + random.below(30)) {
                let extension = ["", ";x=y"][random.below(2)];
                wire.extend(format!("{:X}{extension}\r\n", chunk.len()).bytes());
                wire.extend([chunk, b"\r\n"].concat());
            }
            wire.extend(["0\r\n\r\n", "0\r\nSum: 1\r\n\r\n"][random.below(2)].bytes());
        }
        bodies.push(body);
        ends.push(wire.len());
    }
    (wire, bodies, ends)
}

#[test]
fn requests_read_the_same_however_they_are_split_and_a_cut_one_is_never_served() {
    for seed in 0..1000 {
        let random = Random::seeded(seed);
        let (wire, bodies, ends) = pipeline(&random);
        assert_eq!(read_all(&wire, 1 + random.below(80)), (bodies.clone(), None), "seed {seed}");

        let cut = random.below(wire.len());
        let whole = ends.iter().filter(|end| **end <= cut).count();
        assert_eq!(read_all(&wire[..cut], 64), (bodies[..whole].to_vec(), None), "seed {seed}");
    }
}

#[test]
fn doubtful_and_oversized_framing_is_refused() {
    let chunked = |body: &str| format!("Transfer-Encoding: chunked\r\n\r\n{body}");
    for (rest, status) in [
        ("Content-Length: 1\r\nContent-Length: 1\r\n\r\na".to_owned(), 400),
        ("Content-Length: +1\r\n\r\na".into(), 400),
        ("Content-Length: 1, 1\r\n\r\na".into(), 400),
        ("Content-Length : 1\r\n\r\na".into(), 400),
        ("Content-Length:\r\n\r\n".into(), 400),
        ("Content-Length: 1025\r\n\r\n".into(), 413),
        ("Content-Length: 99999999999999999999999\r\n\r\n".into(), 413),
        ("Host: again\r\n\r\n".into(), 400),
        ("A: folded\r\n line\r\n\r\n".into(), 400),
        ("Transfer-Encoding: gzip, chunked\r\n\r\n".into(), 501),
        (format!("Content-Length: 5\r\n{}", chunked("0\r\n\r\n")), 400),
        (chunked("\r\n\r\n"), 400),
        (chunked("1\na\r\n0\r\n\r\n"), 400),
        (chunked("1\r\nab\r\n0\r\n\r\n"), 400),
        (chunked("ffffffffffffffff\r\n"), 413),
        (chunked("1ffffffffffffffff\r\n"), 400),
        (chunked(&"1\r\na\r\n".repeat(LIMIT + 1)), 413),
        (chunked(&format!("1;{}", "x".repeat(5000))), 400),
        (chunked(&format!("0\r\n{}", "a:b\r\n".repeat(200))), 400),
        (format!("A: {}\r\n\r\n", "a".repeat(LIMIT)), 431),
        ("a:b\r\n".repeat(150), 431),
    ] {
        let wire = format!("POST / HTTP/1.1\r\nHost: here\r\n{rest}");
        assert_eq!(read_all(wire.as_bytes(), 4096), (vec![], Some(status)), "{rest:.80?}");
    }
    assert_eq!(read_all(b"GET / HTTP/1.1\r\n\r\n", 64).1, Some(400));
    assert_eq!(read_all(b"\x16\x03\x01 a TLS handshake", 64).1, Some(400));
}
