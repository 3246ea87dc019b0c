use super::*;
use crate::model::json;

/// The inner transactions stand for other requests. They would never return if `work` held the state.
#[test]
fn a_transaction_holds_no_lock_and_runs_again_if_what_it_read_has_changed() {
    let reads: [fn(&Transaction) -> usize; 2] = [
        |transaction| transaction.get("boxes", "/a".into()).iter().count(),
        |transaction| transaction.list("boxes", "").len(),
    ];
    for read in reads {
        let storage = Storage::new(ClusterState::default(), None);
        let put = |transaction: &mut Transaction, name: &str| {
            let object = json!({ "metadata": { "name": name } });
            transaction.stage(&"boxes".into(), Operation::Save, object);
            Ok(())
        };
        let mut seen = Vec::new();
        let outer = storage.transact(0, |transaction| {
            seen.push(read(transaction));
            if seen.len() == 1 {
                storage.transact(0, |other| put(other, "a"))?;
            }
            put(transaction, "b")
        });
        assert_eq!((outer.unwrap().1.unwrap().version(), seen), (2, vec![0, 1]));
    }
}

#[test]
fn a_transaction_that_keeps_losing_runs_while_other_writes_wait() {
    let storage = Storage::new(ClusterState::default(), None);
    let put = |transaction: &mut Transaction| {
        transaction.stage(&"boxes".into(), Operation::Save, json!({ "metadata": { "name": "a" } }));
        Ok(())
    };
    let mut attempts = 0;
    let outcome = storage.transact(0, |transaction| {
        attempts += 1;
        assert!(attempts < 10, "it starves");
        transaction.get("boxes", "/a".into());
        if !storage.writers.is_locked_exclusive() {
            storage.transact(0, put)?;
        }
        put(transaction)
    });
    assert_eq!((outcome.unwrap().1.unwrap().version(), attempts), (5, 5));
}
