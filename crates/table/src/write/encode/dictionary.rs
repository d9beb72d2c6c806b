//! When a column chunk gives up its dictionary.
//!
//! A chunk starts dictionary-encoded. If it gives up within its first page, the dictionary is dropped; later, the
//! pages so far keep theirs and the rest go without.

/// The index of a value in the dictionary.
pub(super) type Id = u16;

/// No value has this id.
pub(super) const NO_ID: Id = Id::MAX;
/// A dictionary may grow this large before it has to show that values repeat.
pub(crate) const TRIAL_BYTES: usize = 128 * 1024;
const MAX_BYTES: usize = 1024 * 1024;
const RUNS_PER_VERDICT: usize = 256;

/// How large a dictionary is.
#[derive(Clone, Copy)]
pub(super) struct Size {
    pub(super) entries: usize,
    pub(super) bytes: usize,
}

impl Size {
    pub(super) fn has_room_for(self, bytes: usize) -> bool {
        self.entries < usize::from(NO_ID) && self.bytes + bytes <= MAX_BYTES
    }

    /// Whether nearly all of this many values were new.
    pub(super) fn saves_little(self, values: usize) -> bool {
        self.entries * 8 > values * 7
    }
}

/// Watches whether values still come back. A run of one value counts once, since compression handles runs better
/// than ids do.
#[derive(Default)]
pub(super) struct Trial {
    /// Since the last verdict.
    runs: usize,
    /// At the last verdict.
    entries_before: usize,
}

impl Trial {
    /// Takes the latest ids into account. Returns whether a dictionary of this size should go on.
    pub(super) fn passes(&mut self, ids: &[Id], size: Size) -> bool {
        let changes = ids.iter().zip(ids.iter().skip(1)).map(|(id, next)| u32::from(id != next));
        self.runs += 1 + changes.sum::<u32>() as usize;
        if self.runs < RUNS_PER_VERDICT {
            return true;
        }
        let Self { runs, entries_before } =
            std::mem::replace(self, Self { runs: 0, entries_before: size.entries });
        size.bytes <= TRIAL_BYTES || (size.entries - entries_before) * 4 <= runs * 3
    }
}
