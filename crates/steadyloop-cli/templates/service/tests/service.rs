//! The service on virtual time: under faults with a fake backend, and on SQLite.

use std::collections::BTreeMap;
use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use service::{Backend, Local, QUEUE, Tenants};
use steadyloop::{BoxError, Context, Manager, ManualClock};
use steadyloop_sim::{Sim, Simulation};

type Plans = Arc<Mutex<BTreeMap<String, String>>>;

/// Each call is marked, so that the simulator can fail it, lose its answer or crash after it.
#[derive(Clone)]
struct Fake {
    sim: Sim,
    wanted: Plans,
    provisioned: Plans,
}

fn set(plans: &Plans, tenant: &str, plan: Option<&str>) {
    let mut plans = plans.lock().unwrap();
    match plan {
        Some(plan) => plans.insert(tenant.to_owned(), plan.to_owned()),
        None => plans.remove(tenant),
    };
}

impl Backend for Fake {
    fn plan(&self, _: &Context, tenant: &str) -> Result<Option<String>, BoxError> {
        let read = || self.wanted.lock().unwrap().get(tenant).cloned();
        Ok(self.sim.read(format!("plan of {tenant}"), read)?)
    }

    fn provision(&self, _: &Context, tenant: &str, plan: &str) -> Result<(), BoxError> {
        let write = || set(&self.provisioned, tenant, Some(plan));
        Ok(self.sim.write(format!("provision {tenant}"), write)?)
    }

    fn release(&self, _: &Context, tenant: &str) -> Result<(), BoxError> {
        let write = || set(&self.provisioned, tenant, None);
        Ok(self.sim.write(format!("release {tenant}"), write)?)
    }
}

const CHANGES: [(&str, Option<&str>); 4] = [
    ("acme", Some("free")),
    ("globex", Some("free")),
    ("acme", Some("gold")),
    ("globex", None),
];

fn scenario(sim: &Sim) {
    let (wanted, provisioned) = (Plans::default(), Plans::default());
    let fake = Fake {
        sim: sim.clone(),
        wanted: wanted.clone(),
        provisioned: provisioned.clone(),
    };
    sim.controller("tenants", move || Tenants {
        store: fake.sim.store(),
        backend: fake.clone(),
    });
    let offered = provisioned.clone();
    sim.offer_state("provisioned", move || offered.lock().unwrap().clone());
    for (tenant, plan) in CHANGES {
        set(&wanted, tenant, plan);
        sim.store().memory().begin(QUEUE, &[tenant]).commit();
        sim.advance(Duration::from_secs(1));
    }
    sim.settle();
    assert_eq!(*provisioned.lock().unwrap(), *wanted.lock().unwrap());
}

#[test]
fn faults_change_nothing_in_the_end() {
    let simulation = Simulation::parallel(scenario).compare_with_fault_free();
    simulation.with_all_faults().check();
}

#[test]
fn a_crash_after_any_write_changes_nothing_in_the_end() {
    let simulation = Simulation::parallel(scenario).compare_with_fault_free();
    simulation.crash_after_each_write().check();
}

#[test]
fn files_follow_the_table() -> Result<(), BoxError> {
    let (folder, cx) = (tempfile::tempdir()?, Context::background());
    let local = Local::open(&cx, folder.path())?;
    let manager = Manager::new().controller(Tenants {
        store: local.database().clone(),
        backend: local.clone(),
    });
    let stepper = manager.stepper(1, &ManualClock::new(), 0)?;
    for (tenant, plan) in CHANGES {
        local.set_plan(&cx, tenant, plan)?;
        stepper.run_for(Duration::from_secs(1))?;
        let file = fs::read_to_string(folder.path().join("tenants").join(tenant));
        assert_eq!(file.ok().as_deref(), plan);
    }
    assert!(local.set_plan(&cx, "../outside", Some("free")).is_err());
    Ok(())
}
