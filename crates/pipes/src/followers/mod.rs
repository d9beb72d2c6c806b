//! What follows the commits of a table: materialized views, streams and upkeep.

pub(crate) mod commits;
pub(crate) mod figures;
mod registration;
mod relations;
pub(crate) mod streams;
pub(crate) mod upkeep;
pub(crate) mod views;

use self::registration::Registration;
pub(crate) use self::relations::DefinedRelations;
