//! The statements that change a pipeline. They change what is stored, and the runners of every process follow.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use chrono::Utc;
use datafusion_pipes_exec::pipe::PipelineQuery;
use datafusion_pipes_sql::statement::{
    CreatePipeline, End, InsertInto, OnExisting, PipelineStatement, Target,
};
use uuid::Uuid;

use super::{ends, missing, pipe};
use crate::definitions::{PipelineDefinition, Streaming};
use crate::engine::{Engine, ObjectName};
use crate::pipeline::{Options, Pipeline, Tuning};
use crate::{Error, ErrorKind, Result};

pub(super) async fn run(engine: &Arc<Engine>, statement: PipelineStatement) -> Result<()> {
    match statement {
        PipelineStatement::CreateEnd(create) => ends::create(engine, create).await?,
        PipelineStatement::DropEnd(end, Target { name, if_exists }) => {
            ends::remove(engine, end, &engine.resolve(&name)?, if_exists).await?;
        }
        PipelineStatement::Create(create) => create_pipeline(engine, create).await?,
        PipelineStatement::Start(target) => {
            let Some(pipeline) = find(engine, &target).await? else { return Ok(()) };
            pipeline.prepare(engine).await?;
            pipeline.fix_start(engine).await?;
            change(engine, &target, |stored| (stored.started, stored.failure) = (true, None)).await?;
        }
        PipelineStatement::Stop(target) => {
            change(engine, &target, |stored| (stored.started, stored.failure) = (false, None)).await?;
        }
        PipelineStatement::SetOptions(target, options) => set_options(engine, &target, &options).await?,
        PipelineStatement::Reposition(target, reposition) => {
            let Some(pipeline) = find(engine, &target).await? else { return Ok(()) };
            pipeline.reposition(engine, &reposition).await?;
            change(engine, &target, |stored| stored.revision += 1).await?;
        }
        PipelineStatement::Drop(Target { name, if_exists }) => {
            remove(engine, &engine.resolve(&name)?, if_exists).await?;
        }
    }
    engine.runners.follow_definitions(engine).await
}

async fn create_pipeline(engine: &Arc<Engine>, create: CreatePipeline) -> Result<()> {
    let CreatePipeline { name, on_existing, mut options, insert } = create;
    let name = engine.resolve(&name)?;
    engine.require_definable(&name).await?;
    let is_kept = |streaming: &Streaming| match (streaming.pipeline(&name), on_existing) {
        (Some(_), OnExisting::Fail) => Err(Error::already_exists("pipeline", &name)),
        (existing, _) => Ok(existing.is_some() && on_existing == OnExisting::Keep),
    };
    let mut streaming = engine.definitions().await?.streaming.clone();
    if is_kept(&streaming)? {
        return Ok(());
    }
    let paused = Options::new(&options).choice("start_paused", &[("true", true), ("false", false)])?;
    options.remove("start_paused");
    Tuning::of(&options)?;
    let settings = engine.settings();
    let definition = PipelineDefinition {
        id: Uuid::new_v4(),
        name: name.clone(),
        source: source_of(engine, &streaming, &insert)?,
        sink: engine.resolve(&insert.sink)?,
        sql: insert.text,
        default_schema: engine.current_schema(),
        time_zone: settings.time_zone.name().to_owned(),
        strict: settings.strict,
        options,
        started: paused != Some(true),
        failure: None,
        revision: 0,
        created_on_ms: Utc::now().timestamp_millis(),
    };
    let add = |streaming: &mut Streaming| {
        streaming.put_pipeline(definition.clone());
        check_claims(streaming)?;
        Pipeline::find(streaming, &name)
    };
    add(&mut streaming)?.prepare(engine).await?;
    let storing = engine.update_definitions(|definitions| {
        if is_kept(&definitions.streaming)? { Ok(None) } else { add(&mut definitions.streaming).map(Some) }
    });
    match storing.await? {
        Some(pipeline) if definition.started => pipeline.fix_start(engine).await,
        _ => Ok(()),
    }
}

/// The one source that the query reads.
fn source_of(engine: &Engine, streaming: &Streaming, insert: &InsertInto) -> Result<ObjectName> {
    let tables = insert.tables()?;
    let mut sources: Vec<_> = tables.iter().filter_map(|table| engine.resolve(table).ok()).collect();
    sources.retain(|name| streaming.end(End::Source, name).is_some());
    match sources.as_slice() {
        [source, others @ ..] if others.iter().all(|other| other == source) => Ok(source.clone()),
        [_, ..] => Err(Error::invalid_input(PipelineQuery::TWO_STREAMS)),
        [] => {
            let named = tables.first().map(|table| format!(", and {table} is not one")).unwrap_or_default();
            let message = format!("a pipeline selects FROM a source{named}; define it with CREATE SOURCE");
            Err(Error::new(ErrorKind::NotFound, message))
        }
    }
}

/// Refuses two pipelines that would take records from each other.
pub(super) fn check_claims(streaming: &Streaming) -> Result<()> {
    let mut claims = HashMap::new();
    for definition in streaming.pipelines() {
        // A build that lacks one pipeline's connector can still define others.
        let connector = Pipeline::new(streaming, definition.clone())?.connector().ok();
        if let Some(claim) = connector.and_then(|connector| connector.exclusive_claim())
            && let Some(other) = claims.insert(claim.clone(), &definition.name)
        {
            return Err(Error::invalid_input(format!(
                "the pipelines {other} and {} would share {claim}, and each miss records; give each its own",
                definition.name
            )));
        }
    }
    Ok(())
}

async fn set_options(
    engine: &Arc<Engine>,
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
    let Some(mut altered) = find(engine, target).await? else { return Ok(()) };
    apply(&mut altered.definition);
    altered.tuning()?;
    altered.check_can_log(engine).await?;
    change(engine, target, apply).await
}

/// Its runner here commits first. Removing its positions then fences those of other processes.
pub(super) async fn remove(engine: &Arc<Engine>, name: &ObjectName, if_exists: bool) -> Result<()> {
    let removing = engine.update_definitions(|definitions| {
        let removed = definitions.streaming.remove_pipeline(name);
        removed.map(|removed| Pipeline::new(&definitions.streaming, removed)).transpose()
    });
    let Some(pipeline) = removing.await? else { return missing(if_exists, "pipeline", name) };
    engine.runners.follow_definitions(engine).await?;
    engine.warehouse.drop_table(&pipeline.health_table()).await?;
    match engine.warehouse.load_table(&pipeline.sink()?.table.table_name()).await? {
        Some(table) => pipe::forget_inputs(engine, &table, pipeline.definition.id).await,
        None => Ok(()),
    }
}

/// The pipeline that `target` names; `None` only if it may be missing.
async fn find(engine: &Engine, target: &Target) -> Result<Option<Pipeline>> {
    let (name, definitions) = (engine.resolve(&target.name)?, engine.definitions().await?);
    if target.if_exists && definitions.streaming.pipeline(&name).is_none() {
        return Ok(None);
    }
    Pipeline::find(&definitions.streaming, &name).map(Some)
}

async fn change(engine: &Engine, target: &Target, change: impl Fn(&mut PipelineDefinition)) -> Result<()> {
    let name = engine.resolve(&target.name)?;
    let changing = engine.update_definitions(|definitions| {
        let changed = definitions.streaming.pipeline_mut(&name).map(&change);
        changed.map_or_else(|| missing(target.if_exists, "pipeline", &name), Ok)
    });
    changing.await
}
