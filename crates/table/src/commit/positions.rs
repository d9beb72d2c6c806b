//! Reads and moves the positions of a table's inputs, and checks the fence that they give a commit.
//!
//! Live positions are table properties. Once enough of them are finished or idle they move to an immutable segment,
//! so a commit's cost does not grow with the number of inputs ever seen. A property overrides the segments, and a
//! newer segment an older one. Segments are merged so that their number stays logarithmic.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use uuid::Uuid;

use super::{Kind, Outcome, Proposal, Step};
use crate::metadata::ledger::{self, POSITION};
use crate::metadata::position::Segment;
use crate::metadata::sorted_positions::{Entry, SortedPositions, is_removal, merged};
use crate::{Advance, Error, Expect, InputId, Position, Result, Table};

/// How many finished or idle positions make a segment.
const SEGMENT_THRESHOLD: usize = 128;
/// A position is idle once this many snapshots have passed it by.
const IDLE_SNAPSHOTS: i64 = 64;

/// A position in the properties.
#[derive(Serialize, Deserialize)]
struct Live {
    /// `None` hides a position in a segment.
    position: Option<Position>,
    finished: bool,
    /// The sequence number of the snapshot that moved the position.
    sequence_number: i64,
}

/// The positions of one version whose inputs have a common prefix. They stay compressed until they are asked for.
pub struct PositionIndex {
    prefix: String,
    /// The segments, oldest first, and then the properties.
    layers: Vec<Arc<SortedPositions>>,
}

impl PositionIndex {
    /// The position of an input that has the prefix.
    pub fn get(&self, input: &InputId) -> Result<Option<Position>> {
        let found = self.layers.iter().rev().find_map(|layer| layer.get(&input.0).transpose());
        found.map_or(Ok(None), |json| parse(&input.0, &json?))
    }

    /// All of them, sorted.
    pub fn iter(&self) -> impl Iterator<Item = Result<(InputId, Position)>> {
        let parsed = |entry: Result<Entry>| {
            let (input, json) = entry?;
            Ok(parse(&input, &json)?.map(|position| (InputId(input), position)))
        };
        merged(&self.layers, &self.prefix).map(parsed).filter_map(Result::transpose)
    }
}

fn parse(input: &str, json: &RawValue) -> Result<Option<Position>> {
    serde_json::from_str(json.get())
        .map_err(|error| Error::damaged(format!("the position of {input}"), error))
}

fn raw(position: &impl Serialize) -> Result<Box<RawValue>> {
    to_raw_value(position).map_err(|error| Error::Invalid(error.to_string()))
}

fn sorted(live: impl Iterator<Item = (String, Live)>) -> Result<Arc<SortedPositions>> {
    SortedPositions::of(live.map(|(input, live)| Ok((input, raw(&live.position)?)))).map(Arc::new)
}

impl Table {
    /// The position of an input as of this version.
    pub async fn position(&self, input: &InputId) -> Result<Option<Position>> {
        self.check_not_rolled_back()?;
        let key = format!("{POSITION}{input}");
        if let Some(json) = self.metadata().properties().get(&key) {
            return Ok(ledger::parse_value::<Live>(self.name(), &key, json)?.position);
        }
        for index in (0..self.ledger().segments.len()).rev() {
            if let Some(json) = self.read_segment(index).await?.get(&input.0)? {
                return parse(&input.0, &json);
            }
        }
        Ok(None)
    }

    /// The positions of all inputs whose id starts with `prefix`, sorted.
    pub async fn positions(&self, prefix: &str) -> Result<Vec<(InputId, Position)>> {
        self.position_index(prefix).await?.iter().collect()
    }

    /// The same, for a caller that may meet too many to hold them all.
    pub async fn position_index(&self, prefix: &str) -> Result<PositionIndex> {
        self.check_not_rolled_back()?;
        let mut layers = Vec::new();
        for index in 0..self.ledger().segments.len() {
            layers.push(self.read_segment(index).await?);
        }
        layers.push(sorted(self.live_positions(prefix)?.into_iter())?);
        Ok(PositionIndex { prefix: prefix.to_owned(), layers })
    }

    /// Replaces each state for which `redact` gives another, and keeps no segment that has the old one. No position moves.
    pub async fn redact_positions(&self, redact: impl Fn(&Value) -> Option<Value>) -> Result<()> {
        let redact = &redact;
        let propose = |base: Self| async move {
            let (index, mut has_changed) = (base.position_index("").await?, false);
            let all = SortedPositions::of(index.iter().map(|stored| {
                let (input, position) = stored?;
                let state =
                    redact(&position.state).inspect(|_| has_changed = true).map_or(position.state, Arc::new);
                Ok((input.0, raw(&Some(Position { state, ..position }))?))
            }))?;
            if !has_changed {
                return Ok(Step::Stop(Outcome::Committed(base)));
            }
            let mut proposal = Proposal::on(&base);
            base.live_positions("")?
                .keys()
                .for_each(|input| proposal.edits.remove(format!("{POSITION}{input}")));
            let segment = base.new_segment(all, &mut proposal.files);
            proposal.edits.set(ledger::SEGMENTS, &[segment])?;
            Ok(proposal.into())
        };
        self.change(Kind::Other, propose).await.map(drop)
    }

    /// Segments of this table that hold the positions of `origin`. Their files join `files`.
    pub(super) async fn copy_positions(
        &self,
        origin: &Self,
        files: &mut Vec<(String, Bytes)>,
    ) -> Result<Vec<Segment>> {
        let layers = origin.position_index("").await?.layers;
        let (old, new) = (origin.uuid().to_string(), self.uuid().to_string());
        let kept = |prefix| merged(&layers, prefix).filter(|entry| !is_removal(entry));
        // The renamed ones sort elsewhere, and so get a segment of their own.
        let others = kept("").filter(|entry| !entry.as_ref().is_ok_and(|(input, _)| input.starts_with(&old)));
        let renamed =
            kept(&old).map(|entry| entry.map(|(input, json)| (input.replacen(&old, &new, 1), json)));
        let copies = [SortedPositions::of(others)?, SortedPositions::of(renamed)?];
        Ok(copies
            .into_iter()
            .filter(|copy| copy.len() > 0)
            .map(|copy| self.new_segment(copy, files))
            .collect())
    }

    /// The inputs that are not where their advances expect them.
    pub(crate) async fn fenced(&self, advances: &[Advance]) -> Result<Vec<InputId>> {
        let mut fenced = Vec::new();
        for advance in advances {
            if Expect::of(self.position(&advance.input).await?.as_ref()) != advance.from {
                fenced.push(advance.input.clone());
            }
        }
        Ok(fenced)
    }

    /// Adds to a proposal the moves of its advances, and a new segment when one is due.
    pub(crate) async fn move_positions(&self, advances: &[Advance], proposal: &mut Proposal) -> Result<()> {
        let sequence_number = self.metadata().next_sequence_number();
        let mut live = self.live_positions("")?;
        for Advance { input, to, finished, .. } in advances {
            let moved = Live { position: to.clone(), finished: *finished || to.is_none(), sequence_number };
            if to.is_none() && self.ledger().segments.is_empty() {
                proposal.edits.remove(format!("{POSITION}{input}"));
                live.remove(&input.0);
            } else {
                live.insert(input.0.clone(), moved);
            }
        }
        let is_idle = |live: &Live| live.finished || live.sequence_number + IDLE_SNAPSHOTS <= sequence_number;
        if live.values().filter(|live| is_idle(live)).count() >= SEGMENT_THRESHOLD {
            let idle = live.extract_if(.., |_, live| is_idle(live));
            let idle =
                sorted(idle.inspect(|(input, _)| proposal.edits.remove(format!("{POSITION}{input}"))))?;
            self.add_segment(idle, proposal).await?;
        }
        for (input, moved) in advances.iter().filter_map(|it| live.get_key_value(&it.input.0)) {
            proposal.edits.set(format!("{POSITION}{input}"), moved)?;
        }
        Ok(())
    }

    async fn add_segment(&self, idle: Arc<SortedPositions>, proposal: &mut Proposal) -> Result<()> {
        let (mut segments, mut entries, mut layers) =
            (self.ledger().segments.clone(), idle.len(), vec![idle]);
        while let Some(older) = segments.pop_if(|older| older.entries <= 2 * entries) {
            entries += older.entries;
            layers.insert(0, self.read_segment(segments.len()).await?);
            // This version still holds it, and no later one will ask for it.
            self.warehouse.shared.cache.remove(&older.location);
        }
        let is_oldest = segments.is_empty();
        let positions =
            SortedPositions::of(merged(&layers, "").filter(|entry| !(is_oldest && is_removal(entry))))?;
        segments.push(self.new_segment(positions, &mut proposal.files));
        proposal.edits.set(ledger::SEGMENTS, &segments)
    }

    fn new_segment(&self, positions: SortedPositions, files: &mut Vec<(String, Bytes)>) -> Segment {
        let location = format!("{}/{}.json.zst", self.warehouse.segment_folder(self.uuid()), Uuid::now_v7());
        let positions = self.remember_segment(&location, positions);
        files.push((location.clone(), positions.file()));
        Segment { location, entries: positions.len() }
    }

    fn live_positions(&self, prefix: &str) -> Result<BTreeMap<String, Live>> {
        let parse = |(key, json): (&String, &String)| {
            let input = key.strip_prefix(POSITION).filter(|input| input.starts_with(prefix))?;
            Some(ledger::parse_value(self.name(), key, json).map(|live| (input.to_owned(), live)))
        };
        self.metadata().properties().iter().filter_map(parse).collect()
    }

    /// The segment at this index of the ledger's.
    async fn read_segment(&self, index: usize) -> Result<Arc<SortedPositions>> {
        let (location, held) = (&self.ledger().segments[index].location, &self.version.segments[index]);
        let positions =
            if let Some(known) = held.get().cloned().or_else(|| self.warehouse.shared.cache.get(location)) {
                known
            } else {
                let file = self.storage().read(location).await?;
                self.remember_segment(location, SortedPositions::parse(location, &file)?)
            };
        Ok(Arc::clone(held.get_or_init(|| positions)))
    }

    fn remember_segment(&self, location: &str, positions: SortedPositions) -> Arc<SortedPositions> {
        let bytes = positions.bytes();
        self.warehouse.shared.cache.insert(location, positions, bytes)
    }
}
