//! Oversized records, and memory that does not grow with the input.

use std::io::{self, Cursor, Read as _};

use datafusion_pipes_source::{Input, Limits, ReadOptions};

use crate::support::{Read, Sample, gzip, held_bytes};

const LIMITS: Limits = Limits { chunk_bytes: 1000, max_record_bytes: 100, max_decompressed_bytes: 10_000 };

#[test]
fn an_oversized_record_is_refused_and_its_neighbours_load() {
    let cases = [
        ("{\"a\":1}\n{\"a\":\"", "\"}\n{\"a\":2}\n", 2, [1, 3]),
        ("{\"a\":1}\n{\n \"a\":\"", "\"\n}\n{\"a\":2}\n", 2, [1, 5]),
        ("[\n1,\n[\"", "\"],\n2]", 3, [2, 4]),
        ("a,b\n1,2\n3,\"x\n", "\"\n4,5\n", 3, [2, 5]),
    ];
    let options = ReadOptions { limits: LIMITS, ..ReadOptions::default() };
    for (before, after, line, lines) in cases {
        for size in [101, 2_000_000] {
            let text = Cursor::new(before).chain(io::repeat(b'x').take(size)).chain(Cursor::new(after));
            let read =
                Read::all(Input::from_reader("-", Box::new(text)).open(None, &options).unwrap()).unwrap();
            assert_eq!(read.lines(), lines, "{before:?}");
            let refusals = read.refusals();
            assert_eq!(refusals.len(), 1);
            assert!(
                refusals[0].starts_with(&format!("{line}: the record is larger than the limit of 100 bytes"))
            );
            assert!(read.chunks.iter().all(|chunk| held_bytes(chunk) < 20_000));
        }
    }
}

#[test]
fn an_oversized_line_with_a_long_gap_is_framed_the_same_in_any_chunk() {
    let mut sample =
        Sample::new("data", format!("{{}}\n{{\"{}\"{}:3}}\n{{}}\n", "a".repeat(200), "\0".repeat(5000)));
    sample.limits = LIMITS;
    let in_pieces = sample.read();
    sample.limits.chunk_bytes = 1 << 20;
    assert_eq!(
        (in_pieces.records(), in_pieces.refusals()),
        (sample.read().records(), sample.read().refusals())
    );
}

#[test]
fn a_record_of_exactly_the_limit_loads() {
    let mut sample = Sample::new("data", format!("{{\"a\":\"{}\"}}\n", "x".repeat(92)).repeat(2));
    sample.limits = LIMITS;
    assert_eq!(sample.read().lines(), [1, 2]);
}

#[test]
fn a_one_line_array_larger_than_any_limit_is_streamed() {
    let element = format!("\"{}\",", "x".repeat(97));
    let mut sample = Sample::new("data", format!("[{}0]", element.repeat(100_000)));
    sample.limits.max_record_bytes = 100;
    let read = sample.read();
    assert_eq!(read.chunks.iter().map(|chunk| chunk.data.len()).sum::<usize>(), 100_001);
    assert!(read.chunks.iter().all(|chunk| chunk.data.byte_len() <= 5 << 20));
}

#[test]
fn decompression_stops_at_the_limit() {
    let mut sample = Sample::new("data.gz", gzip("{}\n".repeat(10_000)));
    sample.limits = LIMITS;
    assert!(sample.error().contains("raise pipes.max_decompressed_bytes"));
}
