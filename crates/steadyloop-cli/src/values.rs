//! Flag values, written as for Kubernetes' own programs.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction};
use steadyloop_types::parse_duration;

/// Allows `#[arg(long, switch = DEFAULT)]` on a `bool`.
pub(crate) trait Switch {
    /// Makes the flag take `--x`, `--x=true` and `--x=false`.
    fn switch(self, default: bool) -> Self;
}

impl Switch for Arg {
    fn switch(self, default: bool) -> Self {
        (self.action(ArgAction::Set).value_parser(BoolishValueParser::new()))
            .num_args(0..=1)
            .require_equals(true)
            .required(false)
            .default_missing_value("true")
            .default_value(if default { "true" } else { "false" })
            .hide_default_value(!default)
            .value_name("BOOL")
            .hide_possible_values(true)
    }
}

/// Reads `500ms`, `1m30s` or `1.5h`.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    parse_duration(text).map_err(|error| format!("a duration {}", error.reason()))
}

/// Reads `IP:PORT`. `localhost:PORT`, `:PORT` and `PORT` all mean loopback.
pub(crate) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    let on_loopback = port.parse::<u16>().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback
        .or(text.parse())
        .map_err(|_| "expected a port, or an address such as 127.0.0.1:6443")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_without_a_host_is_on_loopback() {
        for text in ["6443", ":6443", "localhost:6443", "127.0.0.1:6443"] {
            assert_eq!(address(text), Ok(([127, 0, 0, 1], 6443).into()), "{text}");
        }
        assert_eq!(address("[::]:0").unwrap().to_string(), "[::]:0");
        assert!(address("127.0.0.1").is_err() && address(":65536").is_err());
    }
}
