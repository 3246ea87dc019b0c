//! Chooses an endpoint for each client.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use super::routes::Route;

/// Past this many remembered clients, new ones get no affinity until old ones expire.
const MAX_CLIENTS: usize = 65_536;

#[derive(Default)]
pub(super) struct Balancer {
    route: Route,
    turn: usize,
    /// Each client's endpoint, and when it last used it.
    clients: BTreeMap<IpAddr, (SocketAddr, Instant)>,
}

impl Balancer {
    pub(super) fn reroute(&mut self, route: Route) {
        let is_kept = |endpoint| route.affinity.is_some() && route.endpoints.contains(&endpoint);
        self.clients.retain(|_, (endpoint, _)| is_kept(*endpoint));
        self.route = route;
    }

    pub(super) fn has(&self, endpoint: SocketAddr) -> bool {
        self.route.endpoints.binary_search(&endpoint).is_ok()
    }

    /// The client's own endpoint, or else the next in turn, leaving out those that have `failed`.
    pub(super) fn pick(
        &mut self,
        client: IpAddr,
        failed: &[SocketAddr],
        now: Instant,
    ) -> Option<SocketAddr> {
        let Some(affinity) = self.route.affinity else { return self.next_in_turn(failed) };
        let is_fresh = |used: Instant| now.saturating_duration_since(used) < affinity;
        let endpoint = match self.clients.get(&client) {
            Some((own, used)) if is_fresh(*used) && !failed.contains(own) => *own,
            _ => self.next_in_turn(failed)?,
        };
        if self.clients.len() >= MAX_CLIENTS && !self.clients.contains_key(&client) {
            self.clients.retain(|_, (_, used)| is_fresh(*used));
            if self.clients.len() >= MAX_CLIENTS {
                return Some(endpoint);
            }
        }
        self.clients.insert(client, (endpoint, now));
        Some(endpoint)
    }

    fn next_in_turn(&mut self, failed: &[SocketAddr]) -> Option<SocketAddr> {
        let endpoints = &self.route.endpoints;
        let mut turns = (0..endpoints.len()).map(|skipped| (self.turn + skipped) % endpoints.len());
        let turn = turns.find(|turn| !failed.contains(&endpoints[*turn]))?;
        self.turn = turn + 1;
        Some(endpoints[turn])
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::time::Duration;

    use steadyloop::ManualClock;

    use super::*;

    const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
    const MINUTE: Duration = Duration::from_secs(60);

    fn sticky(ports: &[u16]) -> Route {
        let endpoints = ports.iter().map(|port| SocketAddr::new(CLIENT, *port)).collect();
        Route { endpoints, affinity: Some(MINUTE) }
    }

    #[test]
    fn affinity_is_renewed_by_use_and_expires_without_it() {
        let (start, mut balancer) = (ManualClock::new().now(), Balancer::default());
        balancer.reroute(sticky(&[1, 2]));
        let ports = [0, 59, 118, 178].map(|second| {
            balancer.pick(CLIENT, &[], start + Duration::from_secs(second)).unwrap().port()
        });
        assert_eq!(ports, [1, 1, 1, 2]);
    }

    #[test]
    fn affinity_moves_off_an_endpoint_that_fails_or_leaves() {
        let (now, mut balancer) = (ManualClock::new().now(), Balancer::default());
        balancer.reroute(sticky(&[1, 2, 3]));
        let first = balancer.pick(CLIENT, &[], now).unwrap();
        assert_eq!(balancer.pick(CLIENT, &[first], now).unwrap().port(), 2);
        assert_eq!(balancer.pick(CLIENT, &[], now).unwrap().port(), 2);
        balancer.reroute(sticky(&[3]));
        assert_eq!(balancer.pick(CLIENT, &[], now).unwrap().port(), 3);
    }
}
