//! The counts of lists and of watch restarts, and the ages that alerts read.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use steadyloop::crossbeam_channel::never;
use steadyloop::election::MemoryLock;
use steadyloop::informer::{BoxWatch, ListWatch, Page, Watch, WatchError};
use steadyloop::{
    Action, BoxError, Config, Context, Controller, Election, Informer, Manager, ManualClock,
    Sources, source,
};
use steadyloop_cluster::Cluster;
use steadyloop_observe::Observe;
use steadyloop_tests::eventually;

use super::{Scrape, after_task};

const MINUTE: Duration = Duration::from_secs(60);

/// An empty collection whose watches either expire at once, or say nothing for ever.
struct Faulty {
    name: &'static str,
    expires: bool,
}

impl ListWatch for Faulty {
    type Key = u8;
    type Object = ();

    fn name(&self) -> String {
        self.name.to_owned()
    }

    fn list(&self, _: Option<&str>, _: &Context) -> Result<Page<u8, ()>, WatchError> {
        Ok(Page::new(Vec::new(), 1))
    }

    fn watch(&self, _: u64, _: &Context) -> Result<BoxWatch<u8, ()>, WatchError> {
        if self.expires {
            return Err(WatchError::expired("too old"));
        }
        Ok(Box::new(never()) as Box<dyn Watch<u8, ()>>)
    }
}

/// Reads its informers, and always fails its one key.
struct Reader(&'static str, Vec<Informer<u8, ()>>);

impl Controller for Reader {
    type Key = u8;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, u8> {
        let timer = Sources::new().with(source::every(60 * MINUTE, 0));
        self.1.iter().fold(timer, |sources, informer| sources.with(informer.keys()))
    }

    fn reconcile(&self, _: &u8, _: &Context) -> Result<Action, BoxError> {
        Err("no".into())
    }

    fn config(&self) -> Config {
        Config::new().name(self.0)
    }
}

/// A leader with a task, and with two controllers that share a storming and a silent informer.
pub(super) fn after_an_hour_of_faults() -> Scrape {
    let storming = Informer::new(Faulty { name: "storming", expires: true });
    let silent = Informer::new(Faulty { name: "si\"lent\n", expires: false });
    let informers = vec![storming, silent.idle_timeout(7 * MINUTE)];
    let manager = Manager::new()
        .controller(Reader("one", informers.clone()))
        .controller(Reader("two", informers))
        .task("idle", |_| Ok::<_, BoxError>(()))
        .election(Election::new(MemoryLock::new(), "readers"));
    let (manager, handlers) = Observe::new().attach(manager);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    stepper.run_for(60 * MINUTE).unwrap();
    Scrape::of(&handlers)
}

#[test]
fn a_list_storm_and_a_silent_watch_show_once_however_many_controllers_share_them() {
    let scrape = after_an_hour_of_faults();
    let lists = scrape.value(r#"steadyloop_source_lists_total{source="storming"}"#);
    // The backoff ends at 10 s, with jitter.
    assert!((240.0..720.0).contains(&lists), "{lists}");
    // Its first list, and one for each controller when the election is won.
    assert_eq!(scrape.value(r#"steadyloop_source_lists_total{source="si\"lent\n"}"#), 3.0);
    assert_eq!(
        scrape.all("steadyloop_source_watch_restarts_total"),
        [(r#"steadyloop_source_watch_restarts_total{source="si\"lent\n"}"#, 8.0)]
    );
}

#[test]
fn the_age_of_a_failure_outlasts_its_retries() {
    let scrape = after_an_hour_of_faults();
    let age = scrape.value(r#"steadyloop_longest_failing_seconds{controller="one"}"#);
    assert!((3500.0..=3600.0).contains(&age), "{age}");
}

#[test]
fn a_paused_controller_says_so_and_its_keys_wait_until_it_is_resumed() {
    let (manager, handlers) =
        Observe::new().attach(Manager::new().controller(Reader("one", vec![])));
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    let paused_and_wait = || {
        let scrape = Scrape::of(&handlers);
        ["paused", "longest_wait_seconds"]
            .map(|name| scrape.value(&format!(r#"steadyloop_{name}{{controller="one"}}"#)))
    };
    manager.handle().pause("one").unwrap();
    stepper.run_for(10 * MINUTE).unwrap();
    assert_eq!(paused_and_wait(), [1.0, 600.0]);
    manager.handle().resume("one").unwrap();
    stepper.run_for(MINUTE).unwrap();
    assert_eq!(paused_and_wait(), [0.0, 0.0]);
}

#[test]
fn an_informer_that_was_started_before_its_manager_is_counted_from_then_on() {
    let time = ManualClock::new();
    let informer = Informer::new(Faulty { name: "early", expires: true });
    let manager = Manager::new().controller(Reader("one", vec![informer.clone()]));
    let (manager, handlers) = Observe::new().attach(manager);
    time.skip_sleeps();
    let _early = informer.start(&Context::background().with_clock(time.clock())).unwrap();
    manager.stepper(1, &time, 1).unwrap().run_for(MINUTE).unwrap();
    assert!(Scrape::of(&handlers).value(r#"steadyloop_source_lists_total{source="early"}"#) > 5.0);
}

#[test]
fn informers_of_one_kind_share_a_label_that_names_no_namespace_or_object() {
    let cluster = Cluster::builder().build().unwrap();
    let scrape = after_task(Observe::new(), |task| {
        let cx = task.with_clock(steadyloop::Clock::system());
        for namespace in ["private-1", "private-2"] {
            let informer = cluster.client().api::<Secret>().within(namespace).informer();
            let _running = informer.start(&cx).unwrap();
            eventually("it has listed", || informer.is_synced().then_some(()));
        }
    });
    let lists = [(r#"steadyloop_source_lists_total{source="secrets"}"#, 2.0)];
    assert_eq!(scrape.all("steadyloop_source_lists_total"), lists);
}
