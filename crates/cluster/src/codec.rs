//! Teaches a scheduler or an executor our plan node, and leaves every other to the codec that it had.

use std::num::NonZeroUsize;
use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use datafusion_pipes::PipesBuilder;
use datafusion_pipes::backfill::Worker;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;

use crate::task::PipeTaskExec;

/// Begins our node. No Protocol Buffers message begins with a zero, so no other codec's does.
const MARK: &[u8] = b"\0dfpipe";

/// The physical codec of a Ballista scheduler or executor that takes part in backfills.
///
/// A pipe and its functions, JavaScript too, travel as SQL text, so nothing else has to be registered. A pipe can
/// also call the scalar functions in the executor's own registry, and uses its object stores and memory pool.
///
/// ```
/// # use std::sync::Arc;
/// # use ballista_executor::executor_process::ExecutorProcessConfig;
/// let config = ExecutorProcessConfig {
///     override_physical_codec: Some(Arc::new(dfpipe_cluster::PipesCodec::default())),
///     ..ExecutorProcessConfig::default()
/// };
/// ```
#[derive(Debug)]
pub struct PipesCodec {
    others: Arc<dyn PhysicalExtensionCodec>,
    worker: Worker,
}

impl Default for PipesCodec {
    /// Around Ballista's own codec.
    fn default() -> Self {
        Self::around(Arc::new(BallistaPhysicalExtensionCodec::default()))
    }
}

impl PipesCodec {
    /// One that hands whatever is not ours to `others`, which must know Ballista's own nodes.
    pub fn around(others: Arc<dyn PhysicalExtensionCodec>) -> Self {
        Self { others, worker: Worker::default() }
    }

    /// Sets how many of an executor's cores one backfill uses. The default is all of them.
    pub fn cores(mut self, cores: NonZeroUsize) -> Self {
        self.worker.cores = Some(cores.get());
        self
    }

    /// Sets how an executor opens a warehouse, whose location is all that a task tells it.
    ///
    /// This is where it gets the URL of a [catalog in PostgreSQL](PipesBuilder::catalog).
    pub fn configure(
        mut self,
        configure: impl Fn(PipesBuilder) -> PipesBuilder + Send + Sync + 'static,
    ) -> Self {
        self.worker.configure = Arc::new(configure);
        self
    }
}

impl PhysicalExtensionCodec for PipesCodec {
    fn try_decode(
        &self,
        buf: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        ctx: &TaskContext,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match buf.strip_prefix(MARK) {
            Some(task) => Ok(Arc::new(PipeTaskExec::new(task.into(), self.worker.clone()))),
            None => self.others.try_decode(buf, inputs, ctx),
        }
    }

    fn try_encode(&self, node: Arc<dyn ExecutionPlan>, buf: &mut Vec<u8>) -> Result<()> {
        let Some(ours) = node.downcast_ref::<PipeTaskExec>() else {
            return self.others.try_encode(node, buf);
        };
        buf.extend_from_slice(MARK);
        buf.extend_from_slice(&ours.task);
        Ok(())
    }

    fn try_decode_udf(&self, name: &str, buf: &[u8]) -> Result<Arc<ScalarUDF>> {
        self.others.try_decode_udf(name, buf)
    }

    fn try_encode_udf(&self, node: &ScalarUDF, buf: &mut Vec<u8>) -> Result<()> {
        self.others.try_encode_udf(node, buf)
    }

    fn try_decode_expr(&self, buf: &[u8], inputs: &[Arc<dyn PhysicalExpr>]) -> Result<Arc<dyn PhysicalExpr>> {
        self.others.try_decode_expr(buf, inputs)
    }

    fn try_encode_expr(&self, node: &Arc<dyn PhysicalExpr>, buf: &mut Vec<u8>) -> Result<()> {
        self.others.try_encode_expr(node, buf)
    }

    fn try_decode_udaf(&self, name: &str, buf: &[u8]) -> Result<Arc<AggregateUDF>> {
        self.others.try_decode_udaf(name, buf)
    }

    fn try_encode_udaf(&self, node: &AggregateUDF, buf: &mut Vec<u8>) -> Result<()> {
        self.others.try_encode_udaf(node, buf)
    }

    fn try_decode_udwf(&self, name: &str, buf: &[u8]) -> Result<Arc<WindowUDF>> {
        self.others.try_decode_udwf(name, buf)
    }

    fn try_encode_udwf(&self, node: &WindowUDF, buf: &mut Vec<u8>) -> Result<()> {
        self.others.try_encode_udwf(node, buf)
    }
}
