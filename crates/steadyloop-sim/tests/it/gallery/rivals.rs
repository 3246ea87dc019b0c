//! Bugs that come from not being the only writer.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use steadyloop::{Manager, source};
use steadyloop_sim::Sim;

use super::Twin::{self, Buggy, Corrected};
use crate::fakes::{Table, keyed, sharing};

/// Marks a document as checked, while its author edits it. The twin's write has a precondition.
pub(crate) fn overwrites_an_edit_between_two_calls(sim: &Sim, twin: Twin) {
    let documents = Table::with(sim, "documents", [("plan", ("first draft", "unchecked"))]);
    sim.controller(
        "checker",
        sharing!(documents => move || {
            keyed([documents.informer().keys()], sharing!(documents => move |name, _| {
                if let Some(row) = documents.fetch(name)?.filter(|row| row.value.1 == "unchecked") {
                    match twin {
                        Buggy => documents.put(name, (row.value.0, "checked"))?,
                        Corrected => documents.replace(&row, (row.value.0, "checked"))?,
                    };
                }
                Ok(())
            }))
        }),
    );
    sim.meanwhile(sharing!(documents => move || {
        documents.put("plan", ("second draft", "unchecked")).unwrap();
    }));
}

/// Notes the version of a row in that row. The twin notes something that its write leaves alone.
pub(crate) fn wakes_itself_by_writing(sim: &Sim, twin: Twin) {
    let apps = Table::with(sim, "apps", [("shop", 0)]);
    sim.controller(
        "status",
        sharing!(apps => move || {
            let cache = apps.informer();
            keyed([cache.keys()], sharing!(apps => move |name, _| {
                if let Some(row) = cache.get(name)? {
                    apps.put(name, if twin == Buggy { row.version } else { row.id })?;
                }
                Ok(())
            }))
        }),
    );
}

/// A deployer sets a size every 20 seconds, and so does an autoscaler. The twin sets only the first.
pub(crate) fn fights_another_controller(sim: &Sim, twin: Twin) {
    let sizes = Table::with(sim, "sizes", [("web", 0)]);
    let timer = || source::every(Duration::from_secs(20), "web".to_owned());
    sim.controller(
        "deployer",
        sharing!(sizes => move || {
            keyed([timer()], sharing!(sizes => move |app, _| {
                if let Some(row) = sizes.fetch(app)?.filter(|row| twin == Buggy || row.value == 0) {
                    sizes.replace(&row, 2)?;
                }
                Ok(())
            }))
        }),
    );
    sim.controller(
        "autoscaler",
        sharing!(sizes => move || {
            keyed([timer()], sharing!(sizes => move |app, _| Ok(sizes.put(app, 5).map(drop)?)))
        }),
    );
}

/// The leader copies a release number to a server. The twin's server refuses an older term.
pub(crate) fn writes_on_after_being_deposed(sim: &Sim, twin: Twin) {
    let releases = Table::with(sim, "releases", [("app", 1)]);
    let (deployed, highest_term) = (Arc::new(Mutex::new(0)), Arc::new(Mutex::new(None)));
    for replica in ["first", "second"] {
        sim.process(replica, sharing!(sim, releases, deployed, highest_term => move || {
            let (election, cache) = (sim.election("deploy"), releases.informer());
            let deployer = keyed([cache.keys()], sharing!(sim, deployed, highest_term => move |app, cx| {
                let release = cache.get(app)?.map_or(0, |row| row.value);
                Ok(sim.write(format_args!("deploy release {release}"), || {
                    let mut highest = highest_term.lock();
                    if twin == Buggy || cx.term() >= *highest {
                        *highest = cx.term();
                        *deployed.lock() = release;
                    }
                })?)
            }));
            Manager::new().controller(deployer).election(election)
        }));
    }
    sim.offer_state("deployed", move || *deployed.lock());
    sim.after(Duration::from_secs(5), move || _ = releases.put("app", 2));
}

/// The leader frees a seat that was given up. The twin's deletion names the booking that it saw.
///
/// The scenario has no timer: its lines go on while a leader is frozen.
pub(crate) fn deletes_its_successors_work_by_name(sim: &Sim, twin: Twin) {
    let bookings = Table::with(sim, "bookings", [("a1", "ada")]);
    let seats = Table::new(sim, "seats");
    for replica in ["first", "second"] {
        sim.process(replica, sharing!(sim, bookings, seats => move || {
            let (booked, taken) = (bookings.informer(), seats.informer());
            let usher = keyed([booked.keys(), taken.keys()], sharing!(bookings, seats => move |seat, _| {
                match (seats.fetch(seat)?, bookings.fetch(seat)?) {
                    (None, Some(booking)) => drop(seats.insert(seat, booking.value)?),
                    (Some(_), None) if twin == Buggy => drop(seats.delete(seat)?),
                    (Some(row), None) => drop(seats.remove(&row)?),
                    _ => {}
                }
                Ok(())
            }));
            Manager::new().controller(usher).election(sim.election("seats"))
        }));
    }
    sim.settle();
    bookings.delete("a1").unwrap();
    sim.wait_until("the seat is free", || seats.contents().is_empty());
    bookings.put("a1", "bob").unwrap();
    sim.wait_until("bob sits", || seats.contents().get("a1") == Some(&"bob"));
    // A seat holds a coat, which nobody could put back.
    seats.put("a1", "bob and his coat").unwrap();
}

/// Opens some ports. The twin sorts them first.
pub(crate) fn follows_the_order_of_a_hash_map(sim: &Sim, twin: Twin) {
    let (policies, rules) = (Table::with(sim, "policies", [("web", ())]), Table::new(sim, "rules"));
    sim.controller(
        "firewall",
        sharing!(rules => move || {
            keyed([policies.informer().keys()], sharing!(rules => move |_, _| {
                let mut ports = Vec::from_iter(HashSet::<u16>::from_iter(8000..8008));
                if twin == Corrected {
                    ports.sort_unstable();
                }
                ports.iter().try_for_each(|port| Ok(rules.put(&port.to_string(), ()).map(drop)?))
            }))
        }),
    );
}
