//! Sharing a Lease with kube-controller-manager's own election.

use std::thread;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use steadyloop::crossbeam_channel::{Sender, unbounded};
use steadyloop::{Action, BoxError, Context, Controller, Manager, Sources, Stop, source};
use steadyloop_kube::ObjectKey;
use steadyloop_tests::{ControlPlane, eventually};

/// Reports the term under which it runs.
struct Terms(Sender<u64>);

impl Controller for Terms {
    type Key = ();
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, ()> {
        Sources::new().with(source::every(Duration::from_secs(3600), ()))
    }

    fn reconcile(&self, _: &(), cx: &Context) -> Result<Action, BoxError> {
        self.0.send(cx.term().ok_or("no term")?)?;
        Ok(Action::Done)
    }
}

#[test]
#[ignore = "needs a real control plane"]
fn a_lease_passes_to_and_from_a_go_program_and_is_never_held_by_both() {
    let (plane, cx) = (ControlPlane::start(), Context::background());
    let client = plane.client().with_namespace("kube-system");
    let lease = || -> LeaseSpec {
        let lease = client.api::<Lease>().get(&cx, &ObjectKey::new("kube-system", "shared"));
        lease.unwrap().and_then(|lease| lease.spec).unwrap_or_default()
    };
    let start_go = || {
        plane.controller_manager(&[
            "--controllers=serviceaccount",
            "--leader-elect=true",
            "--leader-elect-resource-name=shared",
            "--leader-elect-lease-duration=12s",
            "--leader-elect-renew-deadline=10s",
            "--leader-elect-retry-period=500ms",
        ])
    };
    let stays_with = |holder: &str| {
        let start = lease().renew_time.unwrap().0;
        eventually("it has been renewed for longer than it lasts", || {
            let spec = lease();
            assert_eq!(spec.holder_identity.as_deref(), Some(holder));
            (spec.renew_time?.0.duration_since(start).as_secs() > 13).then_some(())
        })
    };

    let go = start_go();
    let first = eventually("Go leads", || lease().holder_identity);
    let (report, terms) = unbounded();
    let election = client.election("shared").identity("rust");
    let election = election.lease_duration(Duration::from_secs(12));
    let manager = Manager::new().controller(Terms(report)).election(election);
    let (trigger, stop) = Stop::new();
    let running = thread::Builder::new().spawn(move || manager.run_until(1, &stop));
    stays_with(&first);
    assert!(terms.is_empty());

    drop(go);
    assert_eq!(terms.recv_timeout(Duration::from_secs(180)), Ok(1));
    let go = start_go();
    eventually("Go stands", || go.output().contains("acquire leader lease").then_some(()));
    stays_with("rust");

    trigger.stop();
    running.unwrap().join().unwrap().unwrap();
    assert_ne!(lease().holder_identity.as_deref(), Some("rust"));
    let spec = eventually("Go leads again", || {
        Some(lease()).filter(|spec| spec.holder_identity.as_ref().is_some_and(|it| !it.is_empty()))
    });
    assert_eq!(spec.lease_transitions, Some(2));
}
