//! Bugs that only the opt-in faults show.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use steadyloop::{Manager, source};
use steadyloop_sim::Sim;

use super::Twin::{self, Buggy, Corrected};
use crate::fakes::{Table, keyed, sharing};

/// Sends each invoice, and tries for a minute. The twin then returns the error.
pub(crate) fn gives_up_during_an_outage(sim: &Sim, twin: Twin) {
    let (invoices, sent) = (Table::with(sim, "invoices", [("march", ())]), Table::new(sim, "sent"));
    sim.controller("mailer", move || {
        keyed(
            [invoices.informer().keys()],
            sharing!(sent => move |invoice, cx| {
                for _ in 0..12 {
                    if sent.put(invoice, ()).is_ok() {
                        return Ok(());
                    }
                    cx.sleep(Duration::from_secs(5))?;
                }
                if twin == Corrected { Err("the mail server is down".into()) } else { Ok(()) }
            }),
        )
    });
}

/// Copies each price to the shop. The twin's write has a precondition, so a late one is refused.
pub(crate) fn is_overtaken_by_its_own_late_write(sim: &Sim, twin: Twin) {
    let (prices, shop) =
        (Table::with(sim, "prices", [("tea", 3)]), Table::with(sim, "shop", [("tea", 0)]));
    sim.controller(
        "pricer",
        sharing!(prices => move || {
            let prices = prices.informer();
            keyed([prices.keys()], sharing!(shop => move |item, _| {
                match (prices.get(item)?, shop.fetch(item)?) {
                    (Some(price), _) if twin == Buggy => drop(shop.put(item, price.value)?),
                    (Some(price), Some(row)) => drop(shop.replace(&row, price.value)?),
                    _ => {}
                }
                Ok(())
            }))
        }),
    );
    sim.advance(Duration::from_secs(1));
    prices.put("tea", 4).unwrap();
}

/// Closes a session ten seconds after it ends, on a timer in memory. The twin looks at all of them.
pub(crate) fn keeps_a_timer_in_memory(sim: &Sim, twin: Twin) {
    let sessions = Table::with(sim, "sessions", [("ada", "open")]);
    sim.controller("reaper", sharing!(sessions => move || {
        let (cache, timers) = (sessions.informer(), source::Handle::new());
        let seen_open: Mutex<Vec<String>> = Mutex::default();
        keyed([cache.keys(), timers.source()], sharing!(sessions => move |key, _| {
            if let Some(user) = key.strip_prefix("close ") {
                sessions.delete(user)?;
            } else if cache.get(key)?.is_some_and(|row| row.value == "open") {
                seen_open.lock().push(key.to_owned());
            } else if cache.get(key)?.is_some() && (twin == Corrected || seen_open.lock().iter().any(|user| user == key)) {
                timers.add_after(format!("close {key}"), Duration::from_secs(10));
            }
            Ok(())
        }))
    }));
    sim.settle();
    sessions.put("ada", "ended").unwrap();
}

/// Stores the requests that a service has accepted. The twin drains its queue before it stops.
pub(crate) fn drops_accepted_work_at_a_stop(sim: &Sim, twin: Twin) {
    let stored = Table::new(sim, "requests");
    let is_accepted = Arc::new(Mutex::new(false));
    sim.process("service", move || {
        let requests = source::Handle::new();
        if !std::mem::replace(&mut *is_accepted.lock(), true) {
            ["a", "b", "c"].into_iter().for_each(|request| requests.add(request.to_owned()));
        }
        let store =
            sharing!(stored => move |request: &str, _: &_| Ok(stored.put(request, ()).map(drop)?));
        let manager = Manager::new().controller(keyed([requests.source()], store));
        if twin == Corrected { manager.drain_on_stop(Duration::from_secs(20)) } else { manager }
    });
}

/// The leader numbers the tickets. The twin reads the last number when it needs it, not at its start.
pub(crate) fn reads_its_state_before_it_leads(sim: &Sim, twin: Twin) {
    let (requests, tickets) = (Table::new(sim, "requests"), Table::<usize>::new(sim, "tickets"));
    sim.process("desk", sharing!(sim, requests => move || {
        let at_start = Mutex::new(tickets.contents().len());
        let desk = keyed([requests.informer().keys()], sharing!(tickets => move |request, _| {
            if tickets.fetch(request)?.is_none() {
                let last = if twin == Buggy { *at_start.lock() } else { tickets.contents().len() };
                tickets.put(request, last + 1)?;
                *at_start.lock() = last + 1;
            }
            Ok(())
        }));
        Manager::new().controller(desk).election(sim.election("desk"))
    }));
    for request in ["a", "b", "c"] {
        sim.advance(Duration::from_secs(10));
        requests.put(request, ()).unwrap();
    }
}
