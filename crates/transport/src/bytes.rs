//! Short values, handled without a branch on their length.
//!
//! Most keys and words are short, and of a length that no branch predictor can guess. Loaded as one
//! 16-byte number, such a value is hashed, copied, compared or checked in constant time.
#![allow(unsafe_code)]

/// `MASKS[n]` keeps the first `n + 1` bytes.
#[cfg(target_arch = "x86_64")]
const MASKS: &[u128; 16] = &{
    let (mut masks, mut index) = ([0; 16], 0);
    while index < 16 {
        masks[index] = u128::MAX >> (8 * (15 - index));
        index += 1;
    }
    masks
};

/// Up to 15 bytes as a little-endian number, with zeros after them.
#[inline(always)]
pub fn short(bytes: &[u8]) -> Option<u128> {
    #[cfg(target_arch = "x86_64")]
    if let index @ ..15 = bytes.len().wrapping_sub(1)
        && bytes.as_ptr().addr() % 4096 <= 4096 - 16
    {
        let (low, high): (u64, u64);
        // SAFETY: the slice isn't empty, so its page is readable, and both loads stay in that page.
        // The mask discards whatever lies past the slice.
        unsafe {
            std::arch::asm!(
                "mov {low}, [{start}]",
                "mov {high}, [{start} + 8]",
                start = in(reg) bytes.as_ptr(),
                low = out(reg) low,
                high = lateout(reg) high,
                options(pure, readonly, nostack, preserves_flags),
            );
        }
        return Some((u128::from(low) | u128::from(high) << 64) & MASKS[index]);
    }
    (bytes.len() < 16).then(|| padded(bytes))
}

#[cfg_attr(target_arch = "x86_64", cold)]
fn padded(bytes: &[u8]) -> u128 {
    let mut padded = [0; 16];
    padded[..bytes.len()].copy_from_slice(bytes);
    u128::from_le_bytes(padded)
}

/// Whether two values are equal.
#[inline(always)]
pub fn same(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len()
        && short(one).map_or_else(|| one == other, |one| Some(one) == short(other))
}

/// Appends a value.
#[inline(always)]
pub fn append(value: &[u8], bytes: &mut Vec<u8>) {
    let Some(short) = short(value) else { return bytes.extend_from_slice(value) };
    let len = bytes.len() + value.len();
    bytes.extend_from_slice(&short.to_le_bytes());
    bytes.truncate(len);
}

/// The bytes as text, if they are UTF-8.
#[inline(always)]
pub fn text(bytes: &[u8]) -> Option<&str> {
    let all = short(bytes).unwrap_or_else(|| {
        let chunks = bytes.as_chunks().0.iter().chain(bytes.last_chunk());
        chunks.fold(0, |all, &chunk| all | u128::from_le_bytes(chunk))
    });
    if (all as u64 | (all >> 64) as u64) & u64::from_le_bytes([0x80; 8]) == 0 {
        // SAFETY: no byte has its high bit set, so this is ASCII.
        return Some(unsafe { str::from_utf8_unchecked(bytes) });
    }
    simdutf8::basic::from_utf8(bytes).ok()
}

/// Removes the first `N` bytes and returns them, if there are that many.
#[inline(always)]
pub fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}
