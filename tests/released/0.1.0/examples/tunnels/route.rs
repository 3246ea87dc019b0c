//! The list of tunnels to keep: on each line a gateway, and the service's address as seen from it.
//!
//! ```text
//! deploy@bastion-1        db.internal:5432   # any destination that ssh takes
//! ssh://bastion-2:2222    10.0.0.7:5432
//! ```

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::net::Ipv6Addr;
use std::num::NonZeroU16;
use std::path::Path;

use steadyloop::BoxError;

const MAX_BYTES: u64 = 64 * 1024;

/// Its fields are checked, so that `ssh` can take neither for an option, a path or a command.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Route {
    pub(crate) gateway: String,
    pub(crate) target: String,
}

pub(crate) fn read(list: &Path) -> Result<BTreeSet<Route>, BoxError> {
    let text = File::open(list).and_then(|file| io::read_to_string(file.take(MAX_BYTES + 1)));
    let routes = text.map_err(|error| error.to_string()).and_then(|text| parse(&text));
    Ok(routes.map_err(|problem| format!("{}: {problem}", list.display()))?)
}

fn parse(text: &str) -> Result<BTreeSet<Route>, String> {
    if text.len() as u64 > MAX_BYTES {
        return Err(format!("it is over {MAX_BYTES} bytes"));
    }
    let mut routes = BTreeSet::new();
    for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
        let words = line.split('#').next().unwrap_or_default().split_whitespace();
        match words.collect::<Vec<_>>()[..] {
            [] => {}
            [gateway, target] if is_gateway(gateway) && is_target(target) => {
                routes.insert(Route { gateway: gateway.into(), target: target.into() });
            }
            _ => return Err(format!("line {number} is not `[USER@]GATEWAY HOST:PORT`")),
        }
    }
    Ok(routes)
}

fn is_gateway(text: &str) -> bool {
    let text = text.strip_prefix("ssh://").unwrap_or(text);
    text.splitn(2, '@').all(|part| is_word(part, "-._:"))
}

fn is_target(text: &str) -> bool {
    text.rsplit_once(':').is_some_and(|(host, port)| {
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        (is_word(host, "-._") || bracketed.is_some_and(|it| it.parse::<Ipv6Addr>().is_ok()))
            && port.parse::<NonZeroU16>().is_ok()
    })
}

fn is_word(text: &str, punctuation: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && text.chars().all(|it| it.is_ascii_alphanumeric() || punctuation.contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        let clean = parse("me@a db:1\nssh://b:22 [::1]:2").unwrap();
        assert_eq!(clean.len(), 2);
        assert_eq!(
            parse("\u{feff}# ours\r\n me@a\tdb:1 # x\r\n\r\nssh://b:22 [::1]:2\r\n"),
            Ok(clean)
        );
    }

    #[test]
    fn text_that_ssh_could_take_for_more_than_an_address_is_refused() {
        let gateways = ["-v db:1", "me@-v db:1", "ssh://-v db:1", "a;b db:1", "a -v db:1", "a"];
        for line in
            gateways.into_iter().chain(["a -db:1", "a db", "a db:0", "a /db:1", "a b:1:c:2"])
        {
            assert!(parse(&format!("\n{line}")).unwrap_err().starts_with("line 2"), "{line}");
        }
    }
}
