//! The distinct strings of a column chunk, and the way from an Arrow view or dictionary key to their ids.
//!
//! A view of a short string holds its length and its bytes, padded with zeros. That is the string's plain encoding
//! in Parquet, and it is hashed and compared as one integer.

use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use arrow::array::{Array, ArrayRef, AsArray, ByteView, MAX_INLINE_VIEW_LEN};
use arrow::buffer::Buffer;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::bits;
use super::dictionary::{Id, NO_ID, Size};

const LENGTH_BYTES: usize = size_of::<u32>();
/// A key map may have this many slots for each key that it serves before its values are seen a second time.
const SLOTS_PER_KEY: usize = 32;

#[derive(Default)]
pub(super) struct TextDictionary {
    /// The strings in order of id, plain-encoded.
    plain: Vec<u8>,
    /// Where each one starts in `plain`.
    starts: Vec<u32>,
    hasher: RandomState,
    short: HashTable<([u64; 2], Id)>,
    long: HashTable<(u64, Id)>,
    /// The values of the last Arrow dictionary. Weak, so that it keeps no batch alive.
    source: Option<Weak<dyn Array>>,
    /// The id of each of those values, or `NO_ID` until a key refers to it. Empty while not worth having.
    key_map: Vec<Id>,
}

impl TextDictionary {
    pub(super) fn size(&self) -> Size {
        Size { entries: self.starts.len(), bytes: self.plain.len() }
    }

    pub(super) fn memory_size(&self) -> usize {
        self.plain.capacity()
            + size_of_val(self.starts.as_slice())
            + size_of_val(self.key_map.as_slice())
            + self.short.allocation_size()
            + self.long.allocation_size()
    }

    pub(super) fn value(&self, id: Id) -> &[u8] {
        let id = usize::from(id);
        let end = self.starts.get(id + 1).map_or(self.plain.len(), |&next| next as usize);
        &self.plain[self.starts[id] as usize + LENGTH_BYTES..end]
    }

    /// The plain encoding of the strings that it had at `size`.
    pub(super) fn plain(&self, size: Size) -> &[u8] {
        &self.plain[..size.bytes]
    }

    /// Sets the id of each view; `None` if they do not all fit.
    pub(super) fn intern_views(&mut self, views: &[u128], buffers: &[Buffer], ids: &mut [Id]) -> Option<()> {
        let mut previous = None;
        for (&view, slot) in views.iter().zip(ids) {
            *slot = match previous {
                Some((repeated, id)) if repeated == view => id,
                _ => self.intern(view, buffers)?,
            };
            previous = Some((view, *slot));
        }
        Some(())
    }

    /// The same for keys into `values`, none of which leads to NULL. Only a key not seen before has its string hashed.
    pub(super) fn intern_keys(&mut self, keys: &[u32], values: &ArrayRef, ids: &mut [Id]) -> Option<()> {
        let (views, buffers) = (values.as_string_view().views(), values.as_string_view().data_buffers());
        if !self.map_keys_of(values, keys.len()) {
            return self.intern_views(&gather(views, keys), buffers, ids);
        }
        let mut is_complete = true;
        for (id, &key) in ids.iter_mut().zip(keys) {
            *id = self.key_map[key as usize];
            is_complete &= *id != NO_ID;
        }
        if is_complete {
            return Some(());
        }
        // Separate passes without branches let the misses of the processor's cache overlap.
        let (mut new_keys, mut count, mut previous) = (vec![0; keys.len()], 0, None);
        for (&id, &key) in ids.iter().zip(keys) {
            new_keys[count] = key;
            count += usize::from(id == NO_ID) & usize::from(previous != Some(key));
            previous = Some(key);
        }
        for (&key, view) in new_keys.iter().zip(gather(views, &new_keys[..count])) {
            if self.key_map[key as usize] == NO_ID {
                self.key_map[key as usize] = self.intern(view, buffers)?;
            }
        }
        for (id, &key) in ids.iter_mut().zip(keys) {
            *id = self.key_map[key as usize];
        }
        Some(())
    }

    /// Readies the key map for these values. Returns false if that would cost more than it saves.
    fn map_keys_of(&mut self, values: &ArrayRef, keys: usize) -> bool {
        let is_known = self
            .source
            .as_ref()
            .is_some_and(|source| std::ptr::addr_eq(source.as_ptr(), Arc::as_ptr(values)));
        if !is_known {
            self.source = Some(Arc::downgrade(values));
            self.key_map.clear();
        }
        let is_worthwhile = is_known || values.len() <= keys * SLOTS_PER_KEY;
        if is_worthwhile {
            self.key_map.resize(values.len(), NO_ID);
        }
        is_worthwhile
    }

    #[inline(always)]
    #[expect(clippy::inline_always, reason = "for a short string, a call costs as much as the search")]
    fn intern(&mut self, view: u128, buffers: &[Buffer]) -> Option<Id> {
        if let Some(bytes) = long_bytes(view, buffers) {
            return self.intern_long(view, bytes, buffers);
        }
        let key = halves(view);
        match self.short.find(self.hasher.hash_one(view), |(other, _)| *other == key) {
            Some(&(_, id)) => Some(id),
            None => self.insert_short(view),
        }
    }

    #[cold]
    fn insert_short(&mut self, view: u128) -> Option<Id> {
        let id = self.push(view, &[])?;
        let hash = |&([low, high], _): &([u64; 2], Id)| {
            self.hasher.hash_one(u128::from(high) << 64 | u128::from(low))
        };
        let entry = (halves(view), id);
        self.short.insert_unique(hash(&entry), entry, hash);
        Some(id)
    }

    #[inline(never)]
    fn intern_long(&mut self, view: u128, bytes: &[u8], buffers: &[Buffer]) -> Option<Id> {
        let hash = self.hasher.hash_one(bytes);
        if let Some(&(_, id)) = self.long.find(hash, |&(other, id)| other == hash && self.value(id) == bytes)
        {
            return Some(id);
        }
        let id = self.push(view, buffers)?;
        self.long.insert_unique(hash, (hash, id), |&(hash, _)| hash);
        Some(id)
    }

    fn push(&mut self, view: u128, buffers: &[Buffer]) -> Option<Id> {
        let id = self.size().has_room_for(plain_size(view)).then_some(self.starts.len() as Id)?;
        self.starts.push(self.plain.len() as u32);
        push_plain(&mut self.plain, view, buffers);
        Some(id)
    }
}

pub(super) fn gather(views: &[u128], keys: &[u32]) -> Vec<u128> {
    keys.iter().map(|&key| views[key as usize]).collect()
}

#[inline]
fn plain_size(view: u128) -> usize {
    LENGTH_BYTES + view as u32 as usize
}

/// Appends a string's plain encoding, and returns the string.
#[inline]
pub(super) fn push_plain<'a>(out: &'a mut Vec<u8>, view: u128, buffers: &[Buffer]) -> &'a [u8] {
    let start = out.len() + LENGTH_BYTES;
    match long_bytes(view, buffers) {
        Some(bytes) => push_bytes(out, bytes),
        None => bits::push_prefix(out, view, plain_size(view)),
    }
    &out[start..]
}

#[inline]
pub(super) fn push_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

/// The string behind a view; `None` if the view holds it.
#[inline]
fn long_bytes(view: u128, buffers: &[Buffer]) -> Option<&[u8]> {
    let ByteView { length, buffer_index, offset, .. } = view.into();
    (length > MAX_INLINE_VIEW_LEN)
        .then(|| &buffers[buffer_index as usize][offset as usize..][..length as usize])
}

/// Without the alignment of `u128`, which would make a table entry a third larger.
#[inline]
fn halves(view: u128) -> [u64; 2] {
    [view as u64, (view >> 64) as u64]
}
