//! Files that are read again after they grew, changed or shrank.

use datafusion_pipes_source::Error;

use crate::support::{Sample, gzip};

#[test]
fn a_grown_file_gives_its_tail() {
    let cases = [
        ("{\"a\":1}\n", "{\"a\":2}\n", "{\"a\":2}", 2),
        ("{\"a\":1}", "\r\n{\"a\":2}", "{\"a\":2}", 2),
        ("{\"a\":1}", "{\"a\":2}", "{\"a\":2}", 1),
        ("12", "\n3\n", "3", 2),
        ("[\n1,\n", "2\n]", "2", 3),
        ("a,b\n1,2", "\n3,4\n", r#"{"a":"3","b":"4"}"#, 3),
    ];
    for (start, tail, record, line) in cases {
        let sample = Sample::new("data", start);
        let first = sample.read();
        assert!(sample.resume(first.end()).unwrap().chunks.is_empty());

        sample.append(tail);
        let second = sample.resume(first.end()).unwrap();
        assert_eq!((second.records(), second.lines()), (vec![record.to_owned()], vec![line]), "{start:?}");
        assert!(second.end().unwrap().offset() > first.end().unwrap().offset());
    }
}

#[test]
fn a_gzip_file_grows_by_members() {
    let sample = Sample::new("data.gz", gzip("{\"a\":1}\n"));
    let first = sample.read();
    sample.append(gzip("{\"a\":2}\n"));
    assert_eq!(sample.resume(first.end()).unwrap().records(), ["{\"a\":2}"]);
}

#[test]
fn a_record_still_being_written_waits_for_its_end() {
    let cases = [
        ("{\"a\":0}\n", "{\"a\":\"x\",\"b\":[1,{}]}", "\n"),
        ("{\"a\":0}\n", "{\n  \"a\": [\n    1\n  ]\n}", "\n"),
        ("[\n{\"a\":0},\n", "{\"a\":\"x\"}", "]"),
        ("a,b\n1,2\n", "\"x\ny\",\"z\"", "\n"),
    ];
    for (start, record, end) in cases {
        let whole = Sample::new("data", format!("{start}{record}{end}")).read();
        // A CSV row that stops after its last separator is whole as it stands.
        for cut in (1..record.len()).filter(|&cut| !record[..cut].ends_with("y\",")) {
            let sample = Sample::new("data", format!("{start}{}", &record[..cut]));
            let first = sample.read();
            assert_eq!(first.account.unfinished, Some((whole.lines()[1], cut as u64)));

            sample.append(format!("{}{end}", &record[cut..]));
            let second = sample.resume(first.end()).unwrap();
            assert_eq!([first.records(), second.records()].concat(), whole.records());
        }
    }
}

#[test]
fn a_change_anywhere_in_the_loaded_part_is_noticed() {
    let text = "{\"a\":1}\n".repeat(100_000);
    let sample = Sample::new("data", &text);
    let read = sample.read();
    let edited = |at: usize| format!("{}2{}", &text[..at], &text[at + 1..]);
    for changed in [edited(5), edited(400_005), edited(text.len() - 3), text[8..].to_owned(), String::new()] {
        sample.write(changed);
        assert!(matches!(sample.resume(read.end()), Err(Error::Changed { .. })));
    }
}

#[test]
fn a_loaded_last_line_that_goes_on_is_a_change() {
    for start in ["1\n23", "a,b\n1,23"] {
        let sample = Sample::new("data", start);
        let read = sample.read();
        sample.append("4\n");
        assert!(matches!(sample.resume(read.end()), Err(Error::Changed { .. })));
    }
}

#[test]
fn a_load_cut_before_a_bad_line_resumes_once_it_is_mended() {
    let sample = Sample::new("data", "{\"a\":1}\n{\"a\":2}\n{\"a\" 3}\n{\"a\":4}\n");
    let chunk = &sample.read().chunks[0];
    assert!(chunk.cut_before_line(1).unwrap().is_none());
    let cut = chunk.cut_before_line(3).unwrap().unwrap();
    assert_eq!(cut.data.len(), 2);

    sample.write("{\"a\":1}\n{\"a\":2}\n{\"a\":3}\n{\"a\":4}\n");
    assert_eq!(sample.resume(Some(cut.end())).unwrap().lines(), [3, 4]);
}
