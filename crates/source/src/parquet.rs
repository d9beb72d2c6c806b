//! Renders a Parquet file as NDJSON: one object a row, keyed by column name.
//!
//! Decimals are exact numbers, times are ISO 8601, binary is hexadecimal and NULL is `null`.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray, Float64Array, MapArray, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::RowGroupMetaData;

/// Batches are sized to hold about this much, going by the file's average row.
const BATCH_BYTES: u64 = 1 << 20;

pub(crate) struct JsonLines {
    batches: ParquetRecordBatchReader,
    text: Cursor<Vec<u8>>,
    rows_read: u64,
    rows: u64,
    size: u64,
    /// The share of the file's size that the rows read so far stand for.
    progress: Arc<AtomicU64>,
}

impl JsonLines {
    pub(crate) fn new(file: File, progress: Arc<AtomicU64>) -> io::Result<Self> {
        let size = file.metadata()?.len();
        let builder = ParquetRecordBatchReaderBuilder::try_new(file).map_err(damaged)?;
        let metadata = builder.metadata();
        // The reader would panic on these.
        let mut columns = metadata.row_groups().iter().flat_map(RowGroupMetaData::columns);
        if columns.any(|it| {
            it.dictionary_page_offset().unwrap_or(it.data_page_offset()).min(it.compressed_size()) < 0
        }) {
            return Err(damaged("a column has a negative offset or size"));
        }
        let rows = metadata.file_metadata().num_rows().max(1) as u64;
        let bytes = metadata.row_groups().iter().map(|group| group.total_byte_size() as u64);
        let row_bytes = bytes.fold(0, u64::saturating_add) / rows;
        let batch_rows = (BATCH_BYTES / row_bytes.max(1)).clamp(1, 1024);
        let batches = builder.with_batch_size(batch_rows as usize).build().map_err(damaged)?;
        Ok(Self { batches, text: Cursor::default(), rows_read: 0, rows, size, progress })
    }

    fn render(&mut self, rows: &StructArray) -> Result<(), ArrowError> {
        let options =
            EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Lossless));
        let field = Arc::new(Field::new("", rows.data_type().clone(), false));
        let mut encoder = make_encoder(&field, rows, &options)?;
        self.text.set_position(0);
        let text = self.text.get_mut();
        text.clear();
        for row in 0..rows.len() {
            encoder.encode(row, text);
            text.push(b'\n');
        }
        self.rows_read += rows.len() as u64;
        let share = u128::from(self.size) * u128::from(self.rows_read) / u128::from(self.rows);
        self.progress.store(share as u64, Ordering::Relaxed);
        Ok(())
    }
}

impl Read for JsonLines {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.text.position() == self.text.get_ref().len() as u64
            && let Some(batch) = self.batches.next()
        {
            self.render(&batch.map_err(damaged)?.into()).map_err(io::Error::other)?;
        }
        self.text.read(buffer)
    }
}

fn damaged(error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("its Parquet data is damaged or cut off ({error})"))
}

/// Covers what Arrow's own encoders lose (NaN and the infinities) or refuse (keys that are not text).
#[derive(Debug)]
struct Lossless;

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder + 'a> = if array.data_type().is_floating() {
            let wide = cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
            Box::new(Floats { wide, finite: make_encoder(field, array, &STOCK)? })
        } else if let Some(map) = array.as_map_opt() {
            let keys = make_encoder(field, map.keys(), options)?;
            Box::new(Maps { map, keys, values: make_encoder(field, map.values(), options)? })
        } else {
            return Ok(None);
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

static STOCK: LazyLock<EncoderOptions> = LazyLock::new(EncoderOptions::default);

struct Floats<'a> {
    wide: Float64Array,
    finite: NullableEncoder<'a>,
}

impl Encoder for Floats<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        match self.wide.value(row) {
            f64::INFINITY => out.extend_from_slice(br#""inf""#),
            f64::NEG_INFINITY => out.extend_from_slice(br#""-inf""#),
            value if value.is_nan() => out.extend_from_slice(br#""NaN""#),
            _ => self.finite.encode(row, out),
        }
    }
}

struct Maps<'a> {
    map: &'a MapArray,
    keys: NullableEncoder<'a>,
    values: NullableEncoder<'a>,
}

impl Encoder for Maps<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let offsets = self.map.value_offsets();
        out.push(b'{');
        for (position, entry) in (offsets[row] as usize..offsets[row + 1] as usize).enumerate() {
            if position > 0 {
                out.push(b',');
            }
            let start = out.len();
            self.keys.encode(entry, out);
            if out.get(start) != Some(&b'"') {
                let key = serde_json::Value::from(String::from_utf8_lossy(&out.split_off(start)));
                out.extend_from_slice(key.to_string().as_bytes());
            }
            out.push(b':');
            if self.values.is_null(entry) {
                out.extend_from_slice(b"null");
            } else {
                self.values.encode(entry, out);
            }
        }
        out.push(b'}');
    }
}
