//! A hash that is the same in every build, for names and for index values.

/// 64-bit FNV-1a over a sequence of texts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Digest(u64);

impl Digest {
    pub(crate) fn of(text: &str) -> Self {
        Self(0xcbf2_9ce4_8422_2325).and(text)
    }

    pub(crate) fn and(self, text: &str) -> Self {
        // No UTF-8 text holds 0xff, so ("ab", "c") and ("a", "bc") differ.
        let bytes = text.bytes().chain([0xff]);
        Self(
            bytes.fold(self.0, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)),
        )
    }

    pub(crate) fn value(self) -> u64 {
        self.0
    }
}
