//! Bugs that come from believing that a call ends as it seems to, or that a process lives on.

use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use steadyloop_sim::Sim;

use super::Twin::{self, Buggy, Corrected};
use crate::fakes::{Table, keyed, sharing};

/// Charges each order. The twin names the charge after the order, so that a second try is the same.
pub(crate) fn repeats_a_write_that_timed_out(sim: &Sim, twin: Twin) {
    let orders = Table::with(sim, "orders", [("book", "open")]);
    let charges = Table::<String>::new(sim, "charges");
    sim.controller(
        "billing",
        sharing!(orders, charges => move || {
            keyed([orders.informer().keys()], sharing!(orders, charges => move |order, cx| {
                if orders.fetch(order)?.is_some_and(|row| row.value == "open") {
                    let id = match twin {
                        Buggy => format!("c{}", cx.random().below(99_999)),
                        Corrected => format!("for-{order}"),
                    };
                    charges.put(&id, order.to_owned())?;
                    orders.put(order, "paid")?;
                }
                Ok(())
            }))
        }),
    );
}

/// Publishes a name for each host. The twin returns the error, and so is retried.
pub(crate) fn swallows_an_error(sim: &Sim, twin: Twin) {
    let (hosts, names) =
        (Table::with(sim, "hosts", [("a", ()), ("b", ())]), Table::new(sim, "dns"));
    sim.controller(
        "publisher",
        sharing!(hosts, names => move || {
            keyed([hosts.informer().keys()], sharing!(names => move |host, _| {
                match names.put(host, ()) {
                    Err(error) if twin == Corrected => Err(error.into()),
                    _ => Ok(()),
                }
            }))
        }),
    );
}

/// Backs up each database, retrying on the spot. The twin says so only afterwards.
pub(crate) fn records_the_work_before_doing_it(sim: &Sim, twin: Twin) {
    let databases = Table::with(sim, "databases", [("shop", "new"), ("wiki", "new")]);
    let backups = Table::new(sim, "backups");
    sim.controller(
        "archiver",
        sharing!(databases, backups => move || {
            let cache = databases.informer();
            keyed([cache.keys()], sharing!(databases, backups => move |name, _| {
                let record = || while databases.put(name, "backed up").is_err() {};
                let back_up = || while backups.put(name, ()).is_err() {};
                if cache.get(name)?.is_some_and(|row| row.value == "new") {
                    let steps: [&dyn Fn(); 2] =
                        if twin == Buggy { [&record, &back_up] } else { [&back_up, &record] };
                    steps.iter().for_each(|step| step());
                }
                Ok(())
            }))
        }),
    );
}

/// Gives the tunnels their ports, in order. The twin starts above the ports that are taken.
pub(crate) fn keeps_a_counter_in_memory(sim: &Sim, twin: Twin) {
    let networks = Table::with(sim, "networks", [("office", ["a", "b", "c"])]);
    let ports = Table::<u16>::new(sim, "ports");
    sim.controller("allocator", move || {
        let (networks, last) = (networks.informer(), AtomicU16::new(9000));
        keyed([networks.keys()], sharing!(ports => move |network, _| {
            for tunnel in networks.get(network)?.into_iter().flat_map(|row| row.value) {
                match ports.fetch(tunnel)? {
                    Some(port) if twin == Corrected => last.store(port.value, Ordering::Relaxed),
                    Some(_) => {}
                    None => {
                        let port = last.load(Ordering::Relaxed) + 1;
                        while ports.put(tunnel, port).is_err() {}
                        last.store(port, Ordering::Relaxed);
                    }
                }
            }
            Ok(())
        }))
    });
}

/// Keeps a bucket for each project. The twin also looks at the buckets that there are.
pub(crate) fn misses_a_deletion_while_down(sim: &Sim, twin: Twin) {
    let projects = Table::with(sim, "projects", [("old", ())]);
    let buckets = Table::new(sim, "buckets");
    sim.controller("storage", sharing!(projects, buckets => move || {
        let (projects, existing, buckets) = (projects.informer(), buckets.informer(), buckets.clone());
        let leftovers = if twin == Corrected { existing.keys() } else { existing.read_only() };
        keyed([projects.keys(), leftovers], move |name, _| {
            match projects.get(name)? {
                Some(_) => buckets.put(name, ())?,
                None => buckets.delete(name)?,
            };
            Ok(())
        })
    }));
    sim.advance(Duration::from_millis(500));
    projects.delete("old").unwrap();
}
