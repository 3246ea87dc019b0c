//! The frames of RFC 6455, as a client writes and reads them.

use std::io;

use crate::message::protocol_error;

pub(super) const BINARY: u8 = 0x2;
pub(super) const CLOSE: u8 = 0x8;
pub(super) const PING: u8 = 0x9;
pub(super) const PONG: u8 = 0xa;
const CONTINUATION: u8 = 0x0;
const TEXT: u8 = 0x1;
const FINAL: u8 = 0x80;
const MASKED: u8 = 0x80;
const MAX_CONTROL_PAYLOAD: usize = 125;
/// Kubernetes sends 32 KiB at a time.
const MAX_MESSAGE: usize = 16 << 20;

pub(super) fn encode(opcode: u8, payload: &[u8], mask: [u8; 4]) -> Vec<u8> {
    let mut frame: Vec<u8> = Vec::with_capacity(payload.len() + 14);
    frame.push(FINAL | opcode);
    match u16::try_from(payload.len()) {
        Ok(length @ ..126) => frame.push(MASKED | length as u8),
        Ok(length) => frame.extend([MASKED | 126].into_iter().chain(length.to_be_bytes())),
        Err(_) => {
            frame.extend([MASKED | 127].into_iter().chain((payload.len() as u64).to_be_bytes()))
        }
    }
    frame.extend(mask);
    frame.extend(payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask));
    frame
}

#[derive(Debug, PartialEq)]
pub(super) enum Incoming {
    Message(Vec<u8>),
    Ping(Vec<u8>),
    Close,
}

/// Turns a server's bytes into messages, however they are split.
#[derive(Default)]
pub(super) struct Decoder {
    input: Vec<u8>,
    consumed: usize,
    /// The fragments so far of a message that has begun.
    partial: Option<Vec<u8>>,
}

impl Decoder {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.input.drain(..std::mem::take(&mut self.consumed));
        self.input.extend_from_slice(bytes);
    }

    /// `None` until more has been pushed.
    pub(super) fn next(&mut self) -> io::Result<Option<Incoming>> {
        while let Some((first, start, length)) = header(&self.input[self.consumed..])? {
            let (opcode, is_final) = (first & !FINAL, first & FINAL != 0);
            let is_control: bool = matches!(opcode, CLOSE | PING | PONG);
            let room = match is_control {
                true => MAX_CONTROL_PAYLOAD,
                false => MAX_MESSAGE - self.partial.as_ref().map_or(0, Vec::len),
            };
            let length = usize::try_from(length).ok().filter(|length| *length <= room);
            let length =
                length.ok_or_else(|| protocol_error("a WebSocket message is too large"))?;
            let Some(payload) = self.input[self.consumed + start..].get(..length) else { break };
            self.consumed += start + length;
            match (opcode, &mut self.partial) {
                (CLOSE, _) if is_final => return Ok(Some(Incoming::Close)),
                (PING, _) if is_final => return Ok(Some(Incoming::Ping(payload.to_vec()))),
                (PONG, _) if is_final => continue,
                (TEXT | BINARY, None) => self.partial = Some(payload.to_vec()),
                (CONTINUATION, Some(message)) => message.extend_from_slice(payload),
                _ => return Err(protocol_error("a WebSocket frame is unknown or out of place")),
            }
            if is_final {
                return Ok(self.partial.take().map(Incoming::Message));
            }
        }
        Ok(None)
    }
}

/// A frame's first byte, where its payload starts, and that payload's length.
fn header(bytes: &[u8]) -> io::Result<Option<(u8, usize, u64)>> {
    let [first, second, rest @ ..] = bytes else { return Ok(None) };
    Ok(match *second {
        MASKED.. => return Err(protocol_error("a server may not mask its WebSocket frames")),
        127 => rest.first_chunk().map(|length| (*first, 10, u64::from_be_bytes(*length))),
        126 => rest.first_chunk().map(|length| (*first, 4, u16::from_be_bytes(*length).into())),
        length => Some((*first, 2, length.into())),
    })
}

#[cfg(test)]
mod tests {
    use steadyloop::Random;

    use super::*;

    fn decode(bytes: &[u8], piece: usize) -> io::Result<Vec<Incoming>> {
        let (mut decoder, mut all) = (Decoder::default(), Vec::new());
        for piece in bytes.chunks(piece) {
            decoder.push(piece);
            while let Some(incoming) = decoder.next()? {
                all.push(incoming);
            }
        }
        Ok(all)
    }

    #[test]
    fn each_length_takes_its_shortest_form_and_the_payload_is_masked() {
        assert_eq!(encode(BINARY, &[0; 5], [1, 2, 3, 4]), [0x82, 0x85, 1, 2, 3, 4, 1, 2, 3, 4, 1]);
        assert_eq!(encode(BINARY, &[0; 126], [0; 4])[1..4], [0xfe, 0, 126]);
        assert_eq!(encode(BINARY, &[0; 1 << 16], [0; 4])[1..10], [0xff, 0, 0, 0, 0, 0, 1, 0, 0]);
    }

    #[test]
    fn fragments_are_joined_around_control_frames_however_the_bytes_arrive() {
        let long = [&b"\x82\x7f\0\0\0\0\0\x01\0\0"[..], &[7; 1 << 16]].concat();
        let bytes = [&b"\x02\x01a\x89\x01p\x8a\0\x80\x7e\0\x02bc"[..], &long, b"\x88\0"].concat();
        for piece in [1, 2, 7, bytes.len()] {
            let [short, long] = [b"abc".to_vec(), vec![7; 1 << 16]].map(Incoming::Message);
            let expected = [Incoming::Ping(b"p".into()), short, long, Incoming::Close];
            assert_eq!(decode(&bytes, piece).unwrap(), expected);
        }
    }

    #[test]
    fn wrong_frames_are_refused_and_none_panics() {
        let huge = b"\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xff";
        for wrong in [
            &huge[..],
            b"\x82\x80",
            b"\xc2\0",
            b"\x80\0",
            b"\x02\0\x82\0",
            b"\x09\0",
            b"\x89\x7e\0\x7e",
        ] {
            assert!(decode(wrong, 1).is_err(), "{wrong:?}");
        }
        let random = Random::seeded(1);
        for _ in 0..5000 {
            let alphabet = [0, 0, 1, 2, 0x7e, 0x7f, 0x80, 0x82, 0x88, 0x89, 0x8a];
            let bytes: Vec<u8> = (0..16).map(|_| alphabet[random.below(alphabet.len())]).collect();
            assert_eq!(decode(&bytes, 1).ok(), decode(&bytes, 16).ok());
        }
    }
}
