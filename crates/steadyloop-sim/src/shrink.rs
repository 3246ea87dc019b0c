//! Finds the few faults that a failure needs.

use crate::injector::FaultId;

/// Takes faults away, many at a time and then one at a time, until no single one can go.
///
/// `fails_with` runs with only the given faults. If that still fails, it returns those injected.
pub(crate) fn shrink(
    mut faults: Vec<FaultId>,
    mut fails_with: impl FnMut(&[FaultId]) -> Option<Vec<FaultId>>,
) -> Vec<FaultId> {
    let mut chunk = faults.len();
    while chunk > 0 {
        let smaller = (0..faults.len()).step_by(chunk).find_map(|start| {
            let end = faults.len().min(start + chunk);
            let rest = [&faults[..start], &faults[end..]].concat();
            fails_with(&rest).filter(|injected| injected.len() < faults.len())
        });
        match smaller {
            Some(smaller) => (chunk, faults) = (chunk.min(smaller.len()), smaller),
            None => chunk /= 2,
        }
    }
    // Two faults may only shift the timing of a third, which then fails alone: try each by itself.
    let alone = |fault: &FaultId| fails_with(&[*fault]);
    (faults.len() > 2).then(|| faults.iter().find_map(alone)).flatten().unwrap_or(faults)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_faults_that_matter_are_left() {
        let needs_both = |faults: &[FaultId]| {
            (faults.contains(&3) && faults.contains(&17)).then(|| faults.to_vec())
        };
        assert_eq!(shrink((0..25).collect(), needs_both), [3, 17]);
    }
}
