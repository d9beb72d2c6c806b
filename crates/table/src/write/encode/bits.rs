//! Parquet's hybrid of runs and bit-packing, for dictionary ids and definition levels.

use super::dictionary::Id;
use crate::metadata::avro::varint;

/// The hybrid encoding packs values in groups of this many.
const GROUP: usize = 8;

/// Appends the body of a dictionary-encoded page.
pub(super) fn ids(out: &mut Vec<u8>, ids: &[Id], dictionary_len: usize) {
    let width = dictionary_len.next_power_of_two().ilog2().max(1) as usize;
    out.push(width as u8);
    let mut rest = ids;
    while !rest.is_empty() {
        let (groups, _) = rest.as_chunks::<GROUP>();
        let mixed = groups.iter().position(|group| *group == [group[0]; GROUP]);
        let (literals, after) = rest.split_at(mixed.map_or(rest.len(), |groups| groups * GROUP));
        pack_ids(out, literals, width);
        let Some(&id) = after.first() else { break };
        let run = after.iter().position(|&other| other != id).unwrap_or(after.len());
        varint(out, (run as u64) << 1);
        out.extend_from_slice(&id.to_le_bytes()[..width.div_ceil(8)]);
        rest = &after[run..];
    }
}

fn pack_ids(out: &mut Vec<u8>, ids: &[Id], width: usize) {
    if ids.is_empty() {
        return;
    }
    varint(out, (ids.len().div_ceil(GROUP) as u64) << 1 | 1);
    let mut pack = |group: &[Id; GROUP]| {
        let half =
            |ids: &[Id]| u128::from(ids.iter().rev().fold(0, |packed, &id| packed << width | u64::from(id)));
        push_prefix(out, half(&group[..4]) | half(&group[4..]) << (4 * width), width);
    };
    let (groups, tail) = ids.as_chunks::<GROUP>();
    groups.iter().for_each(&mut pack);
    if !tail.is_empty() {
        pack(&std::array::from_fn(|index| tail.get(index).copied().unwrap_or(0)));
    }
}

/// Appends the definition levels of a flat, optional column, with their length. Bit-packed, they are its validity.
pub(super) fn levels(out: &mut Vec<u8>, rows: usize, validity: Option<&[u8]>) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    if let Some(validity) = validity {
        varint(out, (validity.len() as u64) << 1 | 1);
        out.extend_from_slice(validity);
    } else {
        varint(out, (rows as u64) << 1);
        out.push(1);
    }
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// Appends the low `length` bytes of `bytes`. Writing all 16 and cutting back avoids a call to `memcpy`.
#[inline]
pub(super) fn push_prefix(out: &mut Vec<u8>, bytes: u128, length: usize) {
    let end = out.len() + length;
    out.extend_from_slice(&bytes.to_le_bytes());
    out.truncate(end);
}
