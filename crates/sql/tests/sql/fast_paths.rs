//! Each shortcut in the casts agrees with the general route, on seeded random input.

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::TZ_VARIANTS;
use datafusion_pipes_sql::format::auto::{FixedIso, parse_timestamp};
use datafusion_pipes_sql::format::numeral::{Numeral, Tiny, parse_short_decimal, parse_short_integer};
use datafusion_pipes_sql::time::{DAY, SECOND, Zone};
use datafusion_pipes_sql::types::{Decimal, Rounding};
use fastrand::Rng;

/// Half of the time, replaces, inserts or removes one character.
fn damaged(rng: &mut Rng, text: &str) -> String {
    let mut characters: Vec<char> = text.chars().collect();
    let at = rng.usize(..characters.len());
    let stray = rng.choice("0123456789-+:./ TtZze\0é".chars().collect::<Vec<_>>()).unwrap();
    match rng.u8(..6) {
        0 => characters[at] = stray,
        1 => characters.insert(at, stray),
        2 => _ = characters.remove(at),
        _ => {}
    }
    characters.into_iter().collect()
}

fn digits(rng: &mut Rng, most: usize) -> String {
    (0..rng.usize(1..=most)).map(|_| rng.digit(10)).collect()
}

#[test]
fn fixed_layout_timestamps_read_as_the_general_parser_reads_them() {
    let (mut rng, mut fixed) = (Rng::with_seed(1), FixedIso::default());
    let mut accepted = 0;
    for _ in 0..50_000 {
        let date = format!("{:04}-{:02}-{:02}", rng.u32(..10_000), rng.u32(..14), rng.u32(..33));
        let time = format!("{:02}:{:02}:{:02}", rng.u32(..25), rng.u32(..61), rng.u32(..61));
        let fraction = if rng.bool() { format!(".{}", digits(&mut rng, 10)) } else { String::new() };
        let offset = rng.choice(["", "Z", "+05:30", "-0800", "+01", "-23:59", "+24:00"]).unwrap();
        let intact = format!("{date}{}{time}{fraction}{offset}", rng.choice(['T', ' ']).unwrap());
        assert_eq!(fixed.parse(intact.as_bytes()), parse_timestamp(&intact), "{intact}");
        assert_eq!(fixed.parse(date.as_bytes()), parse_timestamp(&date), "{date}");

        let text = damaged(&mut rng, &intact);
        let general = parse_timestamp(&text);
        if let Some(fast) = fixed.parse(text.as_bytes()) {
            assert_eq!(Some(fast), general, "{text}");
            accepted += 1;
        }
        if let (Some(ours), Ok(theirs)) = (general, DateTime::parse_from_rfc3339(&text)) {
            assert_eq!(ours.instant(), theirs.timestamp_micros(), "{text}");
        }
    }
    assert!(accepted > 10_000, "only {accepted} texts took the fast path");
}

#[test]
fn short_numbers_read_as_long_ones_do() {
    let mut rng = Rng::with_seed(2);
    let mut accepted = 0;
    for _ in 0..50_000 {
        let fraction = if rng.bool() { format!(".{}", digits(&mut rng, 12)) } else { String::new() };
        let intact = format!("{}{}{fraction}", rng.choice(["", "-"]).unwrap(), digits(&mut rng, 20));
        let (text, scale) = (damaged(&mut rng, &intact), rng.i8(0..=15));
        let general = |scale| Numeral::parse(&text).and_then(|numeral| numeral.unscaled(scale));
        if let Some(integer) = parse_short_integer(text.as_bytes()) {
            assert_eq!(Some(integer.into()), general(0), "{text}");
        }
        if let Some(decimal) = parse_short_decimal(text.as_bytes()) {
            assert_eq!(decimal.rescale(scale.into(), Rounding::HalfAwayFromZero), general(scale), "{text}");
            assert_eq!(decimal.to_f64().to_bits(), (text.parse::<f64>().unwrap() + 0.0).to_bits(), "{text}");
            accepted += 1;
        }
    }
    assert!(accepted > 10_000, "only {accepted} texts took the fast path");
}

#[test]
fn tiny_numbers_read_as_short_ones_do() {
    let mut rng = Rng::with_seed(4);
    let mut accepted = 0;
    for _ in 0..100_000 {
        let fraction = if rng.bool() { format!(".{}", digits(&mut rng, 6)) } else { String::new() };
        let intact = format!("{}{}{fraction}", rng.choice(["", "-"]).unwrap(), digits(&mut rng, 8));
        let text = damaged(&mut rng, &intact);
        let mut word = [0; 8];
        let Some(start) = word.get_mut(..text.len()) else { continue };
        start.copy_from_slice(text.as_bytes());
        let tiny = Tiny::parse(u64::from_le_bytes(word), text.len() as u32);
        let parts = |decimal: Decimal| (decimal.unscaled, decimal.scale);
        assert_eq!(
            tiny.map(Decimal::from).map(parts),
            parse_short_decimal(text.as_bytes()).map(parts),
            "{text}"
        );
        let integer = Tiny::parse_integer(u64::from_le_bytes(word), text.len() as u32);
        assert_eq!(integer, parse_short_integer(text.as_bytes()), "{text}");
        if let Some(tiny) = tiny {
            assert_eq!(tiny.to_f64().to_bits(), (text.parse::<f64>().unwrap() + 0.0).to_bits(), "{text}");
            accepted += 1;
        }
    }
    assert!(accepted > 10_000, "only {accepted} texts took the fast path");
}

#[test]
fn cached_offsets_are_those_of_the_zone_database() {
    let mut rng = Rng::with_seed(3);
    for tz in TZ_VARIANTS {
        let mut zone = Zone::new(tz);
        // Steps of under a day, through a year, come close to each of that year's changes.
        let mut time = rng.i64(-20_000..45_000) * DAY;
        for _ in 0..730 {
            time += rng.i64(0..DAY);
            let fields = DateTime::from_timestamp_micros(time).unwrap().naive_utc();
            let offset = i64::from(tz.offset_from_utc_datetime(&fields).fix().local_minus_utc()) * SECOND;
            assert_eq!(zone.offset_at(time), offset, "{fields} UTC in {tz}");
            if let Some(earliest) = tz.from_local_datetime(&fields).earliest() {
                assert_eq!(zone.instant_of(time), earliest.timestamp_micros(), "{fields} in {tz}");
            }
        }
    }
}
