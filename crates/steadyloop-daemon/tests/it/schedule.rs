//! What cron expressions mean.

use std::iter;
use std::time::Duration;

use steadyloop_daemon::Schedule;

use crate::at;

#[test]
fn gaps_and_repeats_of_daylight_saving() {
    // Berlin skips 02:00 to 03:00 on 29 March, and repeats that hour on 25 October.
    let (spring, autumn) = ("2026-03-29T01:45+01", "2026-10-25T01:45+02");
    for (expression, from, runs) in [
        ("30 2 * * *", spring, "03-29T03:00+02 03-30T02:30+02"),
        ("15,45 2,14 * * *", spring, "03-29T03:00+02 03-29T14:15+02"),
        ("30 * * * *", spring, "03-29T03:30+02 03-29T04:30+02"),
        ("30 2 * * *", autumn, "10-25T02:30+02 10-26T02:30+01"),
        ("30 2,14 * * *", autumn, "10-25T02:30+02 10-25T14:30+01"),
        ("30 * * * *", autumn, "10-25T02:30+02 10-25T02:30+01 10-25T03:30+01"),
    ] {
        let schedule = Schedule::new(expression, "Europe/Berlin").unwrap();
        let runs: Vec<_> = runs.split(' ').map(|run| at(&format!("2026-{run}"))).collect();
        let found = iter::successors(Some(at(from)), |time| schedule.next_after(*time));
        assert_eq!(found.skip(1).take(runs.len()).collect::<Vec<_>>(), runs, "{expression}");
        for pair in runs.windows(2) {
            let just_before = pair[1] - Duration::from_millis(1);
            assert_eq!(schedule.latest_by(pair[0]), Some(pair[0]), "{expression}");
            assert_eq!(schedule.latest_by(just_before), Some(pair[0]), "{expression}");
            assert_eq!(schedule.next_after(just_before), Some(pair[1]), "{expression}");
        }
    }
}

#[test]
fn the_usual_forms_are_read() {
    for (expression, next) in [
        (" @daily\r\n", "2026-01-02T00:00Z"),
        ("*/20 * * * * *", "2026-01-01T00:00:20Z"),
        ("0\t9  * * 7", "2026-01-04T09:00Z"),
        ("0 0 15 * MON", "2026-01-05T00:00Z"),
        ("0 0 29 2 *", "2028-02-29T00:00Z"),
    ] {
        let schedule = Schedule::new(expression, "UTC").unwrap();
        assert_eq!(schedule.next_after(at("2026-01-01T00:00Z")), Some(at(next)), "{expression}");
    }
}

#[test]
fn what_cannot_be_used_says_why() {
    let error = |expression, zone| Schedule::new(expression, zone).unwrap_err().to_string();
    assert_eq!(
        error("0 0 30 2 *", "UTC"),
        r#"cannot use the schedule "0 0 30 2 *" in "UTC": it never fires"#
    );
    assert!(error("@daily", "Mars/Olympus").contains("Mars/Olympus"));
    let long = "é".repeat(1000);
    assert!(error(&long, "UTC").ends_with("longer than 1024 bytes"));
    for bad in
        ["", "* * *", "61 * * * *", "*/0 * * * *", "é * * * *", "@reboot", "0 0 0 1 1 * 2020"]
    {
        assert!(error(bad, "UTC").starts_with("cannot use the schedule"), "{bad}");
    }
}
