//! Whatever it is given, a conversion or a calculation has a value, is refused when planned, or fails its row.

use datafusion::common::DataFusionError;
use datafusion_pipes_sql::functions::FAMILIES;
use datafusion_pipes_sql::kernel::RowErrors;
use fastrand::Rng;

use crate::session::Session;

const ROUNDS: usize = 20;
const NUMBERS: &[&str] = &[
    "0",
    "3",
    "-1",
    "9223372036854775807",
    "(-9223372036854775807 - 1)",
    "REPEAT('9', 38)::NUMBER",
    "('-9.' || REPEAT('9', 37))::NUMBER(38,37)",
    "'1e-37'::NUMBER(38,37)",
    "'nan'::FLOAT",
    "'-1.7976931348623157e308'::FLOAT",
    "'5e-324'::FLOAT",
    "PARSE_JSON('-1e2147483648')",
    "NULL",
];
const TIMES: &[&str] = &[
    "'0000-01-01'::DATE",
    "'9999-12-31 23:59:59.999999'::TIMESTAMP",
    "'0000-01-01 00:00 +23:59'::TIMESTAMP_TZ",
    "'9999-12-31 23:59 -23:59'::TIMESTAMP_LTZ",
    "'23:59:59.999999'::TIME",
    "arrow_cast(-2147483648, 'Date32')",
    "arrow_cast(9223372036854775807, 'Timestamp(Microsecond, None)')",
    "NULL",
];
const WORDS: &[&str] = &[
    "'year'",
    "'week'",
    "'hour'",
    "'ns'",
    "'epoch_ns'",
    "'Pacific/Kiritimati'",
    "'S$0,999.90'",
    "'XXX'",
    "'TM9'",
    "'YYYY-MM-DD FF TZH'",
    "'-170141183460469231731687303715884105728'",
    "'é'",
    "''",
    "TRUE",
    "[1]",
    "'FF'::BINARY",
];

fn argument(rng: &mut Rng, name: &str) -> &'static str {
    let likely = match name {
        "unit" | "part" | "format" | "source" | "target" | "text" => WORDS,
        "x" | "a" | "b" if rng.bool() => TIMES,
        _ => NUMBERS,
    };
    let pool = if rng.u8(..5) == 0 { WORDS } else { likely };
    pool[rng.usize(..pool.len())]
}

async fn check(session: &mut Session, expr: &str) -> bool {
    let Err(error) = session.run(&format!("SELECT {expr}")).await else { return true };
    assert!(
        RowErrors::find(&error).is_some() || matches!(error.find_root(), DataFusionError::Plan(_)),
        "{expr}: {error}"
    );
    false
}

#[tokio::test]
async fn extreme_arguments_never_fail_a_whole_batch() {
    let mut session = Session::new();
    session.run("ALTER SESSION SET TIMEZONE = 'Pacific/Apia'").await.unwrap();
    let (mut rng, mut values) = (Rng::with_seed(4), 0);
    let families =
        FAMILIES.iter().filter(|family| ["Conversion", "Numbers", "Dates and times"].contains(&family.title));
    for builtin in families.flat_map(|family| family.builtins) {
        let (_, parameters) = builtin.syntax.split_once('(').unwrap();
        let names: Vec<_> =
            parameters.split(',').map(|name| name.trim_matches(|c: char| !c.is_alphabetic())).collect();
        let required = parameters.split('[').next().unwrap().split(',').count();
        for _ in 0..ROUNDS {
            let given = &names[..rng.usize(required..=names.len())];
            let args: Vec<_> =
                given.iter().map(|name| argument(&mut rng, name.split(' ').next().unwrap())).collect();
            let name = rng.choice(builtin.names).unwrap();
            values += usize::from(check(&mut session, &format!("\"{name}\"({})", args.join(", "))).await);
        }
    }
    for _ in 0..10 * ROUNDS {
        let (a, b) = (argument(&mut rng, "a"), argument(&mut rng, "n"));
        let operator = rng.choice(["+", "-", "*", "/", "%"]).unwrap();
        values += usize::from(check(&mut session, &format!("{a} {operator} -({b})")).await);
    }
    assert!(values > 10 * ROUNDS, "only {values} calls had a value");
}
