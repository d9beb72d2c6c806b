//! Reads and moves the positions of a table's inputs, and checks the fence that they give a commit.
//!
//! Live positions are table properties. Once enough of them are finished or idle they move to an immutable segment,
//! so a commit's cost does not grow with the number of inputs ever seen. A property overrides the segments, and a
//! newer segment an older one. Segments are merged so that their number stays logarithmic.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Proposal;
use crate::metadata::ledger::{self, POSITION};
use crate::metadata::position::{Entries, Segment};
use crate::stored::{parse_versioned, to_compressed_json};
use crate::{Advance, Error, Expect, InputId, Position, Result, Table};

const SEGMENT_VERSION: u32 = 1;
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

#[derive(Serialize, Deserialize)]
struct SegmentFile<E> {
    version: u32,
    positions: E,
}

impl Table {
    /// The position of an input as of this version.
    pub async fn position(&self, input: &InputId) -> Result<Option<Position>> {
        self.check_not_rolled_back()?;
        let key = format!("{POSITION}{input}");
        if let Some(json) = self.metadata().properties().get(&key) {
            return Ok(ledger::parse_value::<Live>(self.name(), &key, json)?.position);
        }
        for segment in self.ledger().segments.iter().rev() {
            if let Some(position) = self.read_segment(segment).await?.get(&input.0) {
                return Ok(position.clone());
            }
        }
        Ok(None)
    }

    /// The positions of all inputs whose id starts with `prefix`, sorted.
    pub async fn positions(&self, prefix: &str) -> Result<Vec<(InputId, Position)>> {
        self.check_not_rolled_back()?;
        let mut all = Entries::new();
        for segment in &self.ledger().segments {
            let entries = self.read_segment(segment).await?;
            let matching =
                entries.range(prefix.to_owned()..).take_while(|(input, _)| input.starts_with(prefix));
            all.extend(matching.map(|(input, position)| (input.clone(), position.clone())));
        }
        all.extend(self.live_positions(prefix)?.into_iter().map(|(input, live)| (input, live.position)));
        Ok(all.into_iter().filter_map(|(input, position)| Some((InputId(input), position?))).collect())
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
            let entries: Entries = idle.map(|(input, live)| (input, live.position)).collect();
            for input in entries.keys() {
                proposal.edits.remove(format!("{POSITION}{input}"));
            }
            self.add_segment(entries, proposal).await?;
        }
        for (input, moved) in advances.iter().filter_map(|it| live.get_key_value(&it.input.0)) {
            proposal.edits.set(format!("{POSITION}{input}"), moved)?;
        }
        Ok(())
    }

    async fn add_segment(&self, mut entries: Entries, proposal: &mut Proposal) -> Result<()> {
        let mut segments = self.ledger().segments.clone();
        while let Some(older) = segments.pop_if(|older| older.entries <= 2 * entries.len()) {
            for (input, position) in self.read_segment(&older).await?.iter() {
                entries.entry(input.clone()).or_insert_with(|| position.clone());
            }
        }
        if segments.is_empty() {
            entries.retain(|_, position| position.is_some());
        }
        let location = format!("{}/{}.json.zst", self.warehouse.segment_folder(self.uuid()), Uuid::now_v7());
        let bytes =
            to_compressed_json(&location, &SegmentFile { version: SEGMENT_VERSION, positions: &entries })?;
        segments.push(Segment { location: location.clone(), entries: entries.len() });
        proposal.files.push((location, bytes));
        proposal.edits.set(ledger::SEGMENTS, &segments)
    }

    fn live_positions(&self, prefix: &str) -> Result<BTreeMap<String, Live>> {
        let parse = |(key, json): (&String, &String)| {
            let input = key.strip_prefix(POSITION).filter(|input| input.starts_with(prefix))?;
            Some(ledger::parse_value(self.name(), key, json).map(|live| (input.to_owned(), live)))
        };
        self.metadata().properties().iter().filter_map(parse).collect()
    }

    async fn read_segment(&self, Segment { location, entries }: &Segment) -> Result<Arc<Entries>> {
        let cache = &self.warehouse.shared.segments;
        if let Some(cached) = cache.get(location) {
            return Ok(cached);
        }
        let bytes = self.storage().read(location).await?;
        let json = zstd::decode_all(&*bytes).map_err(|error| Error::damaged(location, error))?;
        let file: SegmentFile<Entries> = parse_versioned(location, &json, SEGMENT_VERSION)?;
        Ok(cache.insert(location, file.positions, *entries))
    }
}
