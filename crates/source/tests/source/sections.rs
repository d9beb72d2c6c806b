//! Reading a file in sections. That they add up to the file is shown in `cutting`.

use datafusion_pipes_source::Section;

use crate::support::{Sample, gzip};

const TEXT: &str = "{\"n\":1}\n{\"n\":2}\n{\"n\":3}\n{\"n\":4}\n";

/// A file with a section for each record but the first.
fn surveyed() -> (Sample, Vec<Section>) {
    let mut sample = Sample::new("data.json", TEXT);
    sample.limits.chunk_bytes = 1;
    let sections = sample.open(None).unwrap().survey(1).unwrap().sections;
    assert_eq!(sections.len(), 3);
    (sample, sections)
}

#[test]
fn a_section_notices_a_change_since_the_survey() {
    let (sample, sections) = surveyed();
    for changed in [TEXT.replace('3', "9"), TEXT.replace('3', "33"), TEXT[..16].to_owned()] {
        sample.write(changed);
        assert_eq!(sample.section(&sections[0]).unwrap().records(), ["{\"n\":2}"]);
        let error = sample.section(&sections[1]).unwrap_err().to_string();
        assert!(error.contains("it changed while it was being loaded"), "{error}");
    }
}

#[test]
fn the_last_section_leaves_what_was_appended_since_the_survey() {
    let (mut sample, sections) = surveyed();
    sample.append("{\"n\":5}\n");
    sample.limits.chunk_bytes = 1 << 20;
    let last = sample.section(&sections[2]).unwrap();
    assert_eq!(last.records(), ["{\"n\":4}"]);
    assert_eq!(sample.resume(last.end()).unwrap().records(), ["{\"n\":5}"]);
}

#[test]
fn only_plain_text_can_be_cut() {
    let utf16: Vec<u8> = "\u{FEFF}{}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let is_plain = |bytes: &[u8]| Sample::new("data", bytes).elsewhere().is_plain(&<_>::default()).unwrap();
    assert_eq!([TEXT.as_bytes(), &gzip(TEXT), &utf16].map(is_plain), [true, false, false]);
}
