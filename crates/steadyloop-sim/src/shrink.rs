//! Finds the few faults that a failure needs.

use crate::plan::ChanceId;

/// Takes faults away, many at a time and then one at a time, until no single one can go.
///
/// `fails_with` runs with only the given faults. If that still fails, it returns those that struck.
pub(crate) fn shrink(
    mut faults: Vec<ChanceId>,
    mut fails_with: impl FnMut(&[ChanceId]) -> Option<Vec<ChanceId>>,
) -> Vec<ChanceId> {
    let mut chunk = faults.len();
    while chunk > 0 {
        let smaller = (0..faults.len()).step_by(chunk).find_map(|start| {
            let end = faults.len().min(start + chunk);
            let rest = [&faults[..start], &faults[end..]].concat();
            fails_with(&rest).filter(|struck| struck.len() < faults.len())
        });
        match smaller {
            Some(smaller) => (chunk, faults) = (chunk.min(smaller.len()), smaller),
            None => chunk /= 2,
        }
    }
    // Two faults may each be needed only to put a third in its place.
    let alone = |fault: &ChanceId| fails_with(&[*fault]);
    (faults.len() > 2).then(|| faults.iter().find_map(alone)).flatten().unwrap_or(faults)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_faults_that_matter_are_left() {
        let needs_both = |faults: &[ChanceId]| {
            (faults.contains(&3) && faults.contains(&17)).then(|| faults.to_vec())
        };
        assert_eq!(shrink((0..25).collect(), needs_both), [3, 17]);
    }
}
