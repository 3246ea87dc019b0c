//! Sets of completion indexes, as in `1,3-5`.

use std::fmt;
use std::ops::RangeInclusive;

/// Ranges that are in order and do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Indexes(Vec<(i32, i32)>);

impl Indexes {
    /// The indexes in `text` that are below `completions`. What is not an index is passed over.
    pub(super) fn parse(text: &str, completions: i32) -> Self {
        let mut indexes = Self::default();
        for range in text.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            if let (Ok(first @ 0..), Ok(last)) = (first.parse(), last.parse::<i32>()) {
                indexes.insert(first..=last.min(completions.saturating_sub(1)));
            }
        }
        indexes
    }

    pub(super) fn insert(&mut self, range: RangeInclusive<i32>) {
        if range.is_empty() {
            return;
        }
        let (first, last) = range.into_inner();
        let from = self.0.partition_point(|(_, end)| *end < first - 1);
        let to = self.0.partition_point(|(start, _)| *start - 1 <= last);
        let joined =
            self.0[from..to].iter().fold((first, last), |a, b| (a.0.min(b.0), a.1.max(b.1)));
        self.0.splice(from..to, [joined]);
    }

    pub(super) fn contains(&self, index: i32) -> bool {
        let position = self.0.partition_point(|(_, last)| *last < index);
        self.0.get(position).is_some_and(|(first, _)| *first <= index)
    }

    pub(super) fn len(&self) -> i32 {
        self.0.iter().map(|(first, last)| last - first + 1).sum()
    }

    /// How many indexes are in both.
    pub(super) fn shared_with(&self, other: &Self) -> i32 {
        let pairs = self.0.iter().flat_map(|a| other.0.iter().map(move |b| (a, b)));
        pairs.map(|(a, b)| (a.1.min(b.1) - a.0.max(b.0) + 1).max(0)).sum()
    }

    /// The indexes below `completions` that it lacks, in order.
    pub(super) fn gaps(&self, completions: i32) -> impl Iterator<Item = i32> {
        let starts = [0].into_iter().chain(self.0.iter().map(|(_, last)| last + 1));
        let ends = self.0.iter().map(|(first, _)| *first).chain([completions]);
        starts.zip(ends).flat_map(|(start, end)| start..end)
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (first, last)) in self.0.iter().enumerate() {
            f.write_str(if position == 0 { "" } else { "," })?;
            match last - first {
                0 => write!(f, "{first}"),
                1 => write!(f, "{first},{last}"),
                _ => write!(f, "{first}-{last}"),
            }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_joined_cut_and_printed_as_kubernetes_does() {
        let cases = [
            ("", "", 0),
            ("0,1", "0,1", 2),
            ("2,0,1,5", "0-2,5", 4),
            ("1-3,7-99,4", "1-4,7-9", 7),
            ("x,-1,5-2,3,99", "3", 1),
            ("0-2147483647", "0-9", 10),
        ];
        for (text, printed, length) in cases {
            let indexes = Indexes::parse(text, 10);
            assert_eq!((&*indexes.to_string(), indexes.len()), (printed, length));
            assert!(indexes.gaps(10).eq((0..10).filter(|index| !indexes.contains(*index))));
        }
        assert_eq!(Indexes::parse("0-4,8", 10).shared_with(&Indexes::parse("3-8", 10)), 3);
    }
}
