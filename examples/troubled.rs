//! A billing service with a failing, a stuck and a hot key, to see on the live page.
//!
//! With no arguments it checks that all three are reported, and exits. Given an address such as
//! `127.0.0.1:9090`, it serves the page there until it is interrupted.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use steadyloop::election::MemoryLock;
use steadyloop::informer::{BoxWatch, Event, Item, ListWatch, Page, Watch, WatchError, Wrote};
use steadyloop::service::{Broadcaster, RecvError, Subscriber};
use steadyloop::{
    Action, BoxError, Config, Context, Controller, Election, Informer, Loop, Manager, Sources,
    Stop, source,
};
use steadyloop_observe::Observe;

const ACCOUNTS: usize = 200;
const FAILING: &str = "account-17";
const STUCK: &str = "account-42";
const HOT: &str = "account-7";

/// A table in memory that can be listed and watched. A row holds only its version.
#[derive(Clone)]
struct Table {
    name: &'static str,
    rows: Arc<Mutex<BTreeMap<String, u64>>>,
    changes: Broadcaster<(String, u64)>,
}

impl Table {
    fn new(name: &'static str) -> Self {
        let rows = (0..ACCOUNTS).map(|number| (format!("account-{number}"), 1)).collect();
        Self { name, rows: Arc::new(Mutex::new(rows)), changes: Broadcaster::new(1024) }
    }

    fn touch(&self, key: &str) -> u64 {
        let mut rows = self.rows.lock().unwrap();
        let version = newest(&rows) + 1;
        rows.insert(key.to_owned(), version);
        self.changes.send((key.to_owned(), version));
        version
    }
}

fn newest(rows: &BTreeMap<String, u64>) -> u64 {
    rows.values().copied().max().unwrap_or(0)
}

impl ListWatch for Table {
    type Key = String;
    type Object = ();

    fn name(&self) -> String {
        self.name.to_owned()
    }

    fn list(&self, _: Option<&str>, _: &Context) -> Result<Page<String, ()>, WatchError> {
        let rows = self.rows.lock().unwrap();
        let items = rows.iter().map(|(key, version)| Item::new(key.clone(), *version, ()));
        Ok(Page::new(items.collect(), newest(&rows)))
    }

    fn watch(&self, after: u64, _: &Context) -> Result<BoxWatch<String, ()>, WatchError> {
        let rows = self.rows.lock().unwrap();
        if after < newest(&rows) {
            return Err(WatchError::expired("the table keeps no history"));
        }
        Ok(Box::new(Changes(self.changes.subscribe())))
    }
}

struct Changes(Subscriber<(String, u64)>);

impl Watch<String, ()> for Changes {
    fn next(&mut self, cx: &Context) -> Result<Option<Event<String, ()>>, WatchError> {
        match self.0.recv(cx) {
            Ok((key, version)) => Ok(Some(Event::Put(Item::new(key, version, ())))),
            Err(end @ RecvError::TooSlow) => Err(WatchError::expired(end)),
            Err(_) => Ok(None),
        }
    }
}

struct Invoices {
    accounts: Informer<String, ()>,
    usage: Informer<String, ()>,
}

impl Controller for Invoices {
    type Key = String;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, String> {
        Sources::new().with(self.accounts.read_only()).with(self.usage.keys())
    }

    fn reconcile(&self, account: &String, cx: &Context) -> Result<Action, BoxError> {
        match account.as_str() {
            FAILING => return Err("cannot charge the card: 402 Payment Required".into()),
            STUCK => {
                cx.note("asking the tax service for a rate");
                cx.stop().wait();
            }
            _ => cx.sleep(Duration::from_millis(5 + cx.random().below(60) as u64))?,
        }
        Ok(Action::Done)
    }

    fn config(&self) -> Config {
        Config::new().name("invoices").stuck_after(Duration::from_millis(500))
    }
}

struct Plans {
    table: Table,
    accounts: Informer<String, ()>,
}

impl Controller for Plans {
    type Key = String;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, String> {
        let audit = source::every(Duration::from_secs(10), "account-1".to_owned());
        Sources::new().with(self.accounts.keys()).with(audit.named("audit timer"))
    }

    fn reconcile(&self, account: &String, cx: &Context) -> Result<Action, BoxError> {
        if account == HOT {
            // The bug: it writes although nothing changed, and each write wakes it again.
            cx.sleep(Duration::from_millis(20))?;
            self.accounts.wrote(cx, Wrote::version(self.table.touch(account)));
        }
        Ok(Action::Done)
    }

    fn config(&self) -> Config {
        Config::new().name("plans")
    }
}

fn main() -> Result<(), BoxError> {
    let address = std::env::args().nth(1);
    let (table, usage) = (Table::new("accounts"), Table::new("usage"));
    let accounts = Informer::new(table.clone());
    let manager = Manager::new()
        .controller(Invoices { accounts: accounts.clone(), usage: Informer::new(usage.clone()) })
        .controller(Plans { table, accounts })
        .election(Election::new(MemoryLock::new(), "billing").identity("billing-0"))
        .task("customers", move |cx| -> Result<(), BoxError> {
            Loop::every(Duration::from_millis(100)).jitter(8.0).run(cx, || {
                for _ in 0..cx.random().below(40) {
                    usage.touch(&format!("account-{}", cx.random().below(ACCOUNTS)));
                }
            });
            Ok(())
        });
    let observe =
        Observe::new().controls(true).listen(address.as_deref().unwrap_or("127.0.0.1:0"))?;
    let (manager, _) = observe.attach(manager);
    let (handle, (shutdown, stop)) = (manager.handle(), Stop::new());
    if let Some(address) = address {
        println!("open http://{address}/");
        return Ok(manager.run_until(4, &stop)?);
    }

    thread::scope(|scope| {
        let running = scope.spawn(|| manager.run_until(4, &stop));
        let cx = Context::background().with_timeout(Duration::from_secs(60));
        let found = Loop::every(Duration::from_millis(50)).until(&cx, || {
            let [invoices, plans] = <[_; 2]>::try_from(handle.snapshot().controllers).ok()?;
            let stuck =
                invoices.in_hand.iter().find(|held| held.key.contains(STUCK) && held.stuck)?;
            Some((invoices.failing.first()?.clone(), stuck.clone(), plans.hot.first()?.clone()))
        });
        shutdown.stop();
        running.join().expect("the manager does not panic")?;
        let (failing, stuck, hot) = found?;
        println!("failing: {} ({})", failing.key, failing.error);
        println!("stuck:   {} (for {:.1?})", stuck.key, stuck.held_for);
        println!("hot:     {hot}");
        Ok(())
    })
}
