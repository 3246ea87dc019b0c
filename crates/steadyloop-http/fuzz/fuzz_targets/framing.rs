//! Any bytes, as requests to the server, as responses to the client, and as a body between them.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| steadyloop_http::fuzzing::check_framing(bytes));
