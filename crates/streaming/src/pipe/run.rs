//! What the operators share while one chunk passes through them: its input, and what went wrong.
//!
//! A failed expression does not reject its record at once, because WHERE may yet drop the row.
//! The row carries a *fault* instead, and only a faulty row that reaches the end of the plan counts.
//!
//! The first column of every batch holds each row's [`Origin`], which is how a row knows both its
//! record and its faults without a second column to filter and copy.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_pipes_source::{Data, Malformed};
use futures::{FutureExt, StreamExt};
use parking_lot::{Mutex, MutexGuard};

use super::OpenFile;
use super::evolution::{Needs, SchemaChange};
use super::index::LookupIndex;
use super::report::{Cause, ChunkReport, FailedRow, Failure, LookupCounts, Rejection};

/// A record with more failing rows than this is rejected whole, since describing them would dwarf it.
const MAX_FAILED_ROWS: usize = 10_000;

/// Whole records of one channel or file, and everything else that a plan reads while it runs on them.
#[derive(Clone)]
pub struct ChunkInput {
    /// The records, not yet validated or decoded.
    pub data: Data,
    /// What a pipeline's connector knows of them: arrays with a value for each record.
    pub metadata: Vec<ArrayRef>,
    /// The file or channel that they came from.
    pub source_name: Arc<str>,
    /// What the chunks of that file share, if it is one.
    pub file: Option<Arc<OpenFile>>,
    /// How many records that file or channel gave before these.
    pub records_before: u64,
    /// The clock for this chunk, in microseconds since 1970.
    pub scan_time: i64,
    /// One index for each of the plan's dimensions, in order.
    pub indexes: Vec<Arc<LookupIndex>>,
}

/// The number of a value that flows between the operators of a plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct SlotId(pub(super) usize);

pub(super) type SlotSet = BTreeSet<SlotId>;

/// A record's number in the chunk or, past the last record, a fault's number in the ledger.
pub(super) type Origin = u32;

pub(super) fn origins(batch: &RecordBatch) -> &[Origin] {
    batch.column(0).as_primitive::<UInt32Type>().values()
}

/// One execution of a plan.
pub(crate) struct ChunkRun {
    pub(crate) input: ChunkInput,
    ledger: Mutex<Ledger>,
    /// For its largest batch, once it runs.
    memory: OnceLock<MemoryReservation>,
}

impl ChunkRun {
    pub(crate) fn new(input: ChunkInput) -> Self {
        let ledger = Ledger {
            records: input.data.len() as u32,
            lookups: vec![LookupCounts::default(); input.indexes.len()],
            ..Ledger::default()
        };
        Self { input, ledger: Mutex::new(ledger), memory: OnceLock::new() }
    }

    /// The batches of `plan`, each of which is made on the calling thread when it is asked for.
    pub(crate) fn execute(
        self: &Arc<Self>,
        plan: &Arc<dyn ExecutionPlan>,
        state: &SessionState,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let context = TaskContext::new(
            None,
            String::new(),
            state.config().clone().with_extension(Arc::clone(self)),
            <_>::default(),
            <_>::default(),
            <_>::default(),
            <_>::default(),
            Arc::clone(state.runtime_env()),
        );
        self.memory.get_or_init(|| MemoryConsumer::new("PipeBatch").register(context.memory_pool()));
        let (mut batches, run) = (plan.execute(0, Arc::new(context))?, Arc::clone(self));
        // No operator waits. An executor here would keep the host's functions from starting one.
        let waits = || Some(exec_err!("a physical optimizer rule made one of a stream's operators wait"));
        Ok(std::iter::from_fn(move || batches.next().now_or_never().unwrap_or_else(waits))
            .filter(move |batch| batch.is_err() || !run.ledger().is_trial()))
    }

    /// Whether a record has been set aside so far.
    pub(crate) fn has_rejections(&self) -> bool {
        self.ledger().has_rejections()
    }

    /// Counts a batch of `bytes` against the pool. A chunk that has begun cannot wait, but those after it then do.
    pub(super) fn reserve(&self, bytes: usize) {
        if let Some(memory) = self.memory.get().filter(|memory| memory.size() < bytes) {
            memory.resize(bytes);
        }
    }

    pub(super) fn of(context: &TaskContext) -> Result<Arc<Self>> {
        context.session_config().get_extension().ok_or_else(|| {
            exec_datafusion_err!("a stream's operators run only under their StreamingQueryExec")
        })
    }

    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock()
    }

    pub(crate) fn take_report(&self) -> ChunkReport {
        let Ledger { rejections, lookups, clean_records, schema_change, .. } =
            std::mem::take(&mut *self.ledger());
        ChunkReport { rejections: rejections.into_values().collect(), lookups, clean_records, schema_change }
    }
}

/// The faults, rejections and counts of one run.
#[derive(Default)]
pub(super) struct Ledger {
    records: u32,
    faults: Vec<Fault>,
    rejections: BTreeMap<u32, Rejection>,
    pub(super) lookups: Vec<LookupCounts>,
    pub(super) clean_records: u64,
    /// By record, until the last operator makes `schema_change` of them.
    pub(super) needs: BTreeMap<u32, Arc<Needs>>,
    pub(super) schema_change: SchemaChange,
    split: Option<Split>,
}

/// A record whose rows pass in several batches, and pass twice.
struct Split {
    record: u32,
    pass: Pass,
    /// The ledger's counts before the record.
    lookups: Vec<LookupCounts>,
    clean_records: u64,
    /// By the address of the FLATTEN, in this pass.
    flattened: BTreeMap<usize, Flattened>,
}

#[derive(PartialEq, Eq)]
enum Pass {
    Trial,
    Landing,
    /// The trial rejected it.
    Skipped,
}

/// How many rows of a split record one FLATTEN has taken and given.
#[derive(Default)]
pub(super) struct Flattened {
    pub(super) inputs: usize,
    pub(super) outputs: usize,
}

struct Fault {
    record: u32,
    /// What the row's origin was before this fault.
    earlier: Origin,
    /// The value that could not be computed; a predicate has none.
    slot: Option<SlotId>,
    failure: Failure,
}

impl Ledger {
    /// Whether every origin so far is a plain record number.
    pub(super) fn is_faultless(&self) -> bool {
        self.faults.is_empty()
    }

    pub(super) fn has_rejections(&self) -> bool {
        !self.rejections.is_empty()
    }

    pub(super) fn record_of(&self, origin: Origin) -> u32 {
        self.fault(origin).map_or(origin, |fault| fault.record)
    }

    /// The first thing that went wrong in this row.
    pub(super) fn failure_of(&self, origin: Origin) -> Option<&Failure> {
        self.faults_of(origin).last().map(|fault| &fault.failure)
    }

    /// The first thing that went wrong in computing any of `slots` for this row.
    pub(super) fn failure_in(&self, origin: Origin, slots: &SlotSet) -> Option<&Failure> {
        self.faults_of(origin)
            .filter(|fault| fault.slot.is_some_and(|slot| slots.contains(&slot)))
            .last()
            .map(|fault| &fault.failure)
    }

    /// Gives each failed row a fault, and returns the batch's new origins.
    pub(super) fn mark(
        &mut self,
        origins: &ArrayRef,
        failures: Vec<(usize, String)>,
        slot: Option<SlotId>,
        place: &Arc<str>,
    ) -> ArrayRef {
        if failures.is_empty() {
            return Arc::clone(origins);
        }
        let mut origins = origins.as_primitive::<UInt32Type>().values().to_vec();
        for (row, reason) in failures {
            let earlier = origins[row];
            let failure = Failure { cause: Cause::Expression, place: Some(Arc::clone(place)), reason };
            origins[row] = self.records + self.faults.len() as u32;
            self.faults.push(Fault { record: self.record_of(earlier), earlier, slot, failure });
        }
        Arc::new(UInt32Array::from(origins))
    }

    /// Sets a whole record aside, even if only some rows of it were. Its first such failure is the one that is kept.
    pub(super) fn reject(&mut self, record: u32, failure: Failure) {
        if !self.is_wholly_rejected(record) {
            self.rejections
                .insert(record, Rejection { record, malformed: None, failure, failed_rows: Vec::new() });
        }
    }

    /// Sets aside a row that its decoder could not read.
    pub(super) fn reject_malformed(&mut self, Malformed { record, bytes, reason }: Malformed) {
        let failure = Failure::of_record(Cause::Malformed, reason);
        self.rejections
            .insert(record, Rejection { record, malformed: Some(bytes), failure, failed_rows: Vec::new() });
    }

    /// Sets one flattened row aside, and lets the record's other rows land.
    pub(super) fn reject_row(&mut self, record: u32, row: FailedRow) {
        match self.rejections.entry(record) {
            Entry::Vacant(entry) => {
                let failure = row.failure.clone();
                entry.insert(Rejection { record, malformed: None, failure, failed_rows: vec![row] });
            }
            Entry::Occupied(mut entry) => match &mut entry.get_mut().failed_rows {
                rows if rows.is_empty() || rows.len() == MAX_FAILED_ROWS => *rows = Vec::new(),
                rows => rows.push(row),
            },
        }
    }

    pub(super) fn is_rejected(&self, record: u32) -> bool {
        self.rejections.contains_key(&record)
    }

    pub(super) fn is_wholly_rejected(&self, record: u32) -> bool {
        self.rejections.get(&record).is_some_and(|rejection| rejection.failed_rows.is_empty())
    }

    pub(super) fn fault_count(&self) -> usize {
        self.faults.len()
    }

    /// No row may still carry one of the later faults.
    pub(super) fn forget_faults_after(&mut self, count: usize) {
        self.faults.truncate(count);
    }

    pub(super) fn begin_trial(&mut self, record: u32) {
        let (lookups, clean_records) = (self.lookups.clone(), self.clean_records);
        self.split =
            Some(Split { record, pass: Pass::Trial, lookups, clean_records, flattened: BTreeMap::new() });
    }

    /// Unless the trial rejected the record, forgets what it noted, since the next pass notes the same.
    pub(super) fn end_trial(&mut self) {
        let is_rejected = self.is_split_rejected();
        let Some(split) = &mut self.split else { return };
        self.clean_records = split.clean_records;
        split.pass = if is_rejected { Pass::Skipped } else { Pass::Landing };
        if !is_rejected {
            split.flattened.clear();
            self.lookups.clone_from(&split.lookups);
            self.rejections.remove(&split.record);
        }
    }

    /// Fails if the record was rejected only after some of its rows had landed.
    pub(super) fn end_split(&mut self) -> Result<()> {
        let Some(Split { record, pass, clean_records, .. }) = self.split.take() else { return Ok(()) };
        if pass == Pass::Landing && self.is_wholly_rejected(record) {
            return exec_err!(
                "a record that gives many rows is computed twice, and failed only the second time; \
                 make the pipe's functions give the same result each time"
            );
        }
        let is_clean = self.clean_records > clean_records && !self.is_rejected(record);
        self.clean_records = clean_records + u64::from(is_clean);
        Ok(())
    }

    pub(super) fn is_in_split(&self) -> bool {
        self.split.is_some()
    }

    fn is_trial(&self) -> bool {
        self.split.as_ref().is_some_and(|split| split.pass == Pass::Trial)
    }

    pub(super) fn is_split_rejected(&self) -> bool {
        self.split.as_ref().is_some_and(|split| self.is_wholly_rejected(split.record))
    }

    pub(super) fn flattened_in_split(&mut self, flatten: usize) -> Option<&mut Flattened> {
        Some(self.split.as_mut()?.flattened.entry(flatten).or_default())
    }

    fn fault(&self, origin: Origin) -> Option<&Fault> {
        self.faults.get(origin.checked_sub(self.records)? as usize)
    }

    /// A row's faults, newest first.
    fn faults_of(&self, origin: Origin) -> impl Iterator<Item = &Fault> {
        std::iter::successors(self.fault(origin), |fault| self.fault(fault.earlier))
    }
}
