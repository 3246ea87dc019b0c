//! How a store is set up.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use steadyloop::{Clock, Random};

/// How a store is set up.
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) clock: Clock,
    pub(crate) random: Random,
    pub(crate) service_range: (Ipv4Addr, u8),
    pub(crate) history: HistoryLimit,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct HistoryLimit {
    pub(crate) writes: Option<usize>,
    /// For all kinds together. It grows with the size of the objects.
    pub(crate) bytes: usize,
}

impl Default for HistoryLimit {
    fn default() -> Self {
        Self { writes: None, bytes: 16 << 20 }
    }
}

impl Options {
    /// Timestamps come from `clock`; UIDs, generated names and addresses from `random`.
    pub fn new(clock: Clock, random: Random) -> Self {
        let service_range = (Ipv4Addr::new(10, 96, 0, 0), 12);
        Self { clock, random, service_range, history: HistoryLimit::default() }
    }

    /// The network from which Services get their addresses: `10.96.0.0/12` by default.
    ///
    /// A loopback network also allows loopback addresses in Endpoints and EndpointSlices.
    /// The prefix length is kept between 8 and 29.
    #[must_use]
    pub fn service_range(self, network: Ipv4Addr, prefix_length: u8) -> Self {
        Self { service_range: (network, prefix_length.clamp(8, 29)), ..self }
    }

    /// How many writes each kind remembers for watches and paged lists.
    ///
    /// By default, 10,000 or as many as it has objects, whichever is more.
    #[must_use]
    pub fn history(self, writes: usize) -> Self {
        Self { history: HistoryLimit { writes: Some(writes), ..self.history }, ..self }
    }

    /// How much memory the history may take, however few objects there are: 16 MiB by default.
    #[must_use]
    #[doc(hidden)]
    pub fn history_bytes(self, bytes: usize) -> Self {
        Self { history: HistoryLimit { bytes, ..self.history }, ..self }
    }

    /// The first address for Services, which is kept for the one called `kubernetes`.
    pub(crate) fn api_server_address(&self) -> Ipv4Addr {
        let (network, prefix_length) = self.service_range;
        Ipv4Addr::from_bits((network.to_bits() & !(u32::MAX >> prefix_length)) + 1)
    }

    pub(crate) fn now(&self) -> Timestamp {
        Timestamp::try_from(self.clock.wall()).unwrap_or_default()
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new(Clock::system(), Random::new())
    }
}
