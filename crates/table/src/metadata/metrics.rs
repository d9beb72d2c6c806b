//! The column metrics of a manifest entry, which are gathered from a file's footer.
//!
//! Other engines skip files by them, so whatever is not certain is left out.
//!
//! They stay in Avro from manifest to manifest. In the iceberg crate's six hash maps they would take ten times the
//! memory, and most of the time that it takes to read or write a manifest.

use std::collections::HashMap;
use std::str::FromStr;

use iceberg::spec::{Datum, PrimitiveType, Schema};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::statistics::Statistics;
use serde::{Deserialize, Serialize};

use super::avro::{Container, Decoder, Layout, put_bytes, put_long};

/// The ids of the fields that hold them in a manifest, in the order of [`Metrics`].
const FIELD_IDS: [i64; 6] = [108, 109, 110, 137, 125, 128];
const SIZES: usize = 0;
const VALUES: usize = 1;
const NULLS: usize = 2;
const NANS: usize = 3;
const LOWER: usize = 4;
const UPPER: usize = 5;
const EMPTY_ARRAY: &[u8] = &[0];

/// Avro arrays of a column's id and its count or bound. One without items takes no bytes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Metrics([Box<[u8]>; 6]);

/// How much a manifest may tell about a column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    None,
    Counts,
    /// Also bounds, of at most so many characters or bytes.
    Truncate(usize),
    Full,
}

impl FromStr for Mode {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let length = || text.strip_prefix("truncate(")?.strip_suffix(')')?.parse().ok().filter(|&n| n > 0);
        match text {
            "none" => Ok(Self::None),
            "counts" => Ok(Self::Counts),
            "full" => Ok(Self::Full),
            _ => length().map(Self::Truncate).ok_or(()),
        }
    }
}

impl Mode {
    /// The bounds to store, as Iceberg spells them.
    fn bounds(self, (lower, upper): (Datum, Datum)) -> Option<(Vec<u8>, Vec<u8>)> {
        let (low, high) = (lower.to_bytes().ok()?.into_vec(), upper.to_bytes().ok()?.into_vec());
        match (self, lower.data_type()) {
            (Self::None | Self::Counts, _) => None,
            (Self::Truncate(length), PrimitiveType::String) => {
                let chars = |bytes| Some(str::from_utf8(bytes).ok()?.chars().collect());
                let (low, high) = truncated(chars(&low)?, chars(&high)?, length, |c| (c..=char::MAX).nth(1))?;
                Some((String::from_iter(low).into(), String::from_iter(high).into()))
            }
            (Self::Truncate(length), PrimitiveType::Binary) => {
                truncated(low, high, length, |b| b.checked_add(1))
            }
            _ => Some((low, high)),
        }
    }
}

/// Shorter bounds around the same values, if there are any.
fn truncated<T>(
    mut lower: Vec<T>,
    mut upper: Vec<T>,
    length: usize,
    successor: impl Fn(T) -> Option<T>,
) -> Option<(Vec<T>, Vec<T>)> {
    lower.truncate(length);
    if upper.len() > length {
        upper.truncate(length);
        let raised = std::iter::from_fn(|| upper.pop()).find_map(successor)?;
        upper.push(raised);
    }
    Some((lower, upper))
}

impl Metrics {
    /// `nans` and `modes` are by field id.
    pub(crate) fn of(
        footer: &ParquetMetaData,
        schema: &Schema,
        nans: &HashMap<i32, u64>,
        modes: &HashMap<i32, Mode>,
    ) -> Self {
        let (mut counts, mut limits): ([Vec<_>; 4], [Vec<_>; 2]) = Default::default();
        for (index, leaf) in footer.file_metadata().schema_descr().columns().iter().enumerate() {
            let id = leaf.self_type().get_basic_info().id();
            let chunks = || footer.row_groups().iter().map(|group| group.column(index));
            counts[SIZES].push((id, chunks().map(|chunk| chunk.compressed_size() as u64).sum::<u64>()));
            // Inside a list, Parquet's counts mix up empty lists and NULL items.
            let mode = modes.get(&id).copied().unwrap_or(Mode::Full);
            if leaf.max_rep_level() > 0 || mode == Mode::None {
                continue;
            }
            counts[VALUES].push((id, chunks().map(|chunk| chunk.num_values() as u64).sum()));
            counts[NULLS].extend(chunks().map(null_count).sum::<Option<u64>>().map(|count| (id, count)));
            counts[NANS].extend(nans.get(&id).map(|&count| (id, count)));
            let data_type = schema.field_by_id(id).and_then(|field| field.field_type.as_primitive_type());
            if let Some((lower, upper)) =
                data_type.and_then(|data_type| mode.bounds(bounds(chunks(), data_type)?))
            {
                limits[0].push((id, lower));
                limits[1].push((id, upper));
            }
        }
        let [sizes, values, nulls, nans] =
            counts.map(|list| array(&list, |avro, &n| put_long(avro, n as i64)));
        let [lower, upper] = limits.map(|list| array(&list, |avro, bound| put_bytes(avro, bound)));
        Self([sizes, values, nulls, nans, lower, upper])
    }

    /// Puts `new` in the place of the metrics of a manifest's entries, and returns those that were there.
    pub(super) fn exchange<'a>(
        manifest: &mut Container,
        new: impl Iterator<Item = &'a Self>,
    ) -> Option<Vec<Self>> {
        let (layout, all) = (manifest.layout()?, manifest.records.as_slice());
        let (mut input, mut output, mut copied, mut old) = (Decoder(all), Vec::new(), 0, Vec::new());
        for new in new.take(manifest.count) {
            let mut found = Self::default();
            input.skip(&layout, None, &mut |field, item, rest, length| {
                let Some(list) = FIELD_IDS.iter().position(|&id| id == field) else { return };
                let start = all.len() - rest.len();
                let Some(before) = all.get(copied..start) else { return };
                output.extend_from_slice(before);
                output.extend_from_slice(if new.0[list].is_empty() { EMPTY_ARRAY } else { &new.0[list] });
                copied = start + length;
                // Items of another shape than the spec gives them could not be copied to our manifests.
                let value = if list < LOWER { Layout::Long } else { Layout::Bytes };
                let is_pair = matches!(item, Layout::Record(fields)
                    if fields.iter().map(|(_, layout)| layout).eq([&Layout::Long, &value]));
                if is_pair && length > EMPTY_ARRAY.len() {
                    found.0[list] = rest[..length].into();
                }
            })?;
            old.push(found);
        }
        output.extend_from_slice(&all[copied..]);
        manifest.records = output;
        Some(old)
    }

    pub(crate) fn nulls(&self, field_id: i32) -> Option<u64> {
        self.find(NULLS, Decoder::long, |id| id == field_id)?.try_into().ok()
    }

    pub(crate) fn may_have_nans(&self, field_id: i32) -> bool {
        self.find(NANS, Decoder::long, |id| id == field_id) != Some(0)
    }

    /// A date's four bytes give none once its column has become a timestamp.
    pub(crate) fn bounds(&self, field_id: i32, data_type: &PrimitiveType) -> Option<(Datum, Datum)> {
        let bound = |list| {
            Datum::try_from_bytes(self.find(list, Decoder::bytes, |id| id == field_id)?, data_type.clone())
                .ok()
        };
        bound(LOWER).zip(bound(UPPER))
    }

    pub(crate) fn has_bounds(&self) -> bool {
        !(self.0[LOWER].is_empty() && self.0[UPPER].is_empty())
    }

    /// Whether the file holds any column with such an id.
    pub(crate) fn has_column(&self, is_wanted: impl Fn(i32) -> bool) -> bool {
        self.find(SIZES, Decoder::long, is_wanted).is_some()
    }

    /// The one thing that the file's footer does not say.
    pub(crate) fn only_nans(&self) -> Self {
        let mut only = Self::default();
        only.0[NANS].clone_from(&self.0[NANS]);
        only
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.iter().map(|list| list.len()).sum()
    }

    fn find<'a, T>(
        &'a self,
        list: usize,
        read: impl Fn(&mut Decoder<'a>) -> Option<T>,
        is_wanted: impl Fn(i32) -> bool,
    ) -> Option<T> {
        let mut found = None;
        Decoder(&self.0[list]).items(|item| {
            let (id, value) = (item.long()?.try_into().ok()?, read(item)?);
            found = is_wanted(id).then_some(value);
            found.is_none().then_some(())
        });
        found
    }
}

fn array<T>(items: &[(i32, T)], put: impl Fn(&mut Vec<u8>, &T)) -> Box<[u8]> {
    let mut avro = Vec::new();
    if !items.is_empty() {
        put_long(&mut avro, items.len() as i64);
        for (id, value) in items {
            put_long(&mut avro, (*id).into());
            put(&mut avro, value);
        }
        put_long(&mut avro, 0);
    }
    avro.into()
}

pub(crate) fn null_count(chunk: &ColumnChunkMetaData) -> Option<u64> {
    chunk.statistics()?.null_count_opt()
}

pub(crate) fn bounds<'a>(
    chunks: impl Iterator<Item = &'a ColumnChunkMetaData>,
    data_type: &PrimitiveType,
) -> Option<(Datum, Datum)> {
    let mut bounds: Option<(Datum, Datum)> = None;
    for chunk in chunks.filter(|chunk| null_count(chunk) != Some(chunk.num_values() as u64)) {
        let statistics = chunk.statistics()?;
        let min = datum(statistics.min_bytes_opt()?, statistics, data_type)?;
        let max = datum(statistics.max_bytes_opt()?, statistics, data_type)?;
        bounds = Some(match bounds {
            Some((lower, upper)) => {
                (if min < lower { min } else { lower }, if max > upper { max } else { upper })
            }
            None => (min, max),
        });
    }
    bounds
}

/// Parquet and Iceberg spell a bound alike, except that Iceberg's small decimals are big-endian too.
fn datum(bytes: &[u8], statistics: &Statistics, data_type: &PrimitiveType) -> Option<Datum> {
    let mut bytes = bytes.to_vec();
    if matches!(
        (data_type, statistics),
        (PrimitiveType::Decimal { .. }, Statistics::Int32(_) | Statistics::Int64(_))
    ) {
        bytes.reverse();
    }
    Datum::try_from_bytes(&bytes, data_type.clone()).ok().filter(|datum| !datum.is_nan())
}
