//! The built-in functions, a module for each family.
//!
//! Each is documented where it is defined, and `docs/functions.md` is generated from that.

mod arithmetic;
mod conditional;
mod conversion;
mod datetime;
mod encoding;
pub(crate) mod limits;
mod numeric;
mod regex;
mod semi_structured;
mod string;

pub use arithmetic::{arithmetic, negate};
pub(crate) use conditional::{build_case, case};

use crate::builtin::Builtin;

/// Functions that the manual lists together.
#[derive(Debug)]
pub struct Family {
    /// Their heading in the manual.
    pub title: &'static str,
    /// The functions, in the manual's order.
    pub builtins: &'static [Builtin],
}

/// Every family, in the manual's order.
pub static FAMILIES: &[Family] = &[
    Family { title: "Conditional", builtins: conditional::BUILTINS },
    Family { title: "Conversion", builtins: conversion::BUILTINS },
    Family { title: "Numbers", builtins: numeric::BUILTINS },
    Family { title: "Dates and times", builtins: datetime::BUILTINS },
    Family { title: "Strings", builtins: string::edit::BUILTINS },
    Family { title: "Searching and splitting strings", builtins: string::search::BUILTINS },
    Family { title: "Regular expressions", builtins: regex::BUILTINS },
    Family { title: "Hashes and encodings", builtins: encoding::BUILTINS },
    Family { title: "JSON and VARIANT", builtins: semi_structured::json::BUILTINS },
    Family { title: "Arrays", builtins: semi_structured::array::BUILTINS },
    Family { title: "Objects", builtins: semi_structured::object::BUILTINS },
];

/// Every built-in function.
pub fn all() -> impl Iterator<Item = &'static Builtin> {
    FAMILIES.iter().flat_map(|family| family.builtins)
}

/// The built-in function with this name, in any case.
pub fn find(name: &str) -> Option<&'static Builtin> {
    all().find(|builtin| builtin.names.iter().any(|known| known.eq_ignore_ascii_case(name)))
}
