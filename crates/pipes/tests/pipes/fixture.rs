//! A warehouse in a temporary folder, and results as text.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion_pipes::datafusion::prelude::{DataFrame, SessionContext};
use datafusion_pipes::{Error, Pipes, PipesBuilder, Result, render};
use tempfile::TempDir;

/// The two kinds of table, as what follows the columns in `CREATE TABLE`.
pub(crate) const TABLE_KINDS: [&str; 2] = ["", "WITH (format = 'parquet', location = '{dir}/files')"];

/// One engine on a warehouse that is removed with the last fixture that uses it.
///
/// In the SQL given to its methods, `{dir}` stands for the temporary folder.
pub(crate) struct Fixture {
    pub(crate) ctx: SessionContext,
    pub(crate) pipes: Pipes,
    builder: PipesBuilder,
    dir: Arc<TempDir>,
}

impl Fixture {
    pub(crate) async fn new() -> Self {
        Self::on(SessionContext::new(), |builder| builder).await
    }

    /// A new warehouse in which `script` has run.
    pub(crate) async fn with(script: &str) -> Self {
        let fixture = Self::new().await;
        fixture.run(script).await;
        fixture
    }

    /// A new warehouse, installed on `ctx` with options of the test's own.
    pub(crate) async fn on(
        ctx: SessionContext,
        configure: impl FnOnce(PipesBuilder) -> PipesBuilder,
    ) -> Self {
        let dir = Arc::new(TempDir::new().unwrap());
        let builder = configure(Pipes::builder(dir.path().join("warehouse").to_str().unwrap()));
        Self::install(ctx, builder, dir).await
    }

    /// A second engine on the same warehouse, which shares no memory with this one, as in another process.
    pub(crate) async fn another(&self) -> Self {
        Self::install(SessionContext::new(), self.builder.clone(), Arc::clone(&self.dir)).await
    }

    /// The same, with the default options.
    #[cfg(feature = "rest")]
    pub(crate) async fn another_by_default(&self) -> Self {
        let (ctx, builder) = (SessionContext::new(), Pipes::builder(self.warehouse().to_str().unwrap()));
        Self::install(ctx, builder, Arc::clone(&self.dir)).await
    }

    async fn install(ctx: SessionContext, builder: PipesBuilder, dir: Arc<TempDir>) -> Self {
        Self { pipes: builder.clone().install(&ctx).await.unwrap(), ctx, builder, dir }
    }

    /// Shuts down, and starts again on a new session.
    pub(crate) async fn restart(&mut self) {
        self.pipes.shutdown().await.unwrap();
        *self = self.another().await;
    }

    /// The temporary folder. The warehouse is inside it, and tests may put files beside that.
    pub(crate) fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub(crate) fn warehouse(&self) -> PathBuf {
        self.dir().join("warehouse")
    }

    /// The cells of the last statement's result.
    pub(crate) async fn query(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        cells(self.pipes.sql(&sql.replace("{dir}", self.dir().to_str().unwrap())).await?).await
    }

    /// Runs statements that must succeed.
    pub(crate) async fn run(&self, sql: &str) {
        self.rows(sql).await;
    }

    /// The result as a line for each row, with ` | ` between cells.
    pub(crate) async fn rows(&self, sql: &str) -> String {
        lines(&self.query(sql).await.unwrap_or_else(|error| panic!("{sql}\nfailed: {error}")))
    }

    /// As [`Self::rows`], but in the host's own SQL.
    pub(crate) async fn host_rows(&self, sql: &str) -> String {
        text(self.ctx.sql(sql).await.unwrap_or_else(|error| panic!("{sql}\nfailed: {error}"))).await
    }

    /// The error of a statement that must fail.
    pub(crate) async fn error(&self, sql: &str) -> Error {
        match self.query(sql).await {
            Ok(rows) => panic!("{sql}\nshould have failed, but gave {rows:?}"),
            Err(error) => error,
        }
    }
}

/// Runs `frame`, and gives a line for each row.
pub(crate) async fn text(frame: DataFrame) -> String {
    lines(&cells(frame).await.unwrap())
}

fn lines(rows: &[Vec<String>]) -> String {
    rows.iter().map(|row| row.join(" | ")).collect::<Vec<_>>().join("\n")
}

async fn cells(frame: DataFrame) -> Result<Vec<Vec<String>>> {
    let mut rows = Vec::new();
    for batch in frame.collect().await? {
        let start = rows.len();
        rows.resize(start + batch.num_rows(), Vec::new());
        for column in batch.columns() {
            for (row, cell) in rows[start..].iter_mut().zip(&render::to_text(column)?) {
                row.push(cell.unwrap_or("NULL").to_owned());
            }
        }
    }
    Ok(rows)
}
