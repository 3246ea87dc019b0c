//! A program of its own with one test, because the heap that it counts is the whole process's.

use std::alloc::System;

use cap::Cap;
use steadyloop_kube::documents;

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

/// The values in front of each fault would take over 100 MiB.
#[test]
fn a_large_file_past_a_limit_is_refused_before_its_values_are_built() {
    let too_deep = "[".repeat(130) + &"]".repeat(130);
    let yaml = "- a: {b: {c: {d: 1}}}\n".repeat(50_000);
    let aliases = format!("- &long {}\n- [{}]", "x".repeat(100_000), "*long,".repeat(1000));
    for (text, words) in [
        (format!(r#"{{"a": [{}0]}}"#, r#"{"a":1},"#.repeat(1_000_000)), "1000000 mappings"),
        (format!("{yaml}- {too_deep}"), "120 levels"),
        (format!("{yaml}{aliases}"), "bytes in anchors and aliases"),
    ] {
        let refusal = documents::parse(text.as_bytes()).map(drop).unwrap_err();
        assert!(refusal.message.contains(words), "{refusal}");
        assert!(HEAP.max_allocated() < 32 << 20, "{} bytes for {words}", HEAP.max_allocated());
    }
}
