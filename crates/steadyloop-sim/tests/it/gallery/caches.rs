//! Bugs that come from believing a cache, or from expecting to see every step.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use steadyloop_sim::Sim;

use super::Twin::{self, Buggy, Corrected};
use crate::fakes::{Table, keyed, sharing, tell};

/// Keeps a pool's servers at its size. The twin waits until its cache shows its own writes.
pub(crate) fn counts_children_in_a_stale_cache(sim: &Sim, twin: Twin) {
    let pools = Table::with(sim, "pools", [("web", 2)]);
    let servers = Table::<String>::new(sim, "servers");
    sim.controller("scaler", sharing!(pools, servers => move || {
        let (wanted, running, servers) = (pools.informer(), servers.informer(), servers.clone());
        keyed([wanted.keys(), running.map(|server| [server.value.clone()])], move |pool, cx| {
            let size = wanted.get(pool)?.map_or(0, |row| row.value);
            for _ in running.list()?.len()..size {
                let written = servers.put(&format!("s{}", cx.random().below(99_999)), pool.into());
                if twin == Corrected || written.is_err() {
                    tell(&running, cx, &written);
                }
                written?;
            }
            Ok(())
        })
    }));
    sim.meanwhile(move || _ = pools.put("web", 3));
}

/// Deletes the disks of users who are gone. The twin asks the database first.
pub(crate) fn trusts_a_cache_before_deleting(sim: &Sim, twin: Twin) {
    let (users, disks) = (Table::new(sim, "users"), Table::with(sim, "disks", [("bob", ())]));
    sim.controller("janitor", sharing!(users, disks => move || {
        let (known, all) = (users.informer(), disks.informer());
        keyed([all.keys(), known.keys()], sharing!(users, disks => move |user, _| {
            let is_gone = known.get(user)?.is_none() && (twin == Buggy || users.fetch(user)?.is_none());
            if is_gone && all.get(user)?.is_some() {
                disks.delete(user)?;
            }
            Ok(())
        }))
    }));
    sim.advance(Duration::from_secs(10));
    users.put("ada", ()).and(disks.put("ada", ())).unwrap();
}

/// Renders each site's page from its theme, which is always made first.
fn render_pages(sim: &Sim, wakes_on_themes: bool, expects_theme: bool) {
    let (sites, themes) = (Table::new(sim, "sites"), Table::new(sim, "themes"));
    let pages = Table::<&str>::new(sim, "pages");
    sim.controller(
        "renderer",
        sharing!(sites, themes, pages => move || {
            let (sites, themes, pages) = (sites.informer(), themes.informer(), pages.clone());
            let theme_source = if wakes_on_themes { themes.keys() } else { themes.read_only() };
            keyed([sites.keys(), theme_source], move |site, _| {
                match (sites.get(site)?, themes.get(site)?) {
                    (Some(_), Some(theme)) => drop(pages.put(site, theme.value)?),
                    (Some(_), None) if expects_theme => panic!("every site has a theme"),
                    _ => {}
                }
                Ok(())
            })
        }),
    );
    sim.advance(Duration::from_secs(10));
    themes.put("blog", "dark").and(sites.put("blog", ())).unwrap();
}

/// Two caches do not keep the order of two writes. The twin waits for the other one.
pub(crate) fn unwraps_what_a_cache_may_lack(sim: &Sim, twin: Twin) {
    render_pages(sim, true, twin == Buggy);
}

/// It waits for the theme, but only the twin is woken when that arrives.
pub(crate) fn reads_a_cache_that_wakes_nothing(sim: &Sim, twin: Twin) {
    render_pages(sim, twin == Corrected, false);
}

/// Takes a machine's route away when it sees it draining. The twin does unless it sees it serving.
pub(crate) fn waits_for_a_state_that_a_relist_hides(sim: &Sim, twin: Twin) {
    let machines = Table::with(sim, "machines", [("m1", "serving")]);
    let routes = Table::with(sim, "routes", [("m1", ())]);
    sim.controller("router", sharing!(machines, routes => move || {
        let (machines, routed, routes) = (machines.informer(), routes.informer(), routes.clone());
        keyed([machines.keys(), routed.keys()], move |name, _| {
            let state = machines.get(name)?.map(|machine| machine.value);
            let must_go = match twin {
                Buggy => state == Some("draining"),
                Corrected => state != Some("serving"),
            };
            if must_go {
                routes.delete(name)?;
            }
            Ok(())
        })
    }));
    sim.advance(Duration::from_secs(1));
    machines.put("m1", "draining").unwrap();
    sim.advance(Duration::from_secs(1));
    machines.delete("m1").unwrap();
}

/// Issues one password for each account. The twin notices that a name has passed to a new account.
pub(crate) fn mistakes_a_successor_for_its_namesake(sim: &Sim, twin: Twin) {
    let accounts = Table::with(sim, "accounts", [("ci", ())]);
    let passwords = Table::<u64>::new(sim, "passwords");
    sim.controller(
        "issuer",
        sharing!(accounts, passwords => move || {
            let (accounts, passwords) = (accounts.informer(), passwords.clone());
            let issued: Mutex<BTreeMap<String, u64>> = Mutex::default();
            keyed([accounts.keys()], move |name, _| {
                let earlier = issued.lock().remove(name);
                let Some(account) = accounts.get(name)? else { return Ok(()) };
                if !earlier.is_some_and(|id| twin == Buggy || id == account.id) {
                    passwords.put(name, account.id)?;
                }
                issued.lock().insert(name.to_owned(), account.id);
                Ok(())
            })
        }),
    );
    sim.meanwhile(sharing!(accounts => move || _ = accounts.delete("ci")));
    sim.meanwhile(sharing!(accounts => move || _ = accounts.put("ci", ())));
}
