//! What the leader does once it has registered: the parts, wired together under a manager.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use steadyloop::service::{RecvError, Subscriber};
use steadyloop::{BoxError, Context, Loop, Manager, Stopped};

use crate::actor::Actor;
use crate::book::Book;
use crate::master::{Event, NODE_CPUS};
use crate::nodes::Nodes;
use crate::pending::{Pending, Task};
use crate::reconciliation::Reconciliation;
use crate::scheduler::Cluster;

/// Every period is short, so that the example is.
pub(crate) const TICK: Duration = Duration::from_millis(100);

struct Session {
    cluster: Arc<Cluster>,
    book: Book,
    pending: Arc<Pending>,
    /// The tasks that are believed to run. Launches and comparisons take turns on it.
    launched: Actor<BTreeSet<&'static str>>,
}

pub(crate) fn run(
    cluster: Arc<Cluster>,
    events: &Subscriber<Event>,
    cx: &Context,
) -> Result<(), BoxError> {
    let ((end, cx), leaving) = (cx.child(), cluster.clone());
    let disconnect = move |_| leaving.master.state().is_connected = false;
    let session = Arc::new(Session {
        cluster: cluster.clone(),
        book: Book::new(2 * TICK),
        pending: Arc::new(Pending::new(&cx)),
        launched: Actor::start(&cx, 64, BTreeSet::new(), disconnect),
    });
    let (nodes, comparing) = (Nodes::new(&cluster.registry, TICK), session.clone());
    let reconciliation = Reconciliation::new(TICK, 600 * TICK, move |cx| comparing.compare(cx));
    let manager = Manager::new()
        .context(&cx)
        .controller(&nodes)
        .controller(&reconciliation)
        .task("place", |cx| session.place_tasks(cx))
        .task("decline", |cx| session.decline_expired(cx))
        .task("events", |cx| {
            while let Ok(event) = events.recv(cx) {
                match event {
                    Event::TaskLost => reconciliation.request(),
                    Event::Offer(offer) => {
                        nodes.report(cx, offer.node, NODE_CPUS);
                        session.book.add(cx, offer);
                    }
                }
            }
            end.stop();
            Ok::<_, Stopped>(())
        });
    manager.run_until(1, cx.stop())?;
    // Missed events fail the session, and the retry registers again.
    if events.was_cut_off() { Err(RecvError::TooSlow.into()) } else { Ok(()) }
}

impl Session {
    /// Queues the tasks that the master does not run, and withdraws those that it does.
    fn compare(&self, cx: &Context) -> Result<(), BoxError> {
        for &task in &self.cluster.wanted {
            let (cluster, pending) = (self.cluster.clone(), self.pending.clone());
            self.launched.ask(cx, move |launched| {
                if cluster.master.state().running.contains_key(task.name) {
                    launched.insert(task.name);
                    pending.withdraw(task.name);
                } else {
                    launched.remove(task.name);
                    pending.put(task, Duration::ZERO);
                }
            })?;
        }
        Ok(())
    }

    fn place_tasks(&self, cx: &Context) -> Result<(), Stopped> {
        while let Some(task) = self.pending.next() {
            if let Err(error) = self.place(task, cx) {
                log::debug!("{} waits: {error}", task.name);
                self.pending.put(task, TICK);
            }
        }
        Ok(())
    }

    fn place(&self, task: Task, cx: &Context) -> Result<(), BoxError> {
        let offer = self.book.claim(&cx.with_timeout(TICK), |offer| offer.cpus >= task.cpus)?;
        let (cluster, claimed) = (self.cluster.clone(), offer.clone());
        let outcome = self.launched.ask(cx, move |launched| -> Result<(), BoxError> {
            if !launched.contains(task.name) {
                cluster.master.launch(task, &claimed)?;
                launched.insert(task.name);
            }
            Ok(())
        });
        // An offer that was not used goes back, or its node would never be offered again.
        self.cluster.master.decline(&offer);
        outcome?
    }

    fn decline_expired(&self, cx: &Context) -> Result<(), Stopped> {
        Loop::every(TICK).run(cx, || {
            self.book.take_expired(cx).iter().for_each(|offer| self.cluster.master.decline(offer));
        });
        Ok(())
    }
}
