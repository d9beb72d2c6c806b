//! A pipe and the functions that it calls, as SQL text from which another process plans the same pipe.

use datafusion_pipes_exec::table::DEFAULT_CATALOG;
use serde::{Deserialize, Serialize};

use super::document::{DecodeError, StoredFunction, StoredPipe, parse_functions};
use super::{Functions, PipeDefinition};
use crate::context::ObjectName;
use crate::error::{Error, ErrorKind, Result};

#[derive(Serialize, Deserialize)]
pub(crate) struct PortablePipe {
    pipe: StoredPipe,
    /// A default pipe may be in another database, which a stored one never is.
    name: ObjectName,
    target: ObjectName,
    functions: Vec<StoredFunction>,
}

impl PortablePipe {
    pub(crate) fn new(pipe: &PipeDefinition, functions: &Functions) -> Self {
        Self {
            pipe: pipe.into(),
            name: pipe.name.clone(),
            target: pipe.target.clone(),
            functions: functions.mentioned_in(&pipe.copy.text).iter().map(StoredFunction::from).collect(),
        }
    }

    pub(crate) fn parse(self) -> Result<(PipeDefinition, Functions)> {
        let unreadable = |cause: DecodeError| Error::new(ErrorKind::Other, cause.to_string());
        let functions = parse_functions(self.functions).map_err(unreadable)?;
        let pipe = self.pipe.parse(DEFAULT_CATALOG).map_err(unreadable)?;
        Ok((PipeDefinition { name: self.name, target: self.target, ..pipe }, functions))
    }
}
