//! Finds the header and the separator of a CSV file by the names that the pipe wants, and names the columns.

use std::collections::{HashMap, HashSet};

use datafusion_pipes_json::frame::BYTE_ORDER_MARK;
use serde::{Deserialize, Serialize};

use super::split::{End, Splitter, Syntax};
use super::{ENCODING_REMEDY, line_length};
use crate::error::Cause;
use crate::options::{FileFormat, ReadOptions, Wanted};

/// In order of preference. A file with one column gets the first, which its values are least likely to hold.
const SEPARATORS: [u8; 4] = [b'\t', b';', b',', b'|'];
/// How many lines below the best row so far are searched for a better one.
pub(crate) const LOOK_AHEAD_LINES: usize = 64;
const MAX_COLUMNS: usize = 1 << 16;
/// How many of the wanted names a message lists.
const SHOWN_NAMES: usize = 8;

/// What was found. A bookmark keeps it, so that a file is read the same way after it has grown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Dialect {
    pub(super) separator: u8,
    /// Where the header starts or, without one, the first row. Anything before it is a title.
    pub(crate) header: usize,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) headerless: bool,
}

/// The columns of a file.
pub(super) struct Header {
    /// As written, but each different from the others. `None` for a column with no name.
    pub(super) written: Vec<Option<String>>,
    /// By position, the wanted names that are spelled otherwise in the file.
    pub(super) renamed: HashMap<usize, String>,
    /// The text of the header, which is empty if there is none.
    pub(super) text: Vec<u8>,
}

/// A line that has something on it.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    /// From 0, counting the empty ones too.
    pub(super) number: usize,
    pub(super) start: usize,
    pub(super) text: &'a [u8],
}

pub(super) fn lines(head: &[u8]) -> impl Iterator<Item = Line<'_>> {
    let mut start = if head.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
    let all = (0..).map_while(move |number| {
        let rest = head.get(start..)?;
        let line = Line { number, start, text: &rest[..line_length(rest).unwrap_or(rest.len())] };
        start += line.text.len() + if rest[line.text.len()..].starts_with(b"\r\n") { 2 } else { 1 };
        Some(line)
    });
    all.filter(|line| line.text.iter().any(|byte| !byte.is_ascii_whitespace() && !SEPARATORS.contains(byte)))
}

struct Search<'a> {
    head: &'a [u8],
    wanted: &'a Wanted,
    names: HashSet<String>,
    splitters: Vec<Splitter>,
}

impl Dialect {
    /// `head` is the start of the file. `is_csv` says that its name or an option calls it CSV.
    pub(crate) fn find(head: &[u8], options: &ReadOptions, is_csv: bool) -> Result<Self, Cause> {
        let ReadOptions { format, wanted, .. } = options;
        // Excel's way to declare the separator.
        let declared = lines(head).next().and_then(|line| match line.text {
            [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', separator] if separator.is_ascii() => {
                Some(*separator)
            }
            _ => None,
        });
        let separators = format.separator.or(declared).map_or(SEPARATORS.to_vec(), |given| vec![given]);
        let splitter = |separator| Splitter::new(Syntax::new(separator, format), MAX_COLUMNS);
        let names = wanted.names.iter().map(|name| loose(name, false)).collect();
        let mut search =
            Search { head, wanted, names, splitters: separators.into_iter().map(splitter).collect() };

        let all = || lines(head).skip(usize::from(declared.is_some()));
        let rows = || all().skip_while(|line| line.number < format.skip_header);
        let skipped = all().take_while(|line| line.number < format.skip_header);
        let found = match format.parse_header {
            Some(false) => None,
            Some(true) if wanted.takes_others => search.most_names(rows().take(1)),
            Some(true) => search.most_names(rows().take(1)).or_else(|| search.most_names(rows())),
            // In Snowflake, SKIP_HEADER = 1 is how one says that there is a header.
            None => search
                .most_names(skipped)
                .into_iter()
                .chain(search.most_names(rows()))
                .max_by_key(|it| it.merit),
        };
        if let Some(Candidate { dialect, .. }) = found {
            return Ok(dialect);
        }
        let headerless = format.parse_header.map_or(format.skip_header > 0, |parses| !parses);
        match rows().next() {
            Some(first) if headerless => search.without_header(first),
            Some(first) if wanted.takes_others => search.first_row(first, format, is_csv),
            Some(_) => Err(Cause::Unsupported(search.not_found())),
            None => Ok(Self { separator: b',', header: head.len(), headerless }),
        }
    }

    pub(super) fn header(self, head: &[u8], options: &ReadOptions) -> Result<Header, Cause> {
        let (text, wanted) = (head.get(self.header..).unwrap_or_default(), &options.wanted);
        let mut splitter = Splitter::new(Syntax::new(self.separator, &options.format), MAX_COLUMNS);
        let length = match splitter.split(text) {
            End::Line(length) => length,
            End::Text => text.len(),
            _ => {
                return Err(Cause::Unsupported(format!(
                    "its first CSV row cannot be split: {}",
                    super::decoder::BAD_QUOTES
                )));
            }
        };
        if self.headerless {
            let given = |at: usize| wanted.names.get(at).filter(|_| wanted.are_columns).cloned();
            let width = if wanted.are_columns { wanted.names.len() } else { MAX_COLUMNS };
            let written =
                (0..splitter.cells.len().min(width)).map(|at| given(at).or_else(|| Some(unnamed(at))));
            return Ok(Header { written: written.collect(), renamed: HashMap::new(), text: Vec::new() });
        }
        let cells = splitter.contents(text).map(str::from_utf8).collect::<Result<Vec<_>, _>>();
        let cells = cells
            .map_err(|_| Cause::Unsupported(format!("its CSV header is not UTF-8; {ENCODING_REMEDY}")))?;
        let written = distinct(&cells);
        Ok(Header { renamed: renamed(&written, wanted)?, written, text: text[..length].to_vec() })
    }
}

/// What stands for the name of the column `at` a position.
pub(super) fn unnamed(at: usize) -> String {
    format!("column_{}", at + 1)
}

/// A row that holds some of the wanted names.
#[derive(Clone, Copy)]
struct Candidate {
    /// How many it holds, and whether it has no number or date.
    merit: (usize, bool),
    dialect: Dialect,
}

impl Search<'_> {
    /// The first of `lines` that holds the most wanted names, if any holds one.
    fn most_names<'a>(&mut self, lines: impl Iterator<Item = Line<'a>>) -> Option<Candidate> {
        let (mut best, mut last_line, mut previous) = (None::<Candidate>, usize::MAX, None::<Line>);
        let merit = |best: Option<Candidate>| best.map_or((0, true), |best| best.merit);
        for line in lines {
            if line.number > last_line || merit(best) == (self.names.len(), true) {
                break;
            }
            let above = previous.replace(line).filter(|above| above.number + 1 == line.number);
            for (most_cells, at) in self.by_frequency(line) {
                if (most_cells, true) > merit(best)
                    && let Some(found) = self.candidate(at, line, above).filter(|it| it.merit > merit(best))
                {
                    (best, last_line) = (Some(found), line.number + LOOK_AHEAD_LINES);
                }
            }
        }
        best
    }

    /// The row at `line` as one splitter sees it, unless it is more likely data in which a value happens to be a name.
    fn candidate(&mut self, at: usize, line: Line, above: Option<Line>) -> Option<Candidate> {
        let mut cells_of = |line: Line| {
            let (splitter, text) = (&mut self.splitters[at], &self.head[line.start..]);
            splitter.split(text);
            let filled = splitter.contents(text).filter(|cell| !cell.is_empty());
            filled.map(|cell| String::from_utf8_lossy(cell).into_owned()).collect::<Vec<_>>()
        };
        let cells = cells_of(line);
        let names: HashSet<_> =
            cells.iter().map(|it| loose(it, false)).filter(|it| self.names.contains(it)).collect();
        let names = Some(names.len()).filter(|&names| names > 0)?;
        let has_value = names < cells.len() && cells.iter().any(|cell| (self.wanted.is_value)(cell));
        let is_sure = names == self.names.len() && (names > 1 || !self.wanted.takes_others && !has_value);
        let is_doubtful = !is_sure && (has_value || names * 2 <= cells.len());
        let is_data = is_doubtful && above.is_some_and(|above| cells_of(above).len() >= cells.len());
        (!is_data).then(|| Candidate { merit: (names, !has_value), dialect: self.dialect(at, line, false) })
    }

    /// How many cells each splitter can make of `line`, most first, and its position.
    fn by_frequency(&self, line: Line) -> Vec<(usize, usize)> {
        let cells = |it: &Splitter| 1 + memchr::memchr_iter(it.syntax.separator, line.text).count();
        let mut counts: Vec<_> = self.splitters.iter().map(cells).zip(0..).collect();
        counts.sort_by_key(|(cells, _)| std::cmp::Reverse(*cells));
        counts
    }

    /// Splits the row at `line` every way. Returns the splitter that gives the `best` number of cells.
    fn choose<K: Ord>(&mut self, line: Line, best: impl Fn(usize) -> K) -> usize {
        let text = &self.head[line.start..];
        let width = |it: &mut Splitter| match it.split(text) {
            End::Line(_) | End::Text => it.cells.len(),
            _ => 0,
        };
        let widths: Vec<_> = self.splitters.iter_mut().map(width).collect();
        (0..widths.len()).rev().max_by_key(|&at| best(widths[at])).unwrap_or_default()
    }

    fn dialect(&self, splitter: usize, line: Line, headerless: bool) -> Dialect {
        Dialect { separator: self.splitters[splitter].syntax.separator, header: line.start, headerless }
    }

    fn first_row(&mut self, line: Line, format: &FileFormat, is_csv: bool) -> Result<Dialect, Cause> {
        let at = self.choose(line, |cells| cells);
        let splitter = &self.splitters[at];
        let mut cells = splitter.contents(&self.head[line.start..]).map(String::from_utf8_lossy);
        match cells.find(|cell| format.parse_header.is_none() && (self.wanted.is_value)(cell)) {
            Some(value) => Err(Cause::Unsupported(format!(
                "its first CSV row holds {value:?}, so it may not be a header; set PARSE_HEADER to TRUE or FALSE, \
                 and SKIP_HEADER to the number of any title lines"
            ))),
            None if splitter.cells.len() > 1 || is_csv => Ok(self.dialect(at, line, false)),
            None => Err(Cause::Unsupported(
                "it is neither JSON nor CSV with commas, semicolons, tabs or bars in its first row; \
                 set TYPE = CSV for one column, FIELD_DELIMITER for another separator, or SKIP_HEADER for titles"
                    .to_owned(),
            )),
        }
    }

    fn without_header(&mut self, line: Line) -> Result<Dialect, Cause> {
        let columns = Some(self.wanted.names.len()).filter(|_| self.wanted.are_columns);
        let at = self.choose(line, |cells| (Some(cells) == columns, cells));
        let splitter = &self.splitters[at];
        let has_more =
            |columns| splitter.contents(&self.head[line.start..]).skip(columns).any(|it| !it.is_empty());
        match (columns, splitter.cells.len()) {
            (Some(columns), cells) if cells < columns || has_more(columns) => {
                Err(Cause::Unsupported(format!(
                    "without a header its fields fill the {columns} columns in order, but its first row has {cells}; \
                 check FIELD_DELIMITER and SKIP_HEADER, or select $1:column_1 and so on in a pipe"
                )))
            }
            _ => Ok(self.dialect(at, line, true)),
        }
    }

    fn not_found(&self) -> String {
        let names = &self.wanted.names;
        let more = if names.len() > SHOWN_NAMES { ", ..." } else { "" };
        format!(
            "it is not JSON, and has no CSV header: none of its first rows holds a name that the pipe reads ({}{more}); \
             set PARSE_HEADER = FALSE if it has none, or check FIELD_DELIMITER, ENCODING and SKIP_HEADER",
            names[..names.len().min(SHOWN_NAMES)].join(", ")
        )
    }
}

/// What is left of a name without its blanks, `_`, `-` and, unless it counts, its case.
fn loose(name: &str, keeps_case: bool) -> String {
    let kept = name.chars().filter(|char| !char.is_whitespace() && !matches!(char, '_' | '-'));
    if keeps_case { kept.collect() } else { kept.flat_map(char::to_lowercase).collect() }
}

/// Numbers the names that are repeated.
fn distinct(cells: &[&str]) -> Vec<Option<String>> {
    let (mut taken, mut untried) = (HashSet::new(), HashMap::new());
    let names = cells.iter().map(|text| text.trim()).map(|name| {
        // A name goes on from its last number, or many equal ones would take quadratic time.
        let numbers = untried.entry(name).or_insert(2..=MAX_COLUMNS + 1);
        let numbered = numbers.map(|number| format!("{name}_{number}"));
        let mut choices = [name.to_owned()].into_iter().chain(numbered);
        if name.is_empty() { None } else { choices.find(|choice| taken.insert(choice.clone())) }
    });
    names.collect()
}

/// Gives each wanted name that no column has exactly to the one column that has it loosely.
fn renamed(written: &[Option<String>], wanted: &Wanted) -> Result<HashMap<usize, String>, Cause> {
    let mut missing: HashSet<&String> = wanted.names.iter().collect();
    let mut spare: HashMap<String, Vec<(usize, &String)>> = HashMap::new();
    for (at, name) in written.iter().enumerate().filter_map(|(at, name)| Some((at, name.as_ref()?))) {
        if !missing.remove(name) {
            spare.entry(loose(name, wanted.is_case_sensitive)).or_default().push((at, name));
        }
    }
    let mut renamed = HashMap::new();
    for name in wanted.names.iter().filter(|name| missing.contains(name)) {
        let rivals = match spare.get(&loose(name, wanted.is_case_sensitive)).map(Vec::as_slice) {
            // A query may try several spellings, of which the first then gets the column.
            Some([(at, _)]) if !wanted.are_columns && renamed.contains_key(at) => None,
            Some([(at, column)]) => renamed.insert(*at, name.clone()).map(|other| {
                format!("its column {column:?} could be either {other} or {name}; spell it exactly as one")
            }),
            Some([(_, one), (_, other), ..]) => Some(format!(
                "its columns {one:?} and {other:?} both match {name}, and neither exactly; rename one"
            )),
            _ => None,
        };
        if let Some(reason) = rivals {
            return Err(Cause::Unsupported(format!("its CSV header is ambiguous: {reason}")));
        }
    }
    Ok(renamed)
}
