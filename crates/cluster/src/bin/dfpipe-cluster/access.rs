//! The flags that say how this process opens a warehouse. None of them is sent to another process.

use std::time::Duration;

use datafusion_pipes::{PipesBuilder, parse_duration};

#[derive(clap::Args, Clone, Default, PartialEq)]
pub(crate) struct Access {
    /// For load and executor: the URL of the warehouse's catalog in PostgreSQL; its password may be in PGPASSWORD
    #[arg(long, global = true, value_name = "URL")]
    catalog: Option<String>,

    /// For load and executor: how long a catalog or an object store may take over one request [default: 30s]
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_duration)]
    request_timeout: Option<Duration>,
}

impl Access {
    pub(crate) fn apply(&self, options: PipesBuilder) -> PipesBuilder {
        let options = self.catalog.iter().fold(options, PipesBuilder::catalog);
        self.request_timeout.into_iter().fold(options, PipesBuilder::request_timeout)
    }
}
