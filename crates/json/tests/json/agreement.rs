//! Generated input, valid and damaged, put to the oracle.

use arrow::array::Array;
use datafusion_pipes_json::Selection;
use fastrand::Rng;

use crate::generate;
use crate::oracle::{SERDE_DEPTH, check, paths, read_unchecked, records, split};

/// Mostly of one shape, so that what the scanner remembers of a record is both used and contradicted.
fn stream(rng: &mut Rng) -> Vec<Vec<u8>> {
    let usual = rng.u64(..);
    let text = |_| generate::json(if rng.u8(..3) > 0 { usual } else { rng.u64(..) }, rng).into_bytes();
    (0..70).map(text).collect()
}

#[test]
fn valid_records_give_the_values_that_serde_json_finds() {
    let (mut values, mut elements) = (0, 0);
    for seed in 0..120 {
        let rng = &mut Rng::with_seed(seed);
        let scanned = check(&records(&stream(rng), b"\n"), &generate::selection(rng), SERDE_DEPTH);
        assert_eq!(scanned.malformed, [], "seed {seed}");
        values += scanned.columns.iter().map(|column| column.len() - column.null_count()).sum::<usize>();
        elements += scanned.elements.map_or(0, |elements| elements.offsets[elements.offsets.len() - 1]);
    }
    assert!(values > 5000 && elements > 500, "too little was found: {values} values, {elements} elements");
}

#[test]
fn damaged_records_get_the_verdict_of_serde_json() {
    let mut malformed = 0;
    for seed in 1000..1200 {
        let rng = &mut Rng::with_seed(seed);
        let mut texts = stream(rng);
        for text in &mut texts {
            for _ in 0..rng.u8(..3) {
                generate::damage(text, rng);
            }
        }
        let separators: [&[u8]; 5] = [b"\n", b"", b"\"", b"1}]", b"\xff"];
        let records = records(&texts, separators[seed as usize % separators.len()]);
        let max_depth = if rng.bool() { SERDE_DEPTH } else { rng.usize(..5) };
        malformed += check(&records, &generate::selection(rng), max_depth).malformed.len();
    }
    assert!(malformed > 5000, "too little was damaged: {malformed}");
}

#[test]
fn every_short_text_of_number_characters_gets_the_verdict_of_serde_json() {
    let mut texts = vec![String::new()];
    for shortest in 0..5 {
        let longer = texts.iter().filter(|text| text.len() == shortest);
        let longer: Vec<_> =
            longer.flat_map(|text| "01-+.e".chars().map(move |c| format!("{text}{c}"))).collect();
        texts.extend(longer);
    }
    // A longer start moves the same endings across the edge of the eight bytes that are read at once.
    for start in ["", "1234", "-1.234"] {
        let texts: Vec<_> = texts.iter().map(|text| format!("[{start}{text}]       ")).collect();
        check(&records(&texts, b"\n"), &Selection::default(), SERDE_DEPTH);
    }
}

#[test]
fn every_byte_at_every_place_of_a_record_gets_the_verdict_of_serde_json() {
    let record = br#"{"a":[{"b":-1.5,"c":"x\n"},{"b":true,"c":{}}], "d": [null]}"#;
    let selection = Selection { paths: paths(&["d", "a[1].c"]), split: Some(split("a", &["b", "c"])) };
    for at in 0..record.len() {
        let mut texts = vec![record.to_vec(); 257];
        for (text, byte) in texts[1..].iter_mut().zip(0..=u8::MAX) {
            text[at] = byte;
        }
        check(&records(&texts, b"\n"), &selection, SERDE_DEPTH);
    }
}

#[test]
fn non_finite_numbers_and_lone_surrogates_are_valid() {
    let texts = [r#"{"a":NaN,"b":[Infinity,-Infinity]}"#, r#"{"\ud83d":"\ude00","a":-Infinity}"#, "NaN"];
    let selection =
        Selection { paths: paths(&["a", "b[1]", "\"\u{FFFD}\""]), split: Some(split("b", &[""])) };
    let scanned = check(&records(&texts, b"\n"), &selection, SERDE_DEPTH);
    assert_eq!((scanned.columns[0].value(0), scanned.columns[2].value(1)), ("NaN", r#""\ude00""#));
    assert_eq!(scanned.malformed, []);
}

#[test]
fn strings_may_end_anywhere_in_a_block_or_outlast_the_list_of_marks() {
    let contents =
        (0..200).map(|len| "x".repeat(len)).chain((200..700).step_by(7).map(|len| r#"\""#.repeat(len)));
    let texts: Vec<_> =
        contents.map(|content| format!(r#"{{"{content}":"{content}","a":"{content}\\"}}"#)).collect();
    let selection = Selection { paths: paths(&["a", "xxx"]), split: None };
    assert_eq!(check(&records(&texts, b""), &selection, SERDE_DEPTH).malformed, []);
}

#[test]
fn text_that_is_not_json_can_be_read_without_a_panic_or_invalid_utf8() {
    let rng = &mut Rng::with_seed(7);
    for shape in 0..1500 {
        let mut text = generate::json(shape, rng).into_bytes();
        generate::damage(&mut text, rng);
        read_unchecked(&String::from_utf8_lossy(&text));
    }
    for text in ["", "\"", "\"é", "[\"\\é", "{é:é}", "[1,,2]", "{\"a\"}", "\"\\ud800é\"", "[\"\\"] {
        read_unchecked(text);
    }
}
