//! Compression, text encodings, and formats that cannot be loaded.

use crate::support::{Sample, gzip, records};

const TEXT: &str = "{\"name\":\"Zoë 猜 🙂\"}\r\n{\"name\":\"Bo\"}\r\n";

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[test]
fn every_encoding_gives_the_same_records() {
    for text in [TEXT, "name,n\nZoë,1\n"] {
        let (start, end) = text.as_bytes().split_at(9);
        let zstd = |bytes: &[u8]| zstd::encode_all(bytes, 1).unwrap();
        let marked = format!("\u{FEFF}{text}");
        let encodings = [
            gzip(text),
            [gzip(start), gzip(end)].concat(),
            gzip(gzip(text)),
            zstd(text.as_bytes()),
            [zstd(start), zstd(end)].concat(),
            utf16(text, u16::to_le_bytes),
            utf16(text, u16::to_be_bytes),
            utf16(&marked, u16::to_le_bytes),
            gzip(utf16(&marked, u16::to_be_bytes)),
        ];
        for bytes in encodings {
            let read = Sample::new("data", &bytes).read();
            assert_eq!((read.records(), read.stored_bytes), (records(text), bytes.len() as u64));
        }
    }
}

#[test]
fn a_cut_off_archive_gives_its_whole_records_and_then_an_error() {
    let lines: Vec<_> = (0..20_000).map(|id| format!("{{\"id\":{id}}}\n")).collect();
    let whole = gzip(lines.concat());
    let sample = Sample::new("data.gz", &whole[..whole.len() / 2]);
    let mut reader = sample.open(None).unwrap();
    let first = reader.next_chunk().unwrap().unwrap();
    assert!(reader.next_chunk().unwrap_err().to_string().contains("gzip data is cut off"));

    sample.write(whole);
    assert_eq!(first.data.len() + sample.resume(Some(first.end())).unwrap().records().len(), lines.len());
}

#[test]
fn other_formats_are_named() {
    let mut tar = b"data.json".to_vec();
    tar.resize(257, 0);
    tar.extend(b"ustar\x0000");
    let cases: [(&[u8], &str); 10] = [
        (b"PK\x03\x04\x14\0\0\0data.json", "zip archive"),
        (b"PK\x03\x04\x14\0\0\0[Content_Types].xml", "Excel workbook"),
        (&gzip(tar), "tar archive"),
        (b"Obj\x01\x04\x16avro.schema", "Avro"),
        (b"BZh91AY&SY", "bzip2"),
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
