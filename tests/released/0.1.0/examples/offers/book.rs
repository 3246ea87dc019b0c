//! The offers on the table. Each expires, and is claimed at most once.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use steadyloop::service::Broadcaster;
use steadyloop::{Context, Stopped};

/// The free part of one node.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Offer {
    pub(crate) id: u64,
    pub(crate) node: &'static str,
    pub(crate) cpus: u32,
}

pub(crate) struct Book {
    lifetime: Duration,
    open: Mutex<Vec<(Offer, Instant)>>,
    arrivals: Broadcaster<Offer>,
}

impl Book {
    pub(crate) fn new(lifetime: Duration) -> Self {
        Self { lifetime, open: Mutex::default(), arrivals: Broadcaster::new(64) }
    }

    pub(crate) fn add(&self, cx: &Context, offer: Offer) {
        self.open.lock().unwrap().push((offer.clone(), cx.now() + self.lifetime));
        self.arrivals.send(offer);
    }

    /// Claims an offer that `fits`, waiting for one until `cx` stops or times out.
    pub(crate) fn claim(
        &self,
        cx: &Context,
        fits: impl Fn(&Offer) -> bool,
    ) -> Result<Offer, Stopped> {
        loop {
            // Watch first, so that an offer which arrives during the look is not missed.
            let arrivals = self.arrivals.subscribe();
            let is_match =
                |(offer, expiry): &mut (Offer, Instant)| *expiry > cx.now() && fits(offer);
            if let Some((offer, _)) = self.open.lock().unwrap().extract_if(.., is_match).next() {
                return Ok(offer);
            }
            // A listener that was cut off for being slow looks again too.
            while arrivals.recv(cx).is_ok_and(|offer| !fits(&offer)) {}
            cx.stop().check()?;
        }
    }

    /// Takes out the offers that nobody claimed in time, to be declined.
    pub(crate) fn take_expired(&self, cx: &Context) -> Vec<Offer> {
        let mut open = self.open.lock().unwrap();
        open.extract_if(.., |(_, expiry)| *expiry <= cx.now()).map(|(offer, _)| offer).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use steadyloop::crossbeam_channel::unbounded;

    use super::*;
    use crate::testing::{SECOND, on_manual_clock};

    fn offer(id: u64, cpus: u32) -> Offer {
        Offer { id, node: "node", cpus }
    }

    #[test]
    fn an_offer_is_claimed_at_most_once() {
        let ((cx, _), book) = (on_manual_clock(), Book::new(SECOND));
        (0..4).for_each(|id| book.add(&cx, offer(id, 1)));
        let no_wait = cx.with_timeout(Duration::ZERO);
        let claims = cx.fan_out(0..16, 8, |_, _| Ok::<_, Stopped>(book.claim(&no_wait, |_| true)));
        let mut claimed: Vec<u64> = claims.unwrap().iter().flatten().map(|it| it.id).collect();
        claimed.sort_unstable();
        assert_eq!(claimed, [0, 1, 2, 3]);
    }

    #[test]
    fn an_expired_offer_cannot_be_claimed_and_is_declined_once() {
        let ((cx, time), book) = (on_manual_clock(), Book::new(SECOND));
        book.add(&cx, offer(1, 1));
        assert_eq!(book.take_expired(&cx), []);
        time.advance(SECOND);
        assert_eq!(book.claim(&cx.with_timeout(Duration::ZERO), |_| true), Err(Stopped));
        assert_eq!(book.take_expired(&cx), [offer(1, 1)]);
        assert_eq!(book.take_expired(&cx), []);
    }

    #[test]
    fn a_match_wakes_the_listener_that_waits_for_it() {
        let ((cx, _), book, (saw, seen)) = (on_manual_clock(), Book::new(SECOND), unbounded());
        book.add(&cx, offer(1, 1));
        thread::scope(|scope| {
            let listener =
                scope.spawn(|| book.claim(&cx, |it| saw.send(it.id).is_ok() && it.cpus > 1));
            assert_eq!(seen.recv(), Ok(1));
            book.add(&cx, offer(2, 4));
            assert_eq!(listener.join().unwrap(), Ok(offer(2, 4)));
        });
    }
}
