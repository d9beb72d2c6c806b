//! Tables in other catalogs: a REST catalog that the test starts on loopback, and one that the application supplies.

mod hosts;
#[cfg(feature = "rest")]
mod manners;
#[cfg(feature = "rest")]
pub(crate) mod mock;
#[cfg(feature = "rest")]
mod outages;
#[cfg(feature = "rest")]
mod rest;
#[cfg(feature = "rest")]
mod upkeep;

use std::ops::RangeInclusive;

use crate::fixture::Fixture;
use crate::ingesting::{SOURCE, records};

/// The table `prod.sales.t (id)`, and the pipe `p` into it.
fn table_and_pipe() -> String {
    format!(
        "CREATE SCHEMA prod.sales; CREATE TABLE prod.sales.t (id INT);
         CREATE PIPE p AS COPY INTO prod.sales.t (id) FROM (SELECT $1:id::INT FROM {SOURCE})"
    )
}

impl Fixture {
    /// Checks that `prod.sales.t` holds each id once and nothing else, with no file taken from a cache.
    async fn assert_ids_in_prod(&self, ids: RangeInclusive<u32>) {
        let expected: Vec<String> = ids.map(|id| id.to_string()).collect();
        let found = self.another().await.rows("SELECT id FROM prod.sales.t ORDER BY id").await;
        assert_eq!(found, expected.join("\n"));
    }

    async fn assert_refused(&self, sql: &str, reason: &str) {
        let error = self.error(sql).await.to_string();
        assert!(error.contains(reason), "{sql}\nfailed with: {error}");
    }

    /// Two engines load one growing file at once, and then one takes over the other's channel.
    async fn assert_rivals_are_fenced(&self) {
        let (rival, file) = (self.another().await, self.dir().join("in.json"));
        for round in 1..=8 {
            std::fs::write(&file, records(1..=round * 10)).unwrap();
            let load =
                async |fixture: &Self| fixture.pipes.load("p").file(file.to_str().unwrap()).run().await;
            let (first, second) = tokio::join!(Box::pin(load(self)), Box::pin(load(&rival)));
            assert_eq!(first.unwrap().rows_inserted + second.unwrap().rows_inserted, 10);
        }
        let mut replaced = self.open("c").await;
        replaced.append(records(81..=90), "90").await.unwrap();
        let mut successor = rival.open("c").await;
        successor.append(records(81..=100), "100").await.unwrap();
        successor.flush().await.unwrap();
        assert_eq!(replaced.flush().await.unwrap_err().kind(), datafusion_pipes::ErrorKind::ReopenChannel);
        self.assert_ids_in_prod(1..=100).await;
    }
}
