//! Finds where the records go on after a damaged one, where no line start shows it.
//!
//! Quotes and brackets cannot be trusted after damage, so the search tries each `{` and follows the *chain* of valid
//! objects that starts there. A chain that ends as a nested value does is passed over. In any other, an object is a
//! record if it stands where no nested value could, or else if it has the keys of a record. What stays in doubt is
//! rejected with the damaged record.
//!
//! Earlier records are never consulted, so reading that resumes here finds the same end.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::collections::VecDeque;
use std::ops::Range;

use super::parts::Parts;
use super::verdict::{Start, Verdict};
use super::window::{Edge, Keys, NeedsMore, Probe, Token, Window};
use crate::scan::Skipper;

/// How far the search goes between looks at the scan, which may end the record long before the next `{`.
const STEP_BYTES: usize = 64;
/// How many earlier chains the search may go back to. Bounds how often a byte is read again.
const MAX_CHAINS: usize = 8;
/// A chain is not followed further once so many objects have come after one that is placed as a record.
const ENOUGH_OBJECTS: usize = 1000;
/// So many objects run together are records even inside an open array. Fewer may only have lost a comma.
const ENOUGH_SEAMS: usize = 4;

/// What is wrong with a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Damage {
    /// The grammar fails here.
    Fault(usize),
    /// A valid value ends here, but the record goes on.
    Surplus(usize),
    /// A valid value ends here, and is a record if the rest of its line holds others.
    Garbage(usize),
    /// The record never ends.
    CutOff,
    /// It has not ended yet, and may be valid.
    Unproven,
}

/// Valid objects with only blanks and commas between them.
#[derive(Default)]
struct Chain {
    /// Those that may be records.
    objects: Vec<Object>,
    /// How many meet the one before on a line, without a comma.
    seams: usize,
    /// It lasts to the end of the array, the line or the window.
    is_last: bool,
    end: usize,
}

struct Object {
    span: Range<usize>,
    /// The last byte before it that is not blank.
    after: u8,
    before_comma: bool,
    before_seam: bool,
    /// It stands where only a record could.
    is_placed: bool,
}

struct Search<'a> {
    window: Window<'a>,
    start: Start,
    damage: Damage,
    /// The indentation of the record and of its members, if it is pretty-printed.
    pretty: Option<(usize, usize)>,
    /// How much of the record is valid.
    valid: usize,
    /// The keys in that part.
    keys: OnceCell<Keys>,
    /// How many `[` are open, without regard to quotes.
    arrays: usize,
    skipper: &'a mut Skipper,
}

/// Judges the damaged record that starts `window`.
#[cold]
pub(super) fn search(
    window: Window,
    start: Start,
    margin: usize,
    damage: Damage,
    skipper: &mut Skipper,
) -> Verdict {
    let (from, valid) = match damage {
        Damage::Fault(at) => (0, at),
        Damage::Surplus(end) | Damage::Garbage(end) => (end, end),
        Damage::CutOff | Damage::Unproven => (0, window.text.len()),
    };
    let has_member = window.text[0] == b'{' && window.text[..valid].contains(&b':');
    let members = window.member_indent(0).filter(|&indent| has_member && indent > margin);
    let pretty = members.map(|members| (margin, members));
    let mut search =
        Search { window, start, damage, pretty, valid, keys: OnceCell::new(), arrays: 0, skipper };
    search.run(from, margin).unwrap_or(Verdict::Wait)
}

impl Search<'_> {
    /// Tries each `{` from `at` on, until a record is found or the scan has ended this one.
    fn run(&mut self, mut at: usize, margin: usize) -> Result<Verdict, NeedsMore> {
        let (window, text) = (self.window, self.window.text);
        let mut parts = Parts::new(window, self.start, margin, self.pretty.map(|(_, members)| members));
        let (mut chains, mut ends_in_object) = (VecDeque::new(), false);
        loop {
            let step = &text[at..text.len().min(at + STEP_BYTES)];
            let brace = memchr::memchr(b'{', step).filter(|_| !ends_in_object);
            for &byte in &step[..brace.unwrap_or(step.len())] {
                self.arrays =
                    (self.arrays + usize::from(byte == b'[')).saturating_sub(usize::from(byte == b']'));
            }
            at += brace.map_or(step.len(), |brace| brace + 1);
            if let Some(end) = parts.advance(at)? {
                return Ok(Verdict::Ends(end));
            }
            if step.is_empty() {
                return self.at_edge(&parts, ends_in_object);
            }
            if brace.is_none() || at == 1 {
                continue;
            }
            match self.probe(at - 1)? {
                Probe::Valid(end) => {
                    let chain = self.follow(at - 1..end)?;
                    at = chain.end;
                    if let Some(end) = self.choose(&chains, &chain) {
                        return Ok(Verdict::Ends(end));
                    }
                    if !chain.objects.is_empty() {
                        chains.drain(..chains.len().saturating_sub(MAX_CHAINS));
                        chains.push_back(chain);
                    }
                }
                // An object that is still being written. In a record without a fault, it is one of the nested ones.
                Probe::Open if self.valid < text.len() => ends_in_object = true,
                Probe::Open | Probe::Fault(_) | Probe::TooDeep => {}
            }
        }
    }

    /// No record follows in the window. One that is known to be damaged is over if it ends as the input should.
    fn at_edge(&self, parts: &Parts, ends_in_object: bool) -> Result<Verdict, NeedsMore> {
        let (window, joined) = (self.window, parts.joined);
        window.check_edge()?;
        let filled = window.before(window.text.len());
        let is_over = matches!(self.damage, Damage::Fault(_) | Damage::Surplus(_)) && !ends_in_object;
        Ok(match (window.edge, self.start, filled) {
            (Edge::Limit, ..) => joined.map_or(Verdict::Scan, Verdict::Ends),
            (_, Start::Element, [_, .., b']']) if is_over => {
                Verdict::Ends(window.before(filled.len() - 1).len())
            }
            (_, Start::MidLine, [.., b'}']) if is_over => Verdict::Ends(filled.len()),
            (Edge::Nothing, ..) if joined.is_some() => Verdict::Ends(filled.len()),
            _ if joined.is_some() || self.damage == Damage::Unproven => {
                parts.finish().map_or(Verdict::Wait, Verdict::Ends)
            }
            _ => Verdict::Scan,
        })
    }

    fn probe(&mut self, start: usize) -> Result<Probe, NeedsMore> {
        let probe = self.window.probe(self.skipper, start);
        if matches!(probe, Probe::Open) {
            self.window.check_edge()?;
        }
        Ok(probe)
    }

    /// The chain that starts with the valid object at `span`.
    fn follow(&mut self, mut span: Range<usize>) -> Result<Chain, NeedsMore> {
        let (window, in_array) = (self.window, self.start == Start::Element);
        let opening = window.before(span.start).last().copied();
        let is_seam =
            |object: usize| window.before(object).last() == Some(&b'}') && window.indent(object).is_none();
        let mut chain = Chain { seams: is_seam(span.start).into(), ..Chain::default() };
        let mut since_placed = 0;
        loop {
            let next = window.next(span.clone(), true);
            let before_seam = next.token == Token::Object && is_seam(next.at);
            let object = self.object(span.clone(), next.after_comma, before_seam);
            chain.end = span.end;
            chain.seams += usize::from(before_seam);
            since_placed += usize::from(since_placed > 0 || object.as_ref().is_some_and(|it| it.is_placed));
            let starts_line = window.indent(next.at).is_some() && !next.after_comma && !in_array;
            match next.token {
                Token::EndOfArray => {
                    let after = window.text.get(window.skip_blanks(next.at + 1, true));
                    if after.is_none() {
                        window.check_edge()?;
                    }
                    if !in_array || matches!(after, Some(b',' | b'}' | b']' | b'"')) {
                        return Ok(Chain { end: span.end, ..Chain::default() });
                    }
                    chain.objects.extend(object);
                    return Ok(self.ending_the_run(chain));
                }
                Token::RestOfObject => return Ok(chain),
                Token::Other | Token::LineEnd if !starts_line => {
                    // JSON that was put in a string without being escaped.
                    if opening == Some(b'"') && window.text[next.at] == b'"' {
                        chain.objects.clear();
                    } else {
                        chain.objects.extend(object.filter(|it| self.may_start_alike(&self.keys_of(it))));
                    }
                    return Ok(chain);
                }
                _ => chain.objects.extend(object),
            }
            if next.token == Token::Edge {
                window.check_edge()?;
            } else if !starts_line {
                let enough_seams = if self.arrays == 0 { 2 } else { ENOUGH_SEAMS };
                if since_placed > 0 && (chain.seams >= enough_seams || since_placed > ENOUGH_OBJECTS) {
                    return Ok(chain);
                }
                match self.probe(next.at)? {
                    Probe::Valid(end) => {
                        span = next.at..end;
                        continue;
                    }
                    Probe::Open if window.edge == Edge::Limit => {}
                    _ => return Ok(chain),
                }
            }
            if window.edge == Edge::Limit && !starts_line {
                return Ok(if self.start.is_in_run() { self.ending_the_run(chain) } else { chain });
            }
            return Ok(Chain { is_last: true, ..chain });
        }
    }

    /// Marks a chain that closes the top-level array, or outlasts the window. If it began after the fault, only a
    /// second fault could make it nested.
    fn ending_the_run(&self, mut chain: Chain) -> Chain {
        if let Some(first) = chain.objects.first_mut() {
            first.is_placed |= first.span.end > self.valid && !matches!(first.after, b':' | b'[');
        }
        Chain { is_last: true, ..chain }
    }

    /// `None` if the object cannot be a record.
    fn object(&self, span: Range<usize>, before_comma: bool, before_seam: bool) -> Option<Object> {
        let window = self.window;
        let after = window.before(span.start).last().copied()?;
        let depth = self.pretty.and_then(|(margin, members)| {
            let by_brace = window.indent(span.start).map(|indent| indent.cmp(&margin));
            let by_members = window.member_indent(span.start).map(|indent| indent.cmp(&members));
            by_members.or(by_brace)
        });
        let is_placed = match (depth, after) {
            (Some(Ordering::Greater), _) => return None,
            // Valid GeoJSON nests its features at the left edge.
            (Some(_), _) if self.damage != Damage::Unproven || self.pretty.is_some_and(|it| it.0 > 0) => true,
            (_, b':' | b'[') => false,
            _ => span.end > self.valid && (self.arrays == 0 || after != b',' && !before_comma),
        };
        let is_empty = window.is_empty_object(&span);
        // A stray brace before a key makes an object of the remaining members.
        let is_remainder = span.start == self.valid
            && after == b','
            && self.arrays == 0
            && self.keys().first.is_some()
            && self.keys().all.is_disjoint(&window.keys(span.clone()).all);
        (!is_empty && !is_remainder).then_some(Object { span, after, before_comma, before_seam, is_placed })
    }

    /// The end of the damaged record, if `latest` shows which object is the next record.
    fn choose(&self, earlier: &VecDeque<Chain>, latest: &Chain) -> Option<usize> {
        let last = latest.objects.last()?;
        let is_divisible = match self.start {
            Start::MidLine | Start::Element => true,
            _ if latest.seams > 0 => true,
            Start::Line => false,
            Start::ListLine => {
                let starts_alike = || self.keys().first == self.keys_of(last).first;
                last.span.end > self.valid && (latest.objects.len() > 1 || starts_alike())
            }
        };
        let (is_unproven, placed) =
            (self.damage == Damage::Unproven, latest.objects.iter().find(|object| object.is_placed));
        if !is_divisible || is_unproven && !latest.is_last && placed.is_none() {
            return None;
        }
        // A valid record may outlast the window, and then its last object is no sample of a record.
        let has_ended = latest.is_last && !(is_unproven && self.window.edge == Edge::Limit);
        let sample = placed.or(has_ended.then_some(last)).map(|object| (object, self.keys_of(object)));
        let earlier = earlier.iter().filter(|_| sample.is_some() && !is_unproven);
        let record = earlier.chain([latest]).find_map(|chain| self.first_record(chain, sample.as_ref()))?;

        if let Damage::Garbage(end) = self.damage {
            return Some(end);
        }
        let before = self.window.before(record.span.start);
        Some(match before {
            [_, .., b','] if self.start == Start::Element || record.before_comma => {
                self.window.before(before.len() - 1).len()
            }
            _ => before.len(),
        })
    }

    /// The first object that is placed as a record, or has the keys of the damaged record or of `sample`.
    fn first_record<'c>(&self, chain: &'c Chain, sample: Option<&(&Object, Keys)>) -> Option<&'c Object> {
        let is_alike = |object: &Object| {
            let keys = self.keys_of(object);
            let is_like_sample = sample.is_some_and(|(sample, its)| {
                let is_evidence = sample.span != object.span || object.span.end > self.valid;
                is_evidence && its.all == keys.all && self.may_start_alike(&keys)
            });
            is_like_sample || !self.keys().all.is_empty() && self.keys().all.is_subset(&keys.all)
        };
        // The children of a tree have their parent's keys too, but they start their array.
        let first = chain.objects.first()?;
        let is_tree = match (first.after, self.damage) {
            (b':', Damage::Unproven) => true,
            (b'[', Damage::Unproven) => self.may_start_alike(&self.keys_of(first)) || is_alike(first),
            (b'[', _) => !first.before_seam && is_alike(first),
            _ => false,
        };
        let is_child = |object: &Object| is_tree && object.span.end <= self.valid;
        chain.objects.iter().find(|object| object.is_placed || !is_child(object) && is_alike(object))
    }

    /// Whether `keys` start with the damaged record's first key, if that is known.
    fn may_start_alike(&self, keys: &Keys) -> bool {
        self.keys().first.is_none() || self.keys().first == keys.first
    }

    fn keys(&self) -> &Keys {
        self.keys.get_or_init(|| self.window.keys(0..self.valid))
    }

    fn keys_of(&self, object: &Object) -> Keys {
        self.window.keys(object.span.clone())
    }
}
