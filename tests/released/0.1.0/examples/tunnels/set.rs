//! The changing set of tunnels. Each has a worker of its own, so a slow login delays no other.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use steadyloop::service::{KeyedWorkers, Nudge, Order};
use steadyloop::{Action, Backoff, BoxError, Context, GaveUp, Loop, Manager};

use crate::route::{self, Route};
use crate::tunnel::Tunnel;

const REREAD: Duration = Duration::from_millis(200);

pub(crate) struct Tunnels {
    list: PathBuf,
    ssh_config: Option<PathBuf>,
    /// How often each tunnel is checked, and how long it has to answer.
    check_period: Duration,
    workers: KeyedWorkers<Route, ()>,
    healthy: Mutex<BTreeMap<Route, Arc<Tunnel>>>,
    opened: Nudge,
}

impl Tunnels {
    pub(crate) fn new(list: PathBuf, ssh_config: Option<PathBuf>, check_period: Duration) -> Self {
        let (workers, healthy, opened) =
            (KeyedWorkers::new("tunnel"), Mutex::default(), Nudge::new());
        Self { list, ssh_config, check_period, workers, healthy, opened }
    }

    /// A manager that keeps the tunnels as the list says.
    pub(crate) fn manager(&self) -> Manager<'_> {
        Manager::new().task("list", |cx| self.follow_list(cx)).task("tunnels", |cx| {
            self.workers.run(cx, |route, order, cx| self.tend(route, order, cx));
            self.healthy.lock().unwrap().clear();
            Ok::<_, BoxError>(())
        })
    }

    /// Connects through a healthy tunnel, waiting for one until `cx` stops or times out.
    pub(crate) fn dial(&self, cx: &Context) -> Result<(Route, UnixStream), GaveUp> {
        let backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        Loop::backoff(backoff).nudged_by(&self.opened).retry(cx, || {
            let mut healthy = Vec::from_iter(self.healthy());
            let first = cx.random().below(healthy.len());
            healthy.rotate_left(first);
            (healthy.into_iter())
                .find_map(|(route, tunnel)| Some((route, tunnel.connect().ok()?)))
                .ok_or("no tunnel is healthy")
        })
    }

    pub(crate) fn healthy(&self) -> BTreeMap<Route, Arc<Tunnel>> {
        self.healthy.lock().unwrap().clone()
    }

    /// A list that cannot be read fails the task, which is restarted, and so closes no tunnel.
    fn follow_list(&self, cx: &Context) -> Result<(), BoxError> {
        loop {
            let mut wanted = route::read(&self.list)?;
            for route in self.workers.keys() {
                if !wanted.remove(&route) {
                    self.workers.kill(route, ());
                }
            }
            for route in wanted {
                self.workers.update(route, ());
            }
            if cx.sleep(REREAD).is_err() {
                return Ok(());
            }
        }
    }

    /// A failure drops the tunnel, and the retry opens a new one.
    fn tend(&self, route: &Route, order: Order<&()>, cx: &Context) -> Result<Action, BoxError> {
        let close = || self.healthy.lock().unwrap().remove(route);
        if let Order::Kill(()) = order {
            close();
            return Ok(Action::Done);
        }
        let tunnel = match self.healthy().remove(route) {
            Some(tunnel) => tunnel,
            None => Arc::new(Tunnel::open(route, self.ssh_config.as_deref(), cx)?),
        };
        tunnel.check(self.check_period, cx).inspect_err(|_| drop(close()))?;
        if self.healthy.lock().unwrap().insert(route.clone(), tunnel).is_none() {
            self.opened.nudge();
        }
        Ok(Action::RequeueAfter(self.check_period))
    }
}
