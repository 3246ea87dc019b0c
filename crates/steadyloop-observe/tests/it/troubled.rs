//! A manager in trouble, served on loopback, with its clock standing still.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use steadyloop::crossbeam_channel::{Receiver, Sender, unbounded};
use steadyloop::election::MemoryLock;
use steadyloop::informer::{BoxWatch, Event, Item, ListWatch, Page, WatchError, Wrote};
use steadyloop::observe::NoticeKind;
use steadyloop::{
    Action, BoxError, Config, Context, Controller, Election, Informer, Manager, ManualClock, Retry,
    Sources, Stop,
};
use steadyloop_observe::Observe;

pub(crate) const NAME: &str = "odd \"name\\\n";
pub(crate) const FAILING: &str = "<img src=x onerror=alert(1)>";
pub(crate) const ERROR: &str = "</script><b>secret</b>";

type Key = &'static str;

struct Rows(Receiver<Event<Key, ()>>);

impl ListWatch for Rows {
    type Key = Key;
    type Object = ();

    fn name(&self) -> String {
        "rows".to_owned()
    }

    fn list(&self, _: Option<&str>, _: &Context) -> Result<Page<Key, ()>, WatchError> {
        Ok(Page::new([FAILING, "stuck", "hot"].map(|key| Item::new(key, 1, ())).into(), 1))
    }

    fn watch(&self, _: u64, _: &Context) -> Result<BoxWatch<Key, ()>, WatchError> {
        Ok(Box::new(self.0.clone()))
    }
}

pub(crate) struct Troubled {
    rows: Informer<Key, ()>,
    writes: Sender<Event<Key, ()>>,
    version: AtomicU64,
}

impl Troubled {
    pub(crate) fn new() -> Self {
        let (writes, events) = unbounded();
        Self { rows: Informer::new(Rows(events)), writes, version: AtomicU64::new(2) }
    }
}

impl Controller for Troubled {
    type Key = Key;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, Key> {
        Sources::new().with(self.rows.keys())
    }

    fn reconcile(&self, key: &Key, cx: &Context) -> Result<Action, BoxError> {
        match *key {
            "stuck" => cx.stop().wait(),
            "hot" => {
                let version = self.version.fetch_add(1, Ordering::SeqCst);
                self.writes.send(Event::Put(Item::new(*key, version, ())))?;
                self.rows.wrote(cx, Wrote::version(version));
            }
            _ => return Err(ERROR.into()),
        }
        Ok(Action::Done)
    }

    fn config(&self) -> Config {
        Config::new().name(NAME).stuck_after(Duration::from_secs(1))
    }

    fn retry(&self, _: &Key, _: &BoxError) -> Retry {
        Retry::NotBefore(Duration::from_secs(30))
    }
}

/// Runs `test` once the manager from `observed` has all three troubles.
pub(crate) fn in_trouble<T>(
    observed: impl FnOnce(Manager<'static>) -> (Manager<'static>, T),
    test: impl FnOnce(T),
) {
    let (time, (notify, notices)) = (ManualClock::new(), unbounded());
    let manager = Manager::new()
        .context(&Context::background().with_clock(time.clock()))
        .controller(Troubled::new())
        .election(Election::new(MemoryLock::new(), "billing").identity("replica-1"))
        .on_notice(move |notice| _ = notify.send(notice.kind.clone()));
    let (manager, served) = observed(manager);
    let (handle, (trigger, stop)) = (manager.handle(), Stop::new());
    std::thread::scope(|scope| {
        let _stop_even_on_panic = trigger;
        scope.spawn(move || manager.run_until(3, &stop).unwrap());
        assert_eq!(notices.recv_timeout(Duration::from_secs(120)), Ok(NoticeKind::HotLoop));
        let has_begun = |status: &steadyloop::observe::ControllerStatus| {
            !status.failing.is_empty() && status.in_hand.iter().any(|it| it.key.contains("stuck"))
        };
        while !has_begun(&handle.snapshot().controllers[0]) {
            std::thread::yield_now();
        }
        // A source that is handling the hot key's event as the clock jumps counts as stuck till done.
        let wait_for_sources = || {
            let cx = Context::background().with_timeout(Duration::from_secs(60));
            while handle.snapshot().controllers[0].sources.iter().any(|it| it.busy_for.is_some()) {
                cx.stop().check().expect("a source with a quiet watch is not busy");
                std::thread::yield_now();
            }
        };
        wait_for_sources();
        time.advance(Duration::from_millis(1500));
        wait_for_sources();
        test(served);
    });
}

pub(crate) fn served(test: impl FnOnce(SocketAddr)) {
    let observe = Observe::new().control_host("ops.example").listen("127.0.0.1:0").unwrap();
    let address = observe.address().unwrap();
    in_trouble(|manager| (observe.attach(manager).0, address), test);
}

/// The status and the body.
pub(crate) fn get(address: SocketAddr, host: &str, path: &str) -> (u16, String) {
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
}
