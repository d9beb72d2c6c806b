//! What `SET`, `ALTER SESSION` and `USE` change. It is never stored.
//!
//! The process has one main session, whose settings its pipes run under. Every other starts as a copy of that one, and
//! affects nothing but its own statements.

use datafusion_pipes_exec::table::DEFAULT_SCHEMA;
use datafusion_pipes_sql::types::Settings;
use datafusion_pipes_streaming::pipe::Limits;

use crate::context::definitions::Functions;
use crate::{Error, Result};

#[derive(Debug, Clone)]
pub(crate) struct Session {
    pub(crate) is_main: bool,
    pub(crate) schema: String,
    pub(crate) settings: Settings,
    /// `settings` as they were when the process opened its first channel.
    pub(crate) channel_settings: Option<Settings>,
    pub(crate) limits: Limits,
    pub(crate) error_on_nondeterministic_merge: bool,
    pub(crate) error_on_nondeterministic_update: bool,
    pub(crate) temporary_functions: Functions,
}

impl Default for Session {
    fn default() -> Self {
        Self {
            is_main: true,
            schema: DEFAULT_SCHEMA.to_owned(),
            settings: Settings::default(),
            channel_settings: None,
            limits: Limits::default(),
            error_on_nondeterministic_merge: true,
            error_on_nondeterministic_update: true,
            temporary_functions: Functions::default(),
        }
    }
}

/// One setting of the session.
pub(crate) struct Parameter {
    pub(crate) name: &'static str,
    pub(crate) description: &'static str,
    pub(crate) get: fn(&Session) -> String,
    /// Fails with a description of the values that it takes.
    set: fn(&mut Session, &str) -> Result<(), String>,
}

macro_rules! limit {
    ($field:ident, $description:literal) => {
        Parameter {
            name: concat!("pipes.", stringify!($field)),
            description: $description,
            get: |session| session.limits.$field.to_string(),
            set: |session, value| session.limits.set_limit(stringify!($field), value),
        }
    };
}

macro_rules! switch {
    ($name:literal, $($field:ident).+, $description:literal) => {
        Parameter {
            name: $name,
            description: $description,
            get: |session| session.$($field).+.to_string(),
            set: |session, value| {
                session.$($field).+ = value.to_ascii_lowercase().parse().map_err(|_| "true or false")?;
                Ok(())
            },
        }
    };
}

pub(crate) const PARAMETERS: &[Parameter] = &[
    Parameter {
        name: "timezone",
        description: "The zone of TIMESTAMP_LTZ values, and of text that states no offset",
        get: |session| session.settings.time_zone.name().to_owned(),
        set: |session, value| {
            let zone = chrono_tz::TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(value));
            session.settings.time_zone =
                *zone.ok_or("the name of a time zone, such as 'Europe/Berlin' or 'UTC'")?;
            Ok(())
        },
    },
    switch!(
        "error_on_nondeterministic_merge",
        error_on_nondeterministic_merge,
        "Fail a MERGE that would update a row from several rows of its source"
    ),
    switch!(
        "error_on_nondeterministic_update",
        error_on_nondeterministic_update,
        "Fail an UPDATE that would update a row from several joined rows"
    ),
    switch!("pipes.strict", settings.strict, "Refuse what Snowflake would refuse"),
    limit!(max_dimensions, "Tables that one pipe may join"),
    limit!(max_dimension_bytes, "Memory that one joined table may take"),
    limit!(max_record_bytes, "Size of one record"),
    limit!(max_nesting, "Depth of arrays and objects in one record"),
    limit!(max_rows_per_record, "Rows that one record may flatten into"),
    limit!(max_decompressed_bytes, "Size that one compressed file may expand to"),
];

impl Session {
    /// Sets a parameter or, given no value, restores its default.
    pub(crate) fn set(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        let Some(parameter) = PARAMETERS.iter().find(|parameter| parameter.name == name) else {
            let names: Vec<_> = PARAMETERS.iter().map(|parameter| parameter.name).collect();
            return Err(Error::invalid_input(format!(
                "there is no setting {name}; the settings are {}, and those that begin with datafusion.",
                names.join(", ")
            )));
        };
        if !self.is_main && name.starts_with("pipes.max_") {
            return Err(Error::invalid_input(format!(
                "{name} limits all the pipes of the process, so one session cannot set it; \
                 set it where the process starts, with dfpipe -c or Pipes::sql"
            )));
        }
        let value = value.map_or_else(|| (parameter.get)(&Self::default()), str::to_owned);
        (parameter.set)(self, &value)
            .map_err(|takes| Error::invalid_input(format!("{name} takes {takes}, not '{value}'")))
    }
}
