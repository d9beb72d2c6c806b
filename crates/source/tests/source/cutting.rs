//! The same records come out however the bytes are cut into chunks, and wherever reading resumes.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::{Read, Sample};

fn value(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..if depth == 0 { 3 } else { 6 }) {
        0 => json!(rng.i16(..)),
        1 => json!(rng.choice(["", "}{", "} {", "a\"b\\", "[é,]", "line\nbreak"])),
        2 => json!(rng.bool()),
        3 => (0..rng.u8(..4)).map(|_| value(rng, depth - 1)).collect(),
        _ => object(rng, depth - 1),
    }
}

fn object(rng: &mut Rng, depth: u8) -> Value {
    (0..rng.u8(..4)).map(|key| (format!("k{key}"), value(rng, depth))).collect()
}

/// Records, and a file that holds them.
fn json_file(rng: &mut Rng) -> (Vec<Value>, Vec<u8>) {
    let values: Vec<_> = (0..rng.u8(2..12)).map(|_| object(rng, 3)).collect();
    let (is_array, style) = (rng.u8(..3) == 0, rng.u8(..4));
    let mut text = String::from(if is_array { "[" } else { "" });
    for (index, value) in values.iter().enumerate() {
        text += if is_array && index > 0 { "," } else { "" };
        text += rng.choice(["\n", "\n", "\n", "\r\n", "\r", "", " ", "\n\n  "]).unwrap();
        let pretty = format!("{value:#}");
        text += &match style {
            0 => pretty,
            1 => pretty.replace("  ", ""),
            _ => value.to_string(),
        };
    }
    text += if is_array { "]" } else { rng.choice(["", "\n"]).unwrap() };
    (values, text.into_bytes())
}

fn csv_file(rng: &mut Rng) -> Vec<u8> {
    let fields = ["", "x", " é ", "\"a,b\"", "\"a\r\nb\"", "\"\"\"\"", "a rather long value that goes on"];
    let mut text = String::new();
    for _ in 0..rng.u8(1..12) {
        text += rng.choice(["\n", "\r\n", "\r", "\n\n"]).unwrap();
        text += &[(); 3].map(|()| rng.choice(fields).unwrap()).join(",");
    }
    text.into_bytes()
}

fn damage(rng: &mut Rng, text: &mut Vec<u8>) {
    for _ in 0..rng.u8(..4) {
        let at = rng.usize(..=text.len());
        if rng.bool() {
            text.drain(at..text.len().min(at + rng.usize(1..20)));
        } else {
            text.insert(at, *rng.choice(b"{}[]\",:\\\n\r \xEF").unwrap());
        }
    }
}

fn contents(read: &Read) -> (Vec<String>, Vec<u64>, Vec<String>) {
    (read.records(), read.lines(), read.refusals())
}

fn assert_sections_agree(sample: &Sample, bytes: u64, whole: &Read, shown: &str) {
    let mut parts = Read::all(sample.open(None).unwrap().head(bytes)).unwrap();
    let survey = sample.open(None).unwrap().survey(bytes).unwrap();
    for section in &survey.sections {
        assert_eq!(parts.end(), Some(section.start()), "{shown}");
        assert_eq!(
            parts.chunks.iter().map(|chunk| chunk.data.len() as u64).sum::<u64>(),
            section.records_before(),
            "{shown}"
        );
        parts
            .chunks
            .extend(sample.section(section).unwrap_or_else(|error| panic!("{shown}: {error}")).chunks);
    }
    assert_eq!(contents(&parts), contents(whole), "{shown}");
    assert_eq!((parts.end(), survey.account), (whole.end(), whole.account), "{shown}");
}

fn assert_cuts_agree(rng: &mut Rng, name: &str, text: &[u8]) {
    let shown = text.escape_ascii();
    let mut sample = Sample::new(name, text);
    sample.limits.max_record_bytes = rng.choice([40, 1 << 20]).unwrap();
    let Ok(whole) = sample.resume(None) else { return };

    sample.limits.chunk_bytes = rng.usize(1..60);
    let mut pieces = sample.read();
    assert_eq!(contents(&pieces), contents(&whole), "{shown}");
    assert_eq!((pieces.end(), pieces.account), (whole.end(), whole.account), "{shown}");
    assert!(pieces.chunks.is_sorted_by(|earlier, later| earlier.end().offset() < later.end().offset()));

    assert_sections_agree(&sample, rng.u64(1..80), &whole, &shown.to_string());

    pieces.chunks.truncate(rng.usize(..=pieces.chunks.len()));
    if let Some(last) = pieces.chunks.pop() {
        pieces.chunks.extend(last.cut_before_line(rng.u64(1..40)).unwrap());
    }
    let rest = sample.resume(pieces.end()).unwrap();
    pieces.chunks.extend(rest.chunks);
    assert_eq!(contents(&pieces), contents(&whole), "{shown}");
    assert_eq!((pieces.end(), rest.account.unfinished), (whole.end(), whole.account.unfinished), "{shown}");
}

#[test]
fn valid_json_gives_back_its_values() {
    for seed in 0..1000 {
        let (values, text) = json_file(&mut Rng::with_seed(seed));
        let records = Sample::new("data", &text).read().records();
        let parsed: Vec<Value> = records.iter().filter_map(|record| record.parse().ok()).collect();
        assert_eq!((records.len(), parsed), (values.len(), values), "{}", text.escape_ascii());
    }
}

#[test]
fn json_is_framed_the_same_however_it_is_cut() {
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let (_, mut text) = json_file(&mut rng);
        damage(&mut rng, &mut text);
        assert_cuts_agree(&mut rng, "data.json", &text);
    }
}

#[test]
fn csv_is_framed_the_same_however_it_is_cut() {
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let mut rows = csv_file(&mut rng);
        damage(&mut rng, &mut rows);
        assert_cuts_agree(&mut rng, "data.csv", &[b"a,b,c\n", rows.as_slice()].concat());
    }
}
