//! Bounds on what a function may build, so that a few bytes of input cannot ask for all of memory.

/// How deep a parsed or returned VARIANT may nest.
pub(crate) const MAX_DEPTH: usize = 1000;

const MAX_VALUE_MIB: usize = 16;
const MAX_BATCH_MIB: usize = 512;

/// Values up to this size are bounded well enough by the number of rows.
const SMALL_VALUE_BYTES: usize = 16 << 10;

/// Refuses a text, binary or JSON result of `bytes` if no value may be that long.
pub(crate) fn check_size(bytes: usize) -> Result<(), String> {
    if bytes > MAX_VALUE_MIB << 20 {
        return Err(format!("the result is longer than the limit of {MAX_VALUE_MIB} MiB"));
    }
    Ok(())
}

/// Counts the large results of one batch. A small result is never refused for its neighbours' sake.
#[derive(Clone, Default)]
pub(crate) struct Allowance {
    spent: usize,
}

impl Allowance {
    pub(crate) fn spend(&mut self, bytes: usize) -> Result<(), String> {
        if bytes <= SMALL_VALUE_BYTES {
            return Ok(());
        }
        check_size(bytes)?;
        if self.spent + bytes > MAX_BATCH_MIB << 20 {
            return Err(format!(
                "the results of one batch of rows are longer than the limit of {MAX_BATCH_MIB} MiB"
            ));
        }
        self.spent += bytes;
        Ok(())
    }
}
