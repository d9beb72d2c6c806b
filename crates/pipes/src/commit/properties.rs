//! What a source declares about its inputs, in place of the commit code knowing each source.

use datafusion_pipes_table::InputId;
use uuid::Uuid;

use crate::{Error, ErrorKind};

#[expect(clippy::struct_excessive_bools, reason = "each property is independent of the others")]
pub(crate) struct InputProperties {
    /// The middle part of an input's stored name, `<pipe>/<kind>/<name>`.
    pub(crate) kind: &'static str,
    /// The keys under which the error table gives a rejected record's input, and its number in that input.
    pub(crate) name_key: &'static str,
    pub(crate) number_key: &'static str,
    /// Opening an input fences its previous writer for good. Otherwise writers race for each range.
    pub(crate) new_epoch_on_open: bool,
    /// A failed commit is retried for as long as the writer lives, because the records cannot be read again.
    pub(crate) retries_through_outage: bool,
    /// An input has an end, so its position may soon move from the table's properties to a segment.
    pub(crate) is_finite: bool,
    /// Only a flush commits, and no timer, because not every chunk ends at a position.
    pub(crate) commits_only_on_flush: bool,
    /// Words an error for the user of the input whose name it is given.
    pub(crate) explain: fn(&str, WriterError) -> Error,
}

/// Why a writer's records are not committed.
#[derive(Clone, Copy)]
pub(crate) enum WriterError<'a> {
    /// A chunk or a commit failed, and the writer with it.
    Failed(&'a Error),
    /// Another writer has moved the position.
    Fenced,
    /// The commit failed for this reason, and is being retried.
    Delayed(&'a str),
}

impl InputProperties {
    /// The properties of an endless input that can be read again.
    pub(crate) const fn new(kind: &'static str, name_key: &'static str, number_key: &'static str) -> Self {
        Self {
            kind,
            name_key,
            number_key,
            new_epoch_on_open: false,
            retries_through_outage: false,
            is_finite: false,
            commits_only_on_flush: false,
            explain: |input, error| match error {
                WriterError::Failed(cause) => cause.clone(),
                WriterError::Fenced => {
                    Error::new(ErrorKind::ReopenChannel, format!("another load has moved on in {input}"))
                }
                WriterError::Delayed(cause) => Error::new(ErrorKind::Retry, cause),
            },
        }
    }

    pub(crate) fn id(&self, pipe: Uuid, name: &str) -> InputId {
        InputId(format!("{pipe}/{}/{name}", self.kind))
    }
}
