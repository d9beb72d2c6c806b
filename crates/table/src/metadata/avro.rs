//! As much of Avro as it takes to find a value among a file's bytes without decoding the others.

use std::collections::{BTreeMap, HashMap};

use apache_avro::Codec;
use serde_json::Value;

use crate::BoxError;

const MAGIC: &[u8] = b"Obj\x01";
const CODEC_KEY: &str = "avro.codec";
const SCHEMA_KEY: &str = "avro.schema";
const SYNC_BYTES: usize = 16;
/// What a snappy block ends with. The Avro crate panics on a shorter one.
const CHECKSUM_BYTES: usize = 4;
pub(super) const MALFORMED: &str = "it is not a whole Avro file, with a known codec";

/// A container file, uncompressed.
pub(super) struct Container {
    pub(super) header: BTreeMap<String, Vec<u8>>,
    pub(super) count: usize,
    pub(super) records: Vec<u8>,
    sync: Vec<u8>,
}

impl Container {
    pub(super) fn parse(file: &[u8]) -> Result<Self, BoxError> {
        Ok(Self::decode(file).ok_or(MALFORMED)?)
    }

    fn decode(file: &[u8]) -> Option<Self> {
        let (mut input, mut header) = (Decoder(file.strip_prefix(MAGIC)?), BTreeMap::new());
        input.items(|entry| {
            header.insert(str::from_utf8(entry.bytes()?).ok()?.to_owned(), entry.bytes()?.to_vec());
            Some(())
        })?;
        let codec = match header.remove(CODEC_KEY) {
            Some(name) => str::from_utf8(&name).ok()?.parse().ok()?,
            None => Codec::Null,
        };
        let (sync, mut count, mut records) = (input.take(SYNC_BYTES)?.to_vec(), 0_usize, Vec::new());
        while !input.0.is_empty() {
            count = count.checked_add(input.length()?)?;
            let mut block = input.bytes()?.to_vec();
            if input.take(SYNC_BYTES)? != sync
                || <&str>::from(codec) == "snappy" && block.len() < CHECKSUM_BYTES
            {
                return None;
            }
            codec.decompress(&mut block).ok()?;
            records.append(&mut block);
        }
        (count <= records.len()).then_some(Self { header, count, records, sync })
    }

    pub(super) fn layout(&self) -> Option<Layout> {
        Layout::of(&serde_json::from_slice(self.header.get(SCHEMA_KEY)?).ok()?, &mut HashMap::new())
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut file = MAGIC.to_vec();
        put_long(&mut file, self.header.len() as i64 + 1);
        let entries = self.header.iter().map(|(key, value)| (key.as_str(), value.as_slice()));
        for (key, value) in entries.chain([(CODEC_KEY, &b"null"[..])]) {
            put_bytes(&mut file, key.as_bytes());
            put_bytes(&mut file, value);
        }
        put_long(&mut file, 0);
        file.extend(&self.sync);
        if self.count > 0 {
            put_long(&mut file, self.count as i64);
            file.reserve_exact(self.records.len() + 2 * SYNC_BYTES);
            put_bytes(&mut file, &self.records);
            file.extend(&self.sync);
        }
        file
    }
}

/// How the values of a schema are encoded.
#[derive(Clone, PartialEq)]
pub(super) enum Layout {
    Fixed(usize),
    Long,
    Bytes,
    /// Each field has its id in Iceberg, if the schema gives one.
    Record(Vec<(Option<i64>, Layout)>),
    Array(Box<Layout>),
    Union(Vec<Layout>),
}

impl Layout {
    fn of(schema: &Value, named: &mut HashMap<String, Self>) -> Option<Self> {
        let unqualified = |name: &str| name.rsplit('.').next().unwrap_or(name).to_owned();
        if let Some(branches) = schema.as_array() {
            return branches.iter().map(|it| Self::of(it, named)).collect::<Option<_>>().map(Self::Union);
        }
        let kind = schema.get("type").unwrap_or(schema);
        let Some(kind) = kind.as_str() else { return Self::of(schema.get("type")?, named) };
        let layout = match kind {
            "null" => Self::Fixed(0),
            "boolean" => Self::Fixed(1),
            "float" => Self::Fixed(4),
            "double" => Self::Fixed(8),
            "fixed" => Self::Fixed(schema["size"].as_u64()?.try_into().ok()?),
            "int" | "long" | "enum" => Self::Long,
            "bytes" | "string" => Self::Bytes,
            "array" => Self::Array(Box::new(Self::of(&schema["items"], named)?)),
            "map" => {
                let entry = vec![(None, Self::Bytes), (None, Self::of(&schema["values"], named)?)];
                Self::Array(Box::new(Self::Record(entry)))
            }
            "record" => {
                let field =
                    |field: &Value| Some((field["field-id"].as_i64(), Self::of(&field["type"], named)?));
                Self::Record(schema["fields"].as_array()?.iter().map(field).collect::<Option<_>>()?)
            }
            name => return named.get(&unqualified(name)).cloned(),
        };
        named.extend(schema["name"].as_str().map(|name| (unqualified(name), layout.clone())));
        Some(layout)
    }
}

/// The bytes that are still to be read. Each method gives `None` if they are malformed.
pub(super) struct Decoder<'a>(pub(super) &'a [u8]);

impl<'a> Decoder<'a> {
    pub(super) fn long(&mut self) -> Option<i64> {
        let length = self.0.iter().take(10).position(|&byte| byte < 0x80)? + 1;
        let zigzag = self.take(length)?.iter().rfold(0, |number, byte| number << 7 | u64::from(byte & 0x7f));
        Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub(super) fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.length()?;
        self.take(length)
    }

    /// Has `read` read each item of an array.
    pub(super) fn items(&mut self, mut read: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        loop {
            match self.long()? {
                0 => return Some(()),
                count if count.unsigned_abs() > self.0.len() as u64 => return None,
                count => {
                    // The size of such a block follows its count.
                    if count < 0 {
                        self.long()?;
                    }
                    (0..count.unsigned_abs()).try_for_each(|_| read(self))?;
                }
            }
        }
    }

    /// Passes a value, which is in the field with the id `field`. `found` gets each array that is a field's value: the
    /// field's id, the layout of its items, what is left to read where it starts, and its length.
    pub(super) fn skip(
        &mut self,
        layout: &Layout,
        field: Option<i64>,
        found: &mut impl FnMut(i64, &Layout, &'a [u8], usize),
    ) -> Option<()> {
        match layout {
            Layout::Fixed(length) => self.take(*length).map(drop),
            Layout::Long => self.long().map(drop),
            Layout::Bytes => self.bytes().map(drop),
            Layout::Record(fields) => {
                fields.iter().try_for_each(|(id, layout)| self.skip(layout, *id, found))
            }
            Layout::Union(branches) => {
                let branch = branches.get(self.length()?)?;
                self.skip(branch, field, found)
            }
            Layout::Array(item) => {
                let start = self.0;
                self.items(|items| items.skip(item, None, found))?;
                field.inspect(|&id| found(id, item, start, start.len() - self.0.len()));
                Some(())
            }
        }
    }

    fn length(&mut self) -> Option<usize> {
        self.long()?.try_into().ok()
    }

    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }
}

pub(super) fn put_long(output: &mut Vec<u8>, number: i64) {
    varint(output, (number << 1 ^ number >> 63) as u64);
}

/// Seven bits to a byte, as both Avro and Parquet write a number.
pub(crate) fn varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(super) fn put_bytes(output: &mut Vec<u8>, bytes: &[u8]) {
    put_long(output, bytes.len() as i64);
    output.extend_from_slice(bytes);
}
