//! A random table, written in a random ordinary dialect, loads equal or is refused with the option that it needs.

use std::sync::Arc;

use chrono::NaiveDate;
use datafusion_pipes::datafusion::arrow::array::{
    ArrayRef, BooleanArray, Date32Array, Decimal128Array, Int64Array, RecordBatch, StringArray,
};
use fastrand::Rng;
use parquet::arrow::ArrowWriter;
use serde_json::{Map, Value, json};

use crate::fixture::Fixture;
use crate::ingesting::gzip;

const COLUMNS: [&str; 5] = ["id", "full_name", "unit_price", "due_day", "paid"];
const NAMES: [&str; 10] =
    ["Zoë", "", "Lee, Al", "a;b", "say \"hi\"", "two\nlines", " padded ", "12\" pipe", "a|b", "\\N"];

struct Row {
    id: i64,
    name: Option<&'static str>,
    thousandths: Option<i64>,
    day: Option<NaiveDate>,
    paid: Option<bool>,
}

fn table(rng: &mut Rng) -> Vec<Row> {
    let first_day = NaiveDate::from_ymd_opt(1995, 1, 1).unwrap();
    let count = rng.i64(1..9);
    let row = |id| {
        let mut is_set = || rng.u8(..5) > 0;
        let set = [is_set(), is_set(), is_set(), is_set()];
        let largest = 10_i64.pow(rng.u32(2..11));
        Row {
            id,
            name: rng.choice(NAMES).filter(|_| set[0]),
            thousandths: set[1].then_some(rng.i64(-largest..largest)),
            day: set[2].then_some(first_day + chrono::Days::new(rng.u64(..20_000))),
            paid: set[3].then_some(rng.bool()),
        }
    };
    (1..=count).map(row).collect()
}

/// How values are written as text.
struct Spelling {
    /// For `chrono`, and the option that says the same.
    date: (&'static str, &'static str),
    mark: &'static str,
    thousands: &'static str,
    truth: [&'static str; 2],
}

impl Spelling {
    const SQL: Self = Self { date: ("%F", "AUTO"), mark: ".", thousands: "", truth: ["false", "true"] };

    fn random(rng: &mut Rng) -> Self {
        let dates = [
            ("%F", "AUTO"),
            ("%Y/%m/%d", "AUTO"),
            ("%Y%m%d", "AUTO"),
            ("%b %-d, %Y", "AUTO"),
            ("%d-%b-%y", "AUTO"),
            ("%-d.%-m.%Y", "DD.MM.YYYY"),
            ("%d/%m/%Y", "DD/MM/YYYY"),
            ("%d-%m-%Y", "DD-MM-YYYY"),
            ("%-m/%-d/%y", "MM/DD/YY"),
        ];
        let numbers = [(".", ""), (".", ","), (".", "'"), (",", ""), (",", " "), (",", ".")];
        let (mark, thousands) = rng.choice(numbers).unwrap();
        let truth = rng.choice([["false", "true"], ["FALSE", "TRUE"], ["0", "1"], ["no", "yes"]]).unwrap();
        Self { date: rng.choice(dates).unwrap(), mark, thousands, truth }
    }

    fn cells(&self, row: &Row) -> [Option<String>; 5] {
        let price = |thousandths: i64| {
            let whole = (thousandths.abs() / 1000).to_string().into_bytes();
            let groups: Vec<_> = whole.rchunks(3).rev().map(String::from_utf8_lossy).collect();
            let sign = if thousandths < 0 { "-" } else { "" };
            format!("{sign}{}{}{:03}", groups.join(self.thousands), self.mark, thousandths.abs() % 1000)
        };
        [
            Some(row.id.to_string()),
            row.name.map(str::to_owned),
            row.thousandths.map(price),
            row.day.map(|day| day.format(self.date.0).to_string()),
            row.paid.map(|paid| self.truth[usize::from(paid)].to_owned()),
        ]
    }
}

fn csv(rng: &mut Rng, rows: &[Row], spelling: &Spelling, separator: &str) -> String {
    let (quotes_all, null) = (rng.u8(..4) == 0, rng.choice(["", "", "\\N"]).unwrap());
    let (padding, end) = (if rng.u8(..4) == 0 { " " } else { "" }, rng.choice(["\n", "\r\n", "\r"]).unwrap());
    let mut order = [0, 1, 2, 3, 4];
    rng.shuffle(&mut order);
    let line = |cells: [Option<String>; 5]| {
        let cell = |column: usize| match cells[column].as_deref() {
            None if quotes_all && column != 1 => "\"\"".to_owned(),
            None => null.to_owned(),
            Some(text)
                if quotes_all
                    || text.contains(['"', '\n', '\\'])
                    || text.contains(separator)
                    || text.is_empty()
                    || text.trim() != text =>
            {
                format!("\"{}\"", text.replace('"', "\"\""))
            }
            Some(text) => text.to_owned(),
        };
        order.map(cell).join(&format!("{separator}{padding}"))
    };
    let styles: [fn(&str) -> String; 3] = [str::to_owned, str::to_uppercase, |name| name.replace('_', " ")];
    let header = line(COLUMNS.map(rng.choice(styles).unwrap()).map(Some));
    let titles = rng.choice([&[][..], &[], &["Sales, 2031"], &["id;7", "", "Exported,,,"]]).unwrap();
    let mut lines: Vec<_> = titles.iter().map(ToString::to_string).chain([header.clone()]).collect();
    for row in rows {
        lines.extend([String::new(), separator.repeat(4), header.clone()].into_iter().nth(rng.usize(..20)));
        lines.push(line(spelling.cells(row)));
    }
    lines.join(end) + rng.choice(["", end]).unwrap()
}

fn json(rng: &mut Rng, rows: &[Row], spelling: &Spelling) -> String {
    let (is_pretty, omits_nulls, is_upper) = (rng.bool(), rng.bool(), rng.bool());
    let record = |row| {
        let members =
            COLUMNS.into_iter().zip(spelling.cells(row)).filter(|(_, it)| it.is_some() || !omits_nulls);
        let key = |name: &str| if is_upper { name.to_uppercase() } else { name.to_owned() };
        let object = Value::from(members.map(|(name, cell)| (key(name), json!(cell))).collect::<Map<_, _>>());
        if is_pretty { format!("{object:#}") } else { object.to_string() }
    };
    let layouts =
        [("", "\n", "\n"), ("", "\r\n", ""), ("", "", ""), ("[", ",", "]"), ("[\n", ",\n", "\n]\n")];
    let (start, between, end) = rng.choice(layouts).unwrap();
    format!("{start}{}{end}", rows.iter().map(record).collect::<Vec<_>>().join(between))
}

/// Some columns are written as text.
fn batch(rng: &mut Rng, rows: &[Row], spelling: &Spelling) -> RecordBatch {
    let prices: Decimal128Array = rows.iter().map(|row| row.thousandths.map(i128::from)).collect();
    let typed: [ArrayRef; 5] = [
        Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.id))),
        Arc::new(rows.iter().map(|row| row.name).collect::<StringArray>()),
        Arc::new(prices.with_precision_and_scale(20, 3).unwrap()),
        Arc::new(rows.iter().map(|row| row.day.map(|day| day.to_epoch_days())).collect::<Date32Array>()),
        Arc::new(rows.iter().map(|row| row.paid).collect::<BooleanArray>()),
    ];
    let text = |at: usize| rows.iter().map(|row| spelling.cells(row)[at].clone()).collect::<StringArray>();
    let column =
        |(at, typed): (usize, ArrayRef)| (COLUMNS[at], if rng.bool() { typed } else { Arc::new(text(at)) });
    RecordBatch::try_from_iter(typed.into_iter().enumerate().map(column)).unwrap()
}

pub(crate) fn parquet(batch: &RecordBatch) -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

fn encoded(rng: &mut Rng, text: &str) -> Vec<u8> {
    let marked = format!("\u{FEFF}{text}");
    match rng.u8(..6) {
        0 => marked.into_bytes(),
        1 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        2 => gzip(text),
        _ => text.into(),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_loads_equal_or_is_refused_with_its_cause() {
    let columns = "id INT, full_name STRING, unit_price NUMBER(20,3), due_day DATE, paid BOOLEAN";
    let (fixture, mut refusals) = (Fixture::new().await, 0);
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let (rows, format) = (table(rng), rng.u8(..4));
        let separator = rng.choice([",", ";", "\t", "|"]).unwrap();
        let spelling = Spelling::random(rng);
        let text =
            if format < 2 { csv(rng, &rows, &spelling, separator) } else { json(rng, &rows, &spelling) };
        let bytes = if format == 3 { parquet(&batch(rng, &rows, &spelling)) } else { encoded(rng, &text) };
        let (name, shown) = (seed.to_string(), format!("seed {seed}:\n{text}"));

        fixture.run(&format!("CREATE OR REPLACE TABLE t ({columns})")).await;
        let report = match fixture.load_file("t-STREAMING", (&name, bytes), &[]).await {
            Ok(report) => report,
            Err(error) => {
                let error = error.to_string();
                assert!(
                    error.contains("set DATE_FORMAT") || error.contains("set DECIMAL_MARK"),
                    "{shown}\n{error}"
                );
                refusals += 1;
                let options = [("DATE_FORMAT", spelling.date.1), ("DECIMAL_MARK", spelling.mark)];
                fixture.load_file("t-STREAMING", (&name, ""), &options).await.unwrap()
            }
        };
        assert_eq!(report.first_rejected, [], "{shown}");
        let cell = |cell: Option<String>| cell.unwrap_or_else(|| "NULL".to_owned());
        let expected: Vec<_> = rows.iter().map(|row| Spelling::SQL.cells(row).map(cell).to_vec()).collect();
        assert_eq!(fixture.query("SELECT * FROM t ORDER BY id").await.unwrap(), expected, "{shown}");
    }
    assert!((1..40).contains(&refusals), "{refusals}");
}
