//! What must hold of the stock controllers' work: one file for each controller.
//!
//! Rules read the store's own JSON and share no code with the controllers, so that one mistake
//! cannot be in both. A controller may act on anything that was once true, since its cache may lag.

mod cleanup;
mod cronjob;
mod daemonset;
mod deployment;
mod endpoints;
mod job;
mod nodes;
mod placement;
mod quotas;
mod replication;
mod slices;
mod statefulset;
mod volumes;
mod world;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use steadyloop_sim::{Sim, Verdict, ensure};
use steadyloop_store::Store;

use crate::progress::Progress;
use world::{World, Write};

trait Rules: Send {
    /// Judges one write, which `world` already shows.
    fn after_write(&mut self, _write: &Write, _world: &World) -> Verdict {
        Ok(())
    }

    /// Judges the cluster when it has gone quiet. The run goes on for a while if this fails.
    fn at_rest(&self, _world: &World) -> Verdict {
        Ok(())
    }
}

fn all_rules() -> Vec<Box<dyn Rules>> {
    vec![Box::new(cronjob::Expiry), Box::new(endpoints::Addresses::default())]
}

/// The rules on how many objects a workload makes, and in what order.
fn bounds() -> Vec<Box<dyn Rules>> {
    vec![
        Box::new(cronjob::Starts::default()),
        Box::new(daemonset::OnePerNode),
        Box::new(deployment::Bounds::default()),
        Box::new(statefulset::Order::default()),
        Box::new(job::Counts::default()),
        Box::new(replication::Replicas::default()),
    ]
}

/// The rules that hold only while the controller of that name runs.
fn rules_of(controller: &str) -> Option<Box<dyn Rules>> {
    Some(match controller {
        "attachdetach" => Box::new(volumes::Attachments),
        "endpointslice" => Box::new(slices::Slices),
        "garbagecollector" => Box::new(cleanup::Garbage::default()),
        "namespace" => Box::new(cleanup::Namespaces),
        "nodelifecycle" => Box::new(nodes::Taints),
        "podgc" => Box::new(nodes::Strays::default()),
        "resourcequota" => Box::new(quotas::Quotas),
        "scheduler" => Box::new(placement::Bindings),
        "serviceaccount" => Box::new(cleanup::Accounts),
        "simulated-binder" => Box::new(volumes::Claims),
        "taint-eviction-controller" => Box::new(nodes::Evictions::default()),
        _ => return None,
    })
}

struct Judge {
    store: Store,
    world: World,
    rules: Vec<Box<dyn Rules>>,
    bounds: Vec<Box<dyn Rules>>,
    /// A create has no precondition, so no controller can keep a late one within the bounds.
    has_created_late: Arc<AtomicBool>,
}

pub(super) fn add_to(
    sim: &Sim,
    store: &Store,
    controllers: &[&str],
    has_created_late: &Arc<AtomicBool>,
) {
    let mut rules = all_rules();
    rules.extend(controllers.iter().filter_map(|name| rules_of(name)));
    let judge = Judge {
        store: store.clone(),
        world: World::default(),
        rules,
        bounds: bounds(),
        has_created_late: Arc::clone(has_created_late),
    };
    let judge = Arc::new(Mutex::new(judge));
    let invariants = Arc::clone(&judge);
    sim.always("the stock controllers do no harm", move || invariants.lock().catch_up());
    sim.eventually("the stock controllers converge", move || judge.lock().at_rest());
}

impl Judge {
    fn catch_up(&mut self) -> Verdict {
        if self.has_created_late.load(Ordering::Relaxed) {
            self.bounds.clear();
        }
        let changes = self.store.changes_since(self.world.version());
        for change in changes.ok_or("the store's history is too short for the checks")? {
            if let Some(write) = self.world.apply(&change) {
                self.bounds
                    .iter_mut()
                    .chain(&mut self.rules)
                    .try_for_each(|rules| rules.after_write(&write, &self.world))?;
            }
        }
        Ok(())
    }

    fn at_rest(&mut self) -> Verdict {
        self.catch_up()?;
        self.bounds.iter().chain(&self.rules).try_for_each(|rules| rules.at_rest(&self.world))?;
        // Faults may rightly make a Job fail, so Jobs are left to their own rules.
        let objects = Progress::of(&self.store, &|_| true).objects;
        for standing in objects.iter().filter(|standing| standing.kind != "Job") {
            ensure!(standing.shortfall.is_none(), "{standing}");
        }
        Ok(())
    }
}
