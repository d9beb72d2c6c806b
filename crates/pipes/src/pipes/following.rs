//! The methods of [`Pipes`] by which an application follows what lands.

use futures::future::BoxFuture;
use futures::stream::BoxStream;

use super::Pipes;
use crate::sources::table_stream::Changes;
use crate::{Result, TableCommit};

impl Pipes {
    /// The commits that change the rows of `table` from now on, in order. `table` is a name as in SQL.
    ///
    /// Those of this process come at once, and any other's within the commit interval. A subscriber never holds up a
    /// commit, and misses those whose snapshots expire before it asks; a [stream](Self::read_stream) misses nothing.
    ///
    /// It goes on after an error, unless the table is gone, and ends with the [`shutdown`](Self::shutdown).
    pub async fn commits(&self, table: &str) -> Result<BoxStream<'static, Result<TableCommit>>> {
        self.subscriptions.subscribe(&self.context, table).await
    }

    /// Reads the changes that the stream called `name` has now, to take them elsewhere and then [`ack`](Changes::ack).
    pub fn read_stream<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Changes>> {
        Box::pin(Changes::read(&self.context, name))
    }
}
