//! A pipe and the functions that it calls, as SQL text from which another process plans the same pipe.

use serde::{Deserialize, Serialize};

use super::document::{DecodeError, StoredFunction, StoredPipe};
use super::{Function, Functions, PipeDefinition};
use crate::engine::ObjectName;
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
            functions: mentioned(&pipe.copy.text, functions).into_iter().map(Into::into).collect(),
        }
    }

    pub(crate) fn parse(self) -> Result<(PipeDefinition, Functions)> {
        let unreadable = |cause: DecodeError| Error::new(ErrorKind::Other, cause.to_string());
        let mut functions = Functions::default();
        for function in self.functions {
            functions.put(function.try_into().map_err(unreadable)?);
        }
        let pipe = self.pipe.try_into().map_err(unreadable)?;
        Ok((PipeDefinition { name: self.name, target: self.target, ..pipe }, functions))
    }
}

/// The functions whose names occur in `sql`, or in the text of those: all that it calls, and perhaps a few more.
fn mentioned<'a>(sql: &str, functions: &'a Functions) -> Vec<&'a Function> {
    let (mut found, mut others) = (Vec::new(), functions.iter().collect::<Vec<_>>());
    let mut texts = vec![sql.to_lowercase()];
    while let Some(text) = texts.pop() {
        // SQL doubles a quote inside a name, so only the pieces between quotes are sure to occur.
        let occurs = |name: &str| name.to_lowercase().split(['"', '\'']).all(|piece| text.contains(piece));
        for function in others.extract_if(.., |function| occurs(&function.name.name)) {
            texts.push(function.text.to_lowercase());
            found.push(function);
        }
    }
    found
}
