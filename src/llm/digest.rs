//! A fingerprint that is the same in every process and release, so that it can be stored.

/// An FNV-1a hash. It detects accidental differences, and is no defence against forgery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) struct Digest(u64);

impl From<Digest> for u64 {
    fn from(digest: Digest) -> Self {
        digest.0
    }
}

impl Digest {
    pub(super) fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(0xcbf2_9ce4_8422_2325).and(bytes)
    }

    pub(super) fn and(self, bytes: impl AsRef<[u8]>) -> Self {
        let step = |state: u64, byte: &u8| (state ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        // The closing byte never occurs in text, which keeps "ab" + "c" apart from "a" + "bc".
        Self(bytes.as_ref().iter().chain(&[0xff]).fold(self.0, step))
    }

    pub(super) fn and_digest(self, other: Self) -> Self {
        self.and(other.0.to_le_bytes())
    }

    /// Twelve hexadecimal digits: enough to tell the turns of a conversation apart.
    pub(super) fn id(self) -> String {
        format!("{:012x}", (self.0 >> 48) ^ (self.0 & 0xffff_ffff_ffff))
    }

    /// Eight hexadecimal digits, for use in a name.
    pub(super) fn short(self) -> String {
        format!("{:08x}", (self.0 >> 32) ^ (self.0 & 0xffff_ffff))
    }
}
