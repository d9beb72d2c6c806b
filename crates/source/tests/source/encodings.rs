//! Compression, text encodings, and formats that cannot be loaded.

use std::io::{Cursor, Write};

use crate::support::{Sample, gzip, records};

const TEXT: &str = "{\"name\":\"Zoë 猜 🙂\"}\r\n{\"name\":\"Bo\"}\r\n";

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

type Compress = fn(&[u8]) -> Vec<u8>;

/// Each format but zip may have several members or frames.
const CODECS: [Compress; 6] = [
    |bytes| gzip(bytes),
    |bytes| {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        encoder.include_checksum(true).and_then(|()| encoder.write_all(bytes)).unwrap();
        encoder.finish().unwrap()
    },
    |bytes| {
        let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    },
    |bytes| liblzma::encode_all(bytes, 1).unwrap(),
    |bytes| {
        let info = lz4_flex::frame::FrameInfo::new().content_checksum(true);
        let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(info, Vec::new());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    },
    |bytes| {
        let mut encoder = snap::write::FrameEncoder::new(Vec::new());
        encoder.write_all(bytes).unwrap();
        encoder.into_inner().unwrap()
    },
];

fn zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn every_encoding_gives_the_same_records() {
    for text in [TEXT, "name,n\nZoë,1\n"] {
        let (start, end) = text.as_bytes().split_at(9);
        let marked = format!("\u{FEFF}{text}");
        let encodings = [
            gzip(gzip(text)),
            zip(&[("__MACOSX/._data", b"x"), ("data", text.as_bytes())]),
            utf16(&marked, u16::to_le_bytes),
            gzip(utf16(&marked, u16::to_be_bytes)),
        ];
        let compressed = CODECS.iter().flat_map(|it| [it(text.as_bytes()), [it(start), it(end)].concat()]);
        for bytes in compressed.chain(encodings) {
            let read = Sample::new("data", &bytes).read();
            assert_eq!((read.records(), read.stored_bytes), (records(text), bytes.len() as u64));
        }
    }
}

#[test]
fn utf16_without_its_mark_must_be_declared() {
    let sample = Sample::new("data", utf16(TEXT, u16::to_be_bytes));
    assert!(sample.error().contains("set ENCODING"));
    assert_eq!(sample.with(&[("encoding", "UTF16BE")]).read().records(), records(TEXT));
}

#[test]
fn damaged_compressed_data_gives_no_record() {
    let text = (0..3000).map(|id| format!("{{\"id\":{id}}}\n")).collect::<Vec<_>>().concat().into_bytes();
    let zipped = zip(&[("data", &text)]);
    for whole in CODECS.iter().map(|codec| codec(&text)).chain([zipped]) {
        let flipped = (1..20).map(|part| {
            let mut bytes = whole.clone();
            bytes[whole.len() * part / 20] ^= 1;
            bytes
        });
        for bytes in flipped.chain([4, 8, whole.len() / 2].map(|cut| whole[..whole.len() - cut].to_vec())) {
            let mut sample = Sample::new("data", bytes);
            sample.limits.chunk_bytes = 100;
            // A bit that changes no value need not be noticed.
            if sample.open(None).is_ok() {
                assert_eq!(sample.read().records(), records(&text));
            }
        }
    }
}

#[test]
fn a_compressed_file_too_large_to_keep_is_verified_too() {
    let line = format!("{{\"a\":\"{}\"}}\n", "x".repeat(100_000));
    let mut bytes = CODECS[1](line.repeat(200).as_bytes());
    assert_eq!(Sample::new("data", &bytes).read().lines().len(), 200);
    *bytes.last_mut().unwrap() ^= 1;
    assert!(Sample::new("data", &bytes).open(None).is_err_and(|it| it.to_string().contains("checksum")));
}

#[test]
fn other_formats_are_named() {
    let mut tar = b"data.json".to_vec();
    tar.resize(257, 0);
    tar.extend(b"ustar\x0000");
    let cases: [(&[u8], &str); 10] = [
        (&zip(&[("a", b"{}"), ("b", b"{}")]), "zip archive of 2 files"),
        (b"PK\x03\x04\x14\0\0\0[Content_Types].xml", "Excel workbook"),
        (&gzip(tar), "tar archive"),
        (b"Obj\x01\x04\x16avro.schema", "Avro"),
        (b"BZh91AY&SY", "bzip2 data is cut off"),
        (b"\x89PNG\r\n\x1A\n", "an image"),
        (b"<?xml version=\"1.0\"?>\n<rows/>", "XML"),
        (b"<html><body>Not found, sorry</body></html>", "HTML"),
        (b"\xFF\xFE\0\0{\0\0\0", "UTF-32"),
        (b"\x01\x02\x03\0\0\x07\x99\x01", "binary data"),
    ];
    for (bytes, name) in cases {
        let error = Sample::new("data.json", bytes).error();
        assert!(error.contains(name) && error.contains("data.json"), "{error}");
    }
}

#[test]
fn an_empty_file_has_no_records() {
    for text in ["", "\n\n", "\u{FEFF}"] {
        assert!(Sample::new("data.csv", text).read().chunks.is_empty());
    }
}
