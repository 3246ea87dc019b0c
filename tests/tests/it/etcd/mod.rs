//! `steadyloop-etcd` against real clusters.

mod access;
mod learner;
mod lock;
mod quiet;
mod restore;
mod source;

use steadyloop::Context;
use steadyloop_etcd::Prefix;
use steadyloop_tests::eventually;

/// Writes until it is acknowledged, as a controller's retries would.
fn insist(keys: &Prefix, key: &str, value: &str) -> u64 {
    eventually("the write is stored", || keys.put(&Context::background(), key, value).ok())
}

/// Waits until the cache holds exactly `expected`, each written as `key=value`.
#[track_caller]
fn wait_cached(keys: &Prefix, expected: &[impl AsRef<str>]) {
    eventually("the cache has caught up", || {
        let entries = keys.informer().list().ok()?;
        let shown = entries.iter().map(|it| format!("{}={}", it.key, it.value.escape_ascii()));
        shown.eq(expected.iter().map(AsRef::as_ref)).then_some(())
    });
}
