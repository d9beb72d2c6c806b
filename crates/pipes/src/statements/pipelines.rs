//! The statements that change a pipeline. They change what is stored, and the runners of every process follow.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use chrono::Utc;
use datafusion_pipes_sql::statement::{CreatePipeline, End, InsertInto, PipelineStatement, Target};
use datafusion_pipes_streaming::pipe::TWO_STREAMS;
use uuid::Uuid;

use super::{connectors, missing};
use crate::commit::inputs_of;
use crate::context::definitions::{PipelineDefinition, Streaming, may_create};
use crate::context::{Context, ObjectName, Options, Tuning};
use crate::pipeline::{Pipeline, Runners};
use crate::{Error, ErrorKind, Result};

pub(super) async fn run(
    context: &Arc<Context>,
    runners: &Arc<Runners>,
    statement: PipelineStatement,
) -> Result<()> {
    match statement {
        PipelineStatement::CreateEnd(create) => connectors::create(context, create).await?,
        PipelineStatement::DropEnd(end, Target { name, if_exists }) => {
            connectors::remove(context, end, &context.resolve(&name)?, if_exists).await?;
        }
        PipelineStatement::Create(create) => create_pipeline(context, runners, create).await?,
        PipelineStatement::Start(target) => {
            let Some(pipeline) = find(context, &target).await? else { return Ok(()) };
            pipeline.prepare(&runners.runtime.context).await?;
            runners.store_start(&pipeline).await?;
            change(context, &target, |stored| (stored.started, stored.failure) = (true, None)).await?;
        }
        PipelineStatement::Stop(target) => {
            change(context, &target, |stored| (stored.started, stored.failure) = (false, None)).await?;
        }
        PipelineStatement::SetOptions(target, options) => set_options(context, &target, &options).await?,
        PipelineStatement::Reposition(target, reposition) => {
            let Some(pipeline) = find(context, &target).await? else { return Ok(()) };
            pipeline.reposition(context, &reposition).await?;
            change(context, &target, |stored| stored.revision += 1).await?;
        }
        PipelineStatement::Drop(Target { name, if_exists }) => {
            remove(runners, &context.resolve(&name)?, if_exists).await?;
        }
    }
    runners.follow_definitions().await
}

async fn create_pipeline(
    context: &Arc<Context>,
    runners: &Arc<Runners>,
    create: CreatePipeline,
) -> Result<()> {
    let CreatePipeline { name, on_existing, mut options, insert } = create;
    let name = context.resolve(&name)?;
    context.require_definable(&name).await?;
    let may_store = |streaming: &Streaming| {
        may_create(streaming.pipeline(&name).is_some(), on_existing, "pipeline", &name)
    };
    let mut streaming = context.definitions().await?.streaming.clone();
    if !may_store(&streaming)? {
        return Ok(());
    }
    let paused = Options::new(&options).choice("start_paused", &[("true", true), ("false", false)])?;
    options.remove("start_paused");
    Tuning::of(&options)?;
    let settings = context.settings();
    let definition = PipelineDefinition {
        id: Uuid::new_v4(),
        name: name.clone(),
        source: source_of(context, &streaming, &insert)?,
        sink: context.resolve(&insert.sink)?,
        sql: insert.text,
        default_schema: context.current_schema(),
        time_zone: settings.time_zone.name().to_owned(),
        strict: settings.strict,
        options,
        started: false,
        failure: None,
        revision: 0,
        created_on_ms: Utc::now().timestamp_millis(),
    };
    let add = |streaming: &mut Streaming| {
        // Someone stopped it for a reason that a new query need not remove. One that failed does start again.
        let was_stopped = streaming.pipeline(&name).is_some_and(|old| !old.started && old.failure.is_none());
        let started = !paused.unwrap_or(was_stopped);
        streaming.put_pipeline(PipelineDefinition { started, ..definition.clone() });
        check_exclusive_resources(context, streaming, |it| it.name == name)?;
        Pipeline::find(streaming, &name)
    };
    add(&mut streaming)?.prepare(&runners.runtime.context).await?;
    let storing = context.update_definitions(|definitions| {
        may_store(&definitions.streaming)?.then(|| add(&mut definitions.streaming)).transpose()
    });
    match storing.await? {
        Some(pipeline) if pipeline.definition.started => runners.store_start(&pipeline).await,
        _ => Ok(()),
    }
}

/// The one source that the query reads.
fn source_of(context: &Context, streaming: &Streaming, insert: &InsertInto) -> Result<ObjectName> {
    let tables = insert.tables()?;
    let mut sources: Vec<_> = tables.iter().filter_map(|table| context.resolve(table).ok()).collect();
    sources.retain(|name| streaming.end(End::Source, name).is_some());
    match sources.as_slice() {
        [source, others @ ..] if others.iter().all(|other| other == source) => Ok(source.clone()),
        [_, ..] => Err(Error::invalid_input(TWO_STREAMS)),
        [] => {
            let named = tables.first().map(|table| format!(", and {table} is not one")).unwrap_or_default();
            let message = format!("a pipeline selects FROM a source{named}; define it with CREATE SOURCE");
            Err(Error::new(ErrorKind::NotFound, message))
        }
    }
}

/// Refuses two pipelines that would take records from each other, now that those for which `is_changed` holds have changed.
pub(super) fn check_exclusive_resources(
    context: &Arc<Context>,
    streaming: &Streaming,
    is_changed: impl Fn(&PipelineDefinition) -> bool,
) -> Result<()> {
    // A build that lacks one pipeline's connector can still define others.
    let resource_of = |pipeline: &Pipeline| pipeline.source(context).ok()?.exclusive_resource();
    if Pipeline::all(streaming, is_changed)?.iter().all(|pipeline| resource_of(pipeline).is_none()) {
        return Ok(());
    }
    let mut users = HashMap::new();
    for definition in streaming.pipelines() {
        if let Some(resource) = resource_of(&Pipeline::new(streaming, definition.clone())?)
            && let Some(other) = users.insert(resource.clone(), &definition.name)
        {
            return Err(Error::invalid_input(format!(
                "the pipelines {other} and {} would share {resource}, and each miss records; give each its own",
                definition.name
            )));
        }
    }
    Ok(())
}

async fn set_options(
    context: &Context,
    target: &Target,
    options: &BTreeMap<String, Option<String>>,
) -> Result<()> {
    if let Some(unknown) = options.keys().find(|name| !Tuning::OPTIONS.contains(&name.as_str())) {
        return Err(Error::invalid_input(format!(
            "{unknown} cannot be altered; ALTER PIPELINE takes {}, and START and STOP set its state",
            Tuning::OPTIONS.join(", ")
        )));
    }
    let apply = |stored: &mut PipelineDefinition| {
        stored.options.retain(|name, _| !options.contains_key(name));
        stored
            .options
            .extend(options.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?))));
    };
    let Some(mut altered) = find(context, target).await? else { return Ok(()) };
    apply(&mut altered.definition);
    altered.tuning()?;
    altered.check_can_log(context).await?;
    change(context, target, apply).await
}

/// Its runner here commits first. Removing its positions then fences those of other processes.
pub(super) async fn remove(runners: &Arc<Runners>, name: &ObjectName, if_exists: bool) -> Result<()> {
    let context = &runners.runtime.context;
    let removing = context.update_definitions(|definitions| {
        let removed = definitions.streaming.remove_pipeline(name);
        removed.map(|removed| Pipeline::new(&definitions.streaming, removed)).transpose()
    });
    let Some(pipeline) = removing.await? else { return missing(if_exists, "pipeline", name) };
    runners.follow_definitions().await?;
    context.warehouse.drop_table(&pipeline.health_table()).await?;
    if let Some(table) = context.warehouse.load_table(&pipeline.sink()?.table.table_name()).await? {
        let inputs = inputs_of(pipeline.definition.id);
        runners.runtime.committer(&table).remove_positions(&inputs, |_| true).await?;
    }
    Ok(())
}

/// The pipeline that `target` names; `None` only if it may be missing.
async fn find(context: &Context, target: &Target) -> Result<Option<Pipeline>> {
    let (name, definitions) = (context.resolve(&target.name)?, context.definitions().await?);
    if target.if_exists && definitions.streaming.pipeline(&name).is_none() {
        return Ok(None);
    }
    Pipeline::find(&definitions.streaming, &name).map(Some)
}

async fn change(context: &Context, target: &Target, change: impl Fn(&mut PipelineDefinition)) -> Result<()> {
    let name = context.resolve(&target.name)?;
    let changing = context.update_definitions(|definitions| {
        let changed = definitions.streaming.pipeline_mut(&name).map(&change);
        changed.map_or_else(|| missing(target.if_exists, "pipeline", &name), Ok)
    });
    changing.await
}
