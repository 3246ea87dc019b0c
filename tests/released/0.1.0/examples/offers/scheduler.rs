//! One replica: it stands for election, and as the leader registers and runs a session.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use steadyloop::election::MemoryLock;
use steadyloop::service::{Operation, OperationError};
use steadyloop::{
    Action, BoxError, Config, Context, Controller, Election, Manager, Sources, Stopped, Trigger,
    source,
};

use crate::identity::{Identity, Mismatch};
use crate::master::Master;
use crate::nodes::Registry;
use crate::pending::Task;
use crate::session::{self, TICK};

/// Everything outside the replicas.
pub(crate) struct Cluster {
    pub(crate) master: Master,
    pub(crate) registry: Mutex<Registry>,
    pub(crate) identity: Identity,
    pub(crate) lock: MemoryLock,
    pub(crate) wanted: Vec<Task>,
}

impl Cluster {
    pub(crate) fn election(&self) -> Election {
        Election::new(self.lock.clone(), "scheduler").retry_period(TICK)
    }
}

/// Runs a replica until `cx` stops, or until its identity turns out to be wrong.
pub(crate) fn run(cluster: Arc<Cluster>, name: &str, cx: &Context) -> Result<(), BoxError> {
    let ((abort, cx), election) = (cx.child(), cluster.election().identity(name));
    let leader = Leader { cluster, abort, mismatch: Mutex::default() };
    Manager::new().election(election).controller(&leader).run_until(1, cx.stop())?;
    leader.mismatch.into_inner().unwrap().map_or(Ok(()), Err)
}

/// Its one reconcile lasts as long as the term, so the lock is released only after the session.
struct Leader {
    cluster: Arc<Cluster>,
    abort: Trigger,
    mismatch: Mutex<Option<BoxError>>,
}

impl Controller for Leader {
    type Key = ();
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, ()> {
        Sources::new().with(source::every(Duration::MAX, ()))
    }

    fn reconcile(&self, (): &(), cx: &Context) -> Result<Action, BoxError> {
        match self.lead(cx) {
            Err(error) if error.is::<Mismatch>() => {
                *self.mismatch.lock().unwrap() = Some(error);
                self.abort.stop();
            }
            Err(error) if error.is::<Stopped>() => {}
            outcome => outcome?,
        }
        Ok(Action::Done)
    }

    fn config(&self) -> Config {
        Config::new().stuck_after(Duration::MAX)
    }
}

impl Leader {
    fn lead(&self, cx: &Context) -> Result<(), BoxError> {
        let known_as = self.cluster.identity.load(cx)?;
        let [registering, storing, cluster] = [(); 3].map(|()| self.cluster.clone());
        // Nothing is launched until the identity is stored, or a standby could not find the tasks.
        let start_up = Operation::start(cx, "start-up", move |_| {
            Ok::<_, BoxError>(registering.master.register(known_as.as_deref()))
        })
        .then(move |(framework, events), cx| {
            storing.identity.store(cx, &framework).map(|()| (framework, events))
        });
        let (framework, events) = start_up.wait(&cx.with_timeout(600 * TICK)).map_err(cause)?;

        let session = Operation::start(cx, "session", move |cx| session::run(cluster, &events, cx));
        loop {
            match session.wait(&cx.with_timeout(5 * TICK)) {
                Err(OperationError::Unfinished) => cx.stop().check()?,
                ended => return ended.map_err(cause),
            }
            self.cluster.identity.store(cx, &framework)?;
        }
    }
}

fn cause(error: OperationError) -> BoxError {
    match error {
        OperationError::Failed(cause) => cause,
        other => other.into(),
    }
}
