//! The pods' workers, which start, probe, restart and end their processes.

mod action;
mod container;
mod launch;
mod pod;
mod probes;

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use k8s_openapi::api::core::v1::Pod;
use steadyloop::service::Order;
use steadyloop::{Action, Context};
use steadyloop_kube::{Client, Recorder};

use super::roster::Roster;
use super::tenant::{PodId, Tenant, grace_of};
use super::usage::OomWatch;
pub(super) use container::Child;
pub(super) use pod::PodRun;

/// The longest that pods get to end when the agent itself is stopping.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

pub(super) struct Runtime {
    pub(super) roster: Arc<Roster>,
    pub(super) recorder: Recorder,
    pub(super) oom: OomWatch,
    client: Client,
}

/// Everything that one turn of a pod's worker has at hand.
struct Turn<'a> {
    cx: &'a Context,
    runtime: &'a Runtime,
    tenant: &'a Arc<Tenant>,
    pod: &'a Pod,
}

impl Runtime {
    pub(super) fn new(
        roster: Arc<Roster>,
        client: &Client,
        recorder: &Recorder,
        oom: OomWatch,
    ) -> Self {
        Self { roster, recorder: recorder.clone(), oom, client: client.clone() }
    }

    /// Runs the workers until the stop, and then ends every pod.
    pub(super) fn run(&self, cx: &Context) -> io::Result<()> {
        self.roster.workers.run(cx, |id, order, cx| self.carry_out(id, order, cx));
        let (cx, tenants) = (&cx.detached(), self.roster.tenants());
        thread::scope(|scope| {
            for tenant in &tenants {
                let end = move || {
                    let pod = tenant.pod();
                    tenant.dismiss(cx, grace_of(&pod).min(SHUTDOWN_GRACE));
                    // Nothing is published: the next agent is to start these pods again.
                    if let Some(mut run) = tenant.run.lock().take() {
                        run.tear_down(&Turn { cx, runtime: self, tenant, pod: &pod }).ok();
                    }
                };
                thread::Builder::new().name("pod-end".into()).spawn_scoped(scope, end)?;
            }
            Ok(())
        })
    }

    fn carry_out(&self, id: &PodId, order: Order<&Arc<Pod>>, cx: &Context) -> io::Result<Action> {
        let Some(tenant) = &self.roster.tenant(&id.key).filter(|tenant| tenant.id == *id) else {
            return Ok(Action::Done);
        };
        let (Order::Update(pod) | Order::Kill(pod)) = order;
        let turn = Turn { cx, runtime: self, tenant, pod };
        let mut run = tenant.run.lock();
        let run = match &mut *run {
            Some(run) => run,
            none => none.insert(PodRun::resume(&turn)?),
        };
        if let Order::Update(_) = order {
            let next = run.sync(&turn);
            cx.stop().check()?;
            turn.publish(run);
            let wait = next.map(|next| next.saturating_duration_since(cx.now()));
            return Ok(wait.map_or(Action::Done, Action::RequeueAfter));
        }
        run.drain(&turn)?;
        run.tear_down(&turn)?;
        turn.publish(run);
        tenant.mark_torn_down();
        self.roster.vacate(cx, &id.key);
        Ok(Action::Done)
    }
}

impl Turn<'_> {
    fn publish(&self, run: &PodRun) {
        if self.tenant.publish(run.outlook()) {
            self.runtime.roster.wake_status.add(self.tenant.id.key.clone());
        }
    }

    fn note(&self, reason: &str, message: String) {
        self.runtime.recorder.normal(self.cx, self.pod, reason, message);
    }

    fn warn(&self, reason: &str, message: String) {
        self.runtime.recorder.warning(self.cx, self.pod, reason, message);
    }
}
