//! Bytes handled several at a time in an ordinary integer, first byte lowest.

/// The `N` bytes from `at`, if there are as many.
#[inline(always)]
#[expect(unsafe_code)]
pub(crate) fn window<const N: usize>(bytes: &[u8], at: usize) -> Option<&[u8; N]> {
    // One comparison, with a limit that stays the same in a loop. The safe forms take two, at every token.
    // SAFETY: `at + N <= bytes.len()`, and an array of bytes needs no alignment.
    (at < bytes.len().saturating_sub(N - 1)).then(|| unsafe { &*bytes.as_ptr().add(at).cast() })
}

/// The eight bytes from `at`, with zeros for any past the end.
#[inline]
pub(crate) fn load(bytes: &[u8], at: usize) -> u64 {
    match window(bytes, at) {
        Some(chunk) => u64::from_le_bytes(*chunk),
        None => load_tail(bytes, at),
    }
}

#[cold]
fn load_tail(bytes: &[u8], at: usize) -> u64 {
    let tail = bytes.get(at..).unwrap_or_default();
    match bytes.last_chunk() {
        Some(last) => u64::from_le_bytes(*last).unbounded_shr(64 - 8 * tail.len() as u32),
        None => tail.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// The first 16 of the `len` bytes from `at`, with zeros for any that are missing.
#[inline]
pub(crate) fn head(bytes: &[u8], at: usize, len: usize) -> [u64; 2] {
    let [low, high] = match window(bytes, at) {
        Some(chunk) => pair(chunk),
        None => [load(bytes, at), load(bytes, at + 8)],
    };
    let [low_mask, high_mask] = mask(len);
    [low & low_mask, high & high_mask]
}

/// Sixteen bytes as two words.
#[inline]
pub(crate) fn pair(bytes: &[u8; 16]) -> [u64; 2] {
    let words = bytes.as_chunks().0;
    [u64::from_le_bytes(words[0]), u64::from_le_bytes(words[1])]
}

/// Ones in the first `len` bytes of two words.
#[inline]
pub(crate) fn mask(len: usize) -> [u64; 2] {
    // A table, because shifting 128 bits by a variable amount takes a dozen instructions.
    static MASKS: [[u64; 2]; 17] = {
        let mut masks = [[0; 2]; 17];
        let mut len = 1;
        while len <= 16 {
            let ones = u128::MAX >> (128 - 8 * len);
            masks[len] = [ones as u64, (ones >> 64) as u64];
            len += 1;
        }
        masks
    };
    MASKS[len.min(16)]
}

/// `byte` in every position.
pub(crate) const fn splat(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// The top bit of each byte of `word` that is less than `limit`, which is at most 128.
#[inline]
pub(crate) const fn below(word: u64, limit: u8) -> u64 {
    !(((word & splat(0x7f)) + splat(0x80 - limit)) | word) & splat(0x80)
}

/// The top bit of each byte of `word` that is `byte`.
#[inline]
pub(crate) const fn equal(word: u64, byte: u8) -> u64 {
    below(word ^ splat(byte), 1)
}

/// The top bit of each byte of `word` that is not a digit.
#[inline]
pub(crate) const fn non_digits(word: u64) -> u64 {
    below(word ^ splat(b'0'), 10) ^ splat(0x80)
}
