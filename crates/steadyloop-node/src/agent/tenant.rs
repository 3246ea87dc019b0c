//! One pod on the node: what its worker and the controllers tell each other about it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use steadyloop::service::{KeyedWorkers, Nudge};
use steadyloop::{Context, Random};
use steadyloop_kube::{Object, ObjectKey};

use super::HOST_ADDRESS;
use super::logs::Log;
use super::roster::{Origin, Roster};
use super::run::{Child, PodRun};
use crate::status::{Phase, Progress, Verdict};

/// The pods have 127.128.0.0/9, without its last address, which is for broadcasts.
const FIRST_ADDRESS: u32 = Ipv4Addr::new(127, 128, 0, 0).to_bits();
const ADDRESSES: usize = (1 << 23) - 1;
/// Holding this UDP port of an address keeps it from every other agent on the machine.
const RESERVATION_PORT: u16 = 65_535;
/// What a pod gets that was removed from the API without waiting for the node.
const SHORTEST_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct PodId {
    pub(super) key: ObjectKey,
    pub(super) uid: String,
    /// A static pod can return under its UID before the workers have forgotten its kill.
    admission: u64,
}

pub(super) struct Tenant {
    pub(super) id: PodId,
    pub(super) origin: Origin,
    pub(super) address: Ipv4Addr,
    /// Only its worker locks this, and for as long as it works.
    pub(super) run: Mutex<Option<PodRun>>,
    /// Ends a teardown's waits, when a process exits or the deadline comes closer.
    pub(super) nudge: Nudge,
    workers: KeyedWorkers<PodId, Arc<Pod>>,
    board: Mutex<Board>,
    _reservation: Option<UdpSocket>,
}

struct Board {
    pod: Arc<Pod>,
    /// When its processes get KILL. It is set once the pod is to end.
    deadline: Option<Instant>,
    is_torn_down: bool,
    has_volumes: bool,
    outlook: Option<Outlook>,
    containers: BTreeMap<String, (Arc<Log>, Weak<Child>)>,
}

/// How a pod stands, as its worker last saw it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Outlook {
    pub(super) phase: Phase,
    pub(super) verdict: Option<Verdict>,
    pub(super) start_time: Timestamp,
    pub(super) is_initialized: bool,
    pub(super) is_ready: bool,
    pub(super) init_containers: Vec<Progress>,
    pub(super) containers: Vec<Progress>,
}

impl Tenant {
    pub(super) fn new(cx: &Context, roster: &Roster, origin: Origin, pod: &Arc<Pod>) -> Self {
        let (address, reservation) = reserve_address(pod, cx.random());
        let board = Board {
            pod: Arc::clone(pod),
            deadline: None,
            is_torn_down: false,
            has_volumes: false,
            outlook: None,
            containers: BTreeMap::new(),
        };
        Self {
            id: PodId { key: pod.key(), uid: pod.uid().to_owned(), admission: roster.admit() },
            origin,
            address,
            run: Mutex::default(),
            nudge: Nudge::new(),
            workers: roster.workers.clone(),
            board: Mutex::new(board),
            _reservation: reservation,
        }
    }

    pub(super) fn pod(&self) -> Arc<Pod> {
        Arc::clone(&self.board.lock().pod)
    }

    /// Takes the pod's latest version, and returns whether it is new.
    pub(super) fn update(&self, cx: &Context, pod: &Arc<Pod>) -> bool {
        let earlier = std::mem::replace(&mut self.board.lock().pod, Arc::clone(pod));
        let is_new = !Arc::ptr_eq(&earlier, pod);
        if pod.metadata.deletion_timestamp.is_some() {
            let grace = pod.metadata.deletion_grace_period_seconds.map(seconds);
            self.dismiss(cx, grace.unwrap_or_else(|| grace_of(pod)).max(SHORTEST_GRACE));
        } else if is_new {
            self.wake();
        }
        is_new
    }

    /// Ends a pod that nobody asks for any more.
    pub(super) fn evict(&self, cx: &Context) {
        let grace = if self.origin == Origin::Api { SHORTEST_GRACE } else { grace_of(&self.pod()) };
        self.dismiss(cx, grace);
    }

    /// Ends the pod within `grace`, or sooner if that was asked for before.
    pub(super) fn dismiss(&self, cx: &Context, grace: Duration) {
        let (mut board, deadline) = (self.board.lock(), cx.clock().deadline(grace));
        if board.deadline.is_none() {
            self.workers.kill(self.id.clone(), Arc::clone(&board.pod));
        }
        board.deadline = Some(board.deadline.map_or(deadline, |earlier| earlier.min(deadline)));
        self.nudge.nudge();
    }

    /// Has the worker look at the pod again.
    pub(super) fn wake(&self) {
        let board = self.board.lock();
        if board.deadline.is_none() {
            self.workers.update(self.id.clone(), Arc::clone(&board.pod));
        }
        self.nudge.nudge();
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.board.lock().deadline
    }

    pub(super) fn is_torn_down(&self) -> bool {
        self.board.lock().is_torn_down
    }

    pub(super) fn mark_torn_down(&self) {
        self.board.lock().is_torn_down = true;
    }

    pub(super) fn has_volumes(&self) -> bool {
        self.board.lock().has_volumes
    }

    pub(super) fn mark_volumes_ready(&self) {
        let were_ready = std::mem::replace(&mut self.board.lock().has_volumes, true);
        if !were_ready {
            self.wake();
        }
    }

    pub(super) fn outlook(&self) -> Option<Outlook> {
        self.board.lock().outlook.clone()
    }

    /// Returns whether it is news.
    pub(super) fn publish(&self, outlook: Outlook) -> bool {
        let mut board = self.board.lock();
        board.outlook.replace(outlook) != board.outlook
    }

    pub(super) fn show_container(&self, name: &str, log: &Arc<Log>, child: Weak<Child>) {
        self.board.lock().containers.insert(name.to_owned(), (Arc::clone(log), child));
    }

    pub(super) fn log(&self, container: &str) -> Option<Arc<Log>> {
        self.board.lock().containers.get(container).map(|(log, _)| Arc::clone(log))
    }

    pub(super) fn children(&self) -> Vec<Arc<Child>> {
        self.board.lock().containers.values().filter_map(|(_, child)| child.upgrade()).collect()
    }
}

/// A count of seconds from a spec, where a negative one means none.
pub(super) fn seconds(count: impl Into<i64>) -> Duration {
    Duration::from_secs(count.into().try_into().unwrap_or(0))
}

pub(super) fn grace_of(pod: &Pod) -> Duration {
    seconds(pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds).unwrap_or(30))
}

/// The address that the pod had before, or a free one. Where the system has no loopback address but
/// the first, pods share that.
fn reserve_address(pod: &Pod, random: &Random) -> (Ipv4Addr, Option<UdpSocket>) {
    if pod.spec.as_ref().is_some_and(|spec| spec.host_network == Some(true)) {
        return (HOST_ADDRESS, None);
    }
    let stored = pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse().ok());
    let drawn =
        (0..16).map(|_| Ipv4Addr::from_bits(FIRST_ADDRESS + random.below(ADDRESSES) as u32));
    let reserve =
        |address| Some((address, Some(UdpSocket::bind((address, RESERVATION_PORT)).ok()?)));
    let mut candidates = stored.filter(Ipv4Addr::is_loopback).into_iter().chain(drawn);
    candidates.find_map(reserve).unwrap_or((HOST_ADDRESS, None))
}

impl fmt::Debug for PodId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.key.fmt(f)
    }
}
