use std::panic::catch_unwind;

use super::*;

const MESSAGES: [&str; 9] = [
    "GET /a?b=c HTTP/1.1\r\nHost: here\r\n\r\n",
    "PUT / HTTP/1.0\r\nContent-Length: 5\r\nExpect: 100-continue\r\n\r\n0\r\n\r\n",
    "POST / HTTP/1.1\r\nHost: here\r\nTransfer-Encoding: chunked\r\n\r\n\
     3;x=y\r\na\nb\r\nA\r\n0123456789\r\n0\r\nSum: 1\r\n\r\n",
    "POST / HTTP/1.1\r\nHost: here\r\nContent-Length: 999999999999999\r\n\r\nshort",
    "HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\nab\ncd\n",
    "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n",
    "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n\
     2\r\na\n\r\n18;x\r\na line past a low limit\n\r\n0\r\nsum: 1\r\n\r\n",
    "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\nffffffffffff\r\nshort",
    "HTTP/1.0 200 OK\r\n\r\nuntil\nthe close",
];

fn damage(bytes: &mut Vec<u8>, random: &Random) {
    let splinters: [&[u8]; 11] = [
        b"",
        b"\r",
        b"\n",
        b"\r\n",
        b" ",
        b":",
        b"\0",
        b"\xff",
        b"-",
        b"fffffffffffffff",
        &[b'1'; 200],
    ];
    let start = random.below(bytes.len());
    let end = (start + random.below(3)).min(bytes.len());
    bytes.splice(start..end, splinters[random.below(splinters.len())].iter().copied());
}

#[test]
fn the_framing_keeps_its_properties_on_whole_and_damaged_messages() {
    let mut readable = 0;
    for seed in 0..3000 {
        let random = Random::seeded(seed);
        let family = [&MESSAGES[..4], &MESSAGES[4..]][random.below(2)];
        let chosen = (0..=random.below(3)).map(|_| family[random.below(family.len())]);
        let mut bytes = chosen.collect::<String>().into_bytes();
        for _ in 0..random.below(4) {
            damage(&mut bytes, &random);
        }
        let passed = catch_unwind(|| check_framing(&bytes)).is_ok();
        assert!(passed, "seed {seed}: {}", bytes.escape_ascii());

        let requests = server::properties::read_requests(split(&bytes, 64), usize::MAX);
        let responses = client::properties::read_responses(split(&bytes, 64), &http::Method::GET);
        readable += usize::from(!requests.messages.is_empty() || !responses.messages.is_empty());
    }
    assert!((600..2400).contains(&readable), "{readable} inputs held a whole message");
}

#[test]
fn the_framing_keeps_its_properties_on_a_body_larger_than_its_buffers() {
    let long = "a".repeat(17_000);
    check_framing(format!("HTTP/1.1 200 OK\r\ncontent-length: 17000\r\n\r\n{long}").as_bytes());
}
