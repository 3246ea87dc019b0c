use std::sync::Barrier;

use steadyloop::crossbeam_channel::{TryRecvError, unbounded};
use steadyloop::{BoxError, Context, ManualClock, Panic, Random, Stop, Stopped};

use crate::secs;

#[test]
fn a_stop_reaches_children_and_never_parents() {
    let (trigger, parent) = Stop::new();
    let ((first_trigger, first), (_kept, second)) = (parent.child(), parent.child());
    let grandchild = second.or(&Stop::never());
    drop((first_trigger, second));
    assert!(first.is_stopped() && !parent.is_stopped() && !grandchild.is_stopped());
    trigger.clone().stop();
    assert_eq!(grandchild.receiver().try_recv(), Err(TryRecvError::Disconnected));
    assert!(parent.child().1.is_stopped());
}

#[test]
fn a_hook_runs_once_unless_it_was_dropped() {
    let ((trigger, stop), (sender, ran)) = (Stop::new(), unbounded());
    let hook = |name: &'static str| {
        let sender = sender.clone();
        stop.on_stop(move || sender.send(name).unwrap())
    };
    let _kept = (stop.on_stop(|| panic!("a bad hook")), hook("early"));
    drop(hook("dropped"));
    trigger.stop();
    trigger.stop();
    let _late = hook("late");
    assert_eq!(ran.try_iter().collect::<Vec<_>>(), ["early", "late"]);
}

#[test]
fn a_deadline_follows_its_clock_and_leaves_no_timer_behind() {
    let time = ManualClock::new();
    let cx = Context::background().with_clock(time.clock());
    let limited = cx.with_timeout(secs(5));
    drop(cx.with_timeout(secs(1)));
    assert_eq!(time.advance_to_next_timer(), secs(5));
    assert!(limited.stop().is_stopped() && limited.cutoff().is_stopped());
    assert_eq!((limited.sleep(secs(1)), time.next_timer()), (Err(Stopped), None));
}

#[test]
fn a_seed_gives_the_same_numbers_in_every_build() {
    let random = Random::seeded(0);
    assert_eq!(
        [random.next_u64(), random.next_u64()],
        [0x5317_5d61_490b_23df, 0x61da_6f3d_c380_d507]
    );
}

#[test]
fn fan_out_runs_items_side_by_side_and_keeps_their_order() {
    let together = Barrier::new(3);
    let doubled = Context::background().fan_out(0..9, 3, |item, _| {
        together.wait();
        Ok::<_, Stopped>(item * 2)
    });
    assert_eq!(doubled.unwrap(), [0, 2, 4, 6, 8, 10, 12, 14, 16]);
}

#[test]
fn the_first_error_or_panic_of_a_fan_out_stops_the_rest() {
    for panics in [false, true] {
        let (together, (begin, began)) = (Barrier::new(2), unbounded());
        let result = Panic::catch(|| {
            Context::background().fan_out(0..100, 2, |item, cx| -> Result<(), BoxError> {
                begin.send(item)?;
                together.wait();
                match item {
                    0 => Ok(cx.sleep(secs(3600))?),
                    _ if panics => panic!("first"),
                    _ => Err("first".into()),
                }
            })
        });
        let error =
            result.map_or_else(|it| it.message().to_owned(), |it| it.unwrap_err().to_string());
        assert_eq!((&*error, began.len()), ("first", 2));
    }
}
