//! Fuzzes the scanner or the framer. An input's first two bytes choose which, and how it is set up.

#![no_main]

mod framer;
#[path = "../../crates/json/tests/json/oracle.rs"]
mod oracle;
mod scanner;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [target, setup, text @ ..] = input else { return };
    let check = if target % 2 == 0 { scanner::check } else { framer::check };
    check(&stretch(text), usize::from(target / 2), usize::from(*setup));
});

/// Has the first few bytes 0x02 each repeat the two bytes before them, so that a short input can reach past
/// the scanner's list of marks and the framer's slack.
fn stretch(text: &[u8]) -> Vec<u8> {
    let mut parts = text.splitn(4, |&byte| byte == 0x02);
    let mut stretched = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        stretched.extend(stretched[stretched.len().saturating_sub(2)..].repeat(1100));
        stretched.extend_from_slice(part);
    }
    stretched
}
