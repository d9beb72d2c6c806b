//! Encodes columns that Parquet stores as `INT32`, `INT64` or `DOUBLE`.
//!
//! Values are held as `i64`, a double by its bits, and encoded a page at a time: through the dictionary while that
//! pays, and otherwise plain. Deltas would often be smaller, but Iceberg's vectorized Spark reader long refused them.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use foldhash::HashMap;
use parquet::basic::{Encoding, Type};
use parquet::errors::Result;
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescPtr;

use super::chunk::Chunk;
use super::dictionary::{Id, Size, Trial};
use super::{Compressor, EncodedChunk, Encoder, PAGE_ROWS, bits, present};

/// How many values go through the dictionary between two looks at whether it pays.
const TRIAL_STRIDE: usize = 2048;

pub(super) struct NumberEncoder {
    chunk: Chunk,
    physical: Type,
    open_page: Vec<i64>,
    /// `None` once it is given up.
    dictionary: Option<Dictionary>,
    trial: Trial,
    /// The least and greatest value in the pages without a dictionary, and in the dictionary once it is complete.
    bounds: Option<(i64, i64)>,
}

#[derive(Default)]
struct Dictionary {
    ids: HashMap<i64, Id>,
    values: Vec<i64>,
}

impl NumberEncoder {
    pub(super) fn new(column: ColumnDescPtr) -> Self {
        Self {
            physical: column.physical_type(),
            chunk: Chunk::new(column),
            open_page: Vec::new(),
            dictionary: Some(Dictionary::default()),
            trial: Trial::default(),
            bounds: None,
        }
    }

    fn end_page(&mut self, compressor: &mut Compressor) -> Result<()> {
        if let Some((ids, entries)) = self.page_as_ids() {
            self.chunk.end_page(Encoding::RLE_DICTIONARY, compressor, |out| bits::ids(out, &ids, entries))?;
        } else {
            self.complete_dictionary(compressor)?;
            self.end_page_without_dictionary(compressor)?;
        }
        self.open_page.clear();
        Ok(())
    }

    /// The open page as ids, and the length of the dictionary; `None` if the dictionary should be given up.
    fn page_as_ids(&mut self) -> Option<(Vec<Id>, usize)> {
        let (dictionary, page) = (self.dictionary.as_mut()?, &self.open_page);
        let is_first = self.chunk.is_on_first_page();
        let (entries_before, mut ids) = (dictionary.values.len(), vec![0; page.len()]);
        let pays = page.chunks(TRIAL_STRIDE).zip(ids.chunks_mut(TRIAL_STRIDE)).all(|(values, ids)| {
            dictionary.intern(values, ids).is_some() && self.trial.passes(ids, dictionary.size())
        });
        if !pays || is_first && dictionary.size().saves_little(page.len()) {
            dictionary.values.truncate(entries_before);
            return None;
        }
        Some((ids, dictionary.values.len()))
    }

    fn complete_dictionary(&mut self, compressor: &mut Compressor) -> Result<()> {
        let Some(Dictionary { values, .. }) = self.dictionary.take() else { return Ok(()) };
        if self.chunk.is_on_first_page() {
            return Ok(());
        }
        self.bounds = bounds(self.physical, &values);
        self.chunk.set_dictionary(values.len(), compressor, |out| plain(out, self.physical, &values))
    }

    fn end_page_without_dictionary(&mut self, compressor: &mut Compressor) -> Result<()> {
        let (physical, page) = (self.physical, &self.open_page);
        let page_bounds = bounds(physical, page);
        let extremes: Vec<i64> =
            self.bounds.into_iter().chain(page_bounds).flat_map(<[i64; 2]>::from).collect();
        self.bounds = bounds(physical, &extremes);
        self.chunk.end_page(Encoding::PLAIN, compressor, |out| plain(out, physical, page))
    }
}

impl Encoder for NumberEncoder {
    fn write(&mut self, array: &ArrayRef, compressor: &mut Compressor) -> Result<()> {
        let (data, nulls, rows) = (array.to_data(), array.nulls(), array.len());
        match array.data_type() {
            DataType::Int32 | DataType::Date32 => {
                self.open_page.extend(
                    present(&data.buffer::<i32>(0)[..rows], nulls).iter().map(|&value| i64::from(value)),
                );
            }
            DataType::Decimal128(..) => {
                self.open_page.extend(
                    present(&data.buffer::<i128>(0)[..rows], nulls).iter().map(|&value| value as i64),
                );
            }
            _ => self.open_page.extend_from_slice(&present(&data.buffer::<i64>(0)[..rows], nulls)),
        }
        self.chunk.add_rows(rows, nulls);
        if self.chunk.open_rows() >= PAGE_ROWS { self.end_page(compressor) } else { Ok(()) }
    }

    fn compressed_bytes(&self) -> usize {
        self.chunk.compressed_bytes
    }

    fn memory_size(&self) -> usize {
        let dictionary = self.dictionary.as_ref().map_or(0, |dictionary| {
            dictionary.size().bytes + dictionary.ids.capacity() * size_of::<(i64, Id)>()
        });
        self.chunk.memory_size() + self.open_page.capacity() * size_of::<i64>() + dictionary
    }

    fn finish(mut self: Box<Self>, compressor: &mut Compressor) -> Result<EncodedChunk> {
        self.end_page(compressor)?;
        self.complete_dictionary(compressor)?;
        let ((min, max), nulls) = (self.bounds.unzip(), Some(self.chunk.nulls));
        let statistics = match self.physical {
            Type::INT32 => {
                Statistics::int32(min.map(|min| min as i32), max.map(|max| max as i32), None, nulls, false)
            }
            Type::DOUBLE => {
                // Parquet wants a bound of zero to cover both zeros.
                let bound = |bits: i64, zero: f64| if double(bits) == 0.0 { zero } else { double(bits) };
                let (min, max) = (min.map(|min| bound(min, -0.0)), max.map(|max| bound(max, 0.0)));
                Statistics::double(min, max, None, nulls, false)
            }
            _ => Statistics::int64(min, max, None, nulls, false),
        };
        self.chunk.finish(statistics, compressor)
    }
}

impl Dictionary {
    fn size(&self) -> Size {
        Size { entries: self.values.len(), bytes: size_of_val(self.values.as_slice()) }
    }

    /// Sets the id of each value; `None` if they do not all fit.
    fn intern(&mut self, values: &[i64], ids: &mut [Id]) -> Option<()> {
        let mut previous = None;
        for (&value, slot) in values.iter().zip(ids) {
            *slot = match previous {
                Some((repeated, id)) if repeated == value => id,
                _ => self.ids.get(&value).copied().or_else(|| self.insert(value))?,
            };
            previous = Some((value, *slot));
        }
        Some(())
    }

    #[cold]
    fn insert(&mut self, value: i64) -> Option<Id> {
        let id = self.size().has_room_for(size_of::<i64>()).then_some(self.values.len() as Id)?;
        self.ids.insert(value, id);
        self.values.push(value);
        Some(id)
    }
}

fn plain(out: &mut Vec<u8>, physical: Type, values: &[i64]) {
    if physical == Type::INT32 {
        out.extend(values.iter().flat_map(|&value| (value as i32).to_le_bytes()));
    } else {
        out.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    }
}

/// The least and the greatest value, leaving out NaN.
fn bounds(physical: Type, values: &[i64]) -> Option<(i64, i64)> {
    if physical == Type::DOUBLE {
        let widen = |(min, max): (f64, f64), &bits| (min.min(double(bits)), max.max(double(bits)));
        let (min, max) = values.iter().fold((f64::INFINITY, f64::NEG_INFINITY), widen);
        return (min <= max).then_some((min.to_bits() as i64, max.to_bits() as i64));
    }
    let (min, max) =
        values.iter().fold((i64::MAX, i64::MIN), |(min, max), &value| (min.min(value), max.max(value)));
    (min <= max).then_some((min, max))
}

fn double(bits: i64) -> f64 {
    f64::from_bits(bits as u64)
}
