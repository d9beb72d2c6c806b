//! Whether each stream and each materialized view is stale, and how far it lags.

use std::time::{Duration, SystemTime};

use chrono::DateTime;
use futures::{FutureExt, StreamExt, stream};
use tokio::time::{self, Instant};

use super::views::Views;
use crate::context::{Context, ObjectName};
use crate::sources::table_stream::Stream;
use crate::{Error, ErrorKind, Result};

/// How many followers are looked at together.
const CONCURRENT_FOLLOWERS: usize = 16;

/// The state of a stream or a materialized view.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FollowerFigures {
    /// Its name, as SQL spells it.
    pub name: String,
    /// Whether it is a stream, and not a materialized view.
    pub is_stream: bool,
    /// Whether it cannot be read until it is rebuilt or mended.
    pub is_stale: bool,
    /// The age of the oldest commit that it has not consumed or absorbed, or zero if there is none. `None` if it is
    /// stale, or if the warehouse did not answer in time.
    pub lag: Option<Duration>,
}

/// The figures of every stream and materialized view, within `timeout`. There are none if the definitions cannot be
/// read by then.
pub(crate) async fn follower_figures(
    context: &Context,
    views: &Views,
    timeout: Duration,
) -> Vec<FollowerFigures> {
    let began = Instant::now();
    let time_left = || timeout.saturating_sub(began.elapsed());
    let Ok(Ok(definitions)) = time::timeout(timeout, context.definitions()).await else { return Vec::new() };
    let mut looks = Vec::new();
    for (name, _) in definitions.streams.iter() {
        looks.push((name, true, oldest_unconsumed(context, name).boxed()));
    }
    for view in definitions.views.values() {
        looks.push((view.name(), false, views.oldest_unabsorbed(view.clone()).boxed()));
    }
    let mut figures = Vec::new();
    for (name, is_stream, look) in looks {
        figures.push(async move {
            let oldest = time::timeout(time_left(), look).await.ok();
            let is_stale = oldest.as_ref().is_some_and(|oldest| oldest.as_ref().is_err_and(means_stale));
            let age =
                |oldest: Option<SystemTime>| oldest.and_then(|it| it.elapsed().ok()).unwrap_or_default();
            FollowerFigures {
                name: name.to_string(),
                is_stream,
                is_stale,
                lag: oldest.and_then(Result::ok).map(age),
            }
        });
    }
    stream::iter(figures).buffered(CONCURRENT_FOLLOWERS).collect().await
}

/// Whether a follower that fails with `error` goes on failing until the user acts. An outage is not its fault.
pub(crate) fn means_stale(error: &Error) -> bool {
    error.kind() != ErrorKind::Retry
}

/// When the oldest commit that a stream has not consumed was made. Fails as reading the stream would.
pub(crate) async fn oldest_unconsumed(context: &Context, name: &ObjectName) -> Result<Option<SystemTime>> {
    let stream = Box::pin(Stream::named(context, name)).await?;
    if !Box::pin(stream.has_data(&stream.offset)).await? {
        return Ok(None);
    }
    if stream.offset.initial_rows {
        return Ok(DateTime::from_timestamp_millis(stream.definition.created_on_ms).map(Into::into));
    }
    let mut first_changes = Vec::new();
    for table in stream.source.tables() {
        first_changes.extend(stream.unread(&stream.offset, table.table()).await?.first_change().await?);
    }
    Ok(first_changes.into_iter().min())
}
