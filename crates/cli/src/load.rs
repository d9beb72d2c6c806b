//! `dfpipe load`: runs a load, shows its progress on a terminal, and says what became of the records.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use datafusion_pipes::{Load, LoadReport, Pipes};
use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::exit::{Exit, Result, commit_and_stop, tell, unless_interrupted};
use crate::output::{self, Format};
use crate::summary::{count, list_rejected, tell_of_omissions, tell_of_rowless, warn_of_unfinished};

const DRY_RUN_ROWS: usize = 20;

/// The file name that stands for standard input.
pub(crate) const STANDARD_INPUT: &str = "-";

#[derive(clap::Args)]
pub(crate) struct LoadArgs {
    /// The pipe, or TABLE-streaming to match keys to a table's columns by name
    pipe: String,

    /// Files, folders, globs or object-store URLs; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    pub(crate) files: Vec<String>,

    /// An option of the file format, such as `ENCODING=WINDOWS1252` or `DATE_FORMAT=DD/MM/YYYY`
    #[arg(long = "option", value_name = "NAME=VALUE", value_parser = name_and_value)]
    options: Vec<(String, String)>,

    /// Load a file again from its start if the part already loaded has changed
    #[arg(long)]
    force: bool,

    /// What to do about a record that is rejected
    #[arg(long, value_enum, default_value_t = OnError::Continue)]
    on_error: OnError,

    /// Print the first rows and rejections, and write nothing
    #[arg(long, conflicts_with_all = ["force", "on_error"])]
    dry_run: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum OnError {
    /// Set it aside and load the others
    Continue,
    /// Stop at it, and commit nothing past it
    Abort,
}

fn name_and_value(text: &str) -> std::result::Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("give NAME=VALUE")
}

pub(crate) async fn run(pipes: &Pipes, args: &LoadArgs, format: Format) -> Result<Exit> {
    let on_error = match args.on_error {
        OnError::Continue => datafusion_pipes::OnError::Continue,
        OnError::Abort => datafusion_pipes::OnError::Abort,
    };
    let mut load = pipes.load(&args.pipe).force(args.force).on_error(on_error);
    for (name, value) in &args.options {
        load = load.option(name, value);
    }
    for file in &args.files {
        load = if file == STANDARD_INPUT { load.reader("stdin", io::stdin()) } else { load.file(file) };
    }
    if args.dry_run { preview(load, format).await } else { land(pipes, load).await }
}

async fn land(pipes: &Pipes, load: Load) -> Result<Exit> {
    let started = Instant::now();
    let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr());
    let load = if io::stderr().is_terminal() { with_progress(load, bar.clone())? } else { load };
    let report = unless_interrupted(Box::pin(load.run())).await;
    bar.finish_and_clear();
    let Some(report) = report.transpose()? else {
        return commit_and_stop(pipes, "load the same files again").await;
    };
    summarize(&report, started.elapsed());
    Ok(if report.is_whole() { Exit::Success } else { Exit::Rejections })
}

fn with_progress(load: Load, bar: ProgressBar) -> Result<Load> {
    let sized =
        ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left")?;
    bar.set_style(ProgressStyle::with_template("{spinner} {bytes}, {bytes_per_sec}")?);
    Ok(load.on_progress(move |progress| {
        if let (None, Some(total)) = (bar.length(), progress.total_bytes) {
            bar.set_style(sized.clone());
            bar.set_length(total);
        }
        bar.set_position(progress.bytes_read);
    }))
}

async fn preview(load: Load, format: Format) -> Result<Exit> {
    let preview = load.preview(DRY_RUN_ROWS).await?;
    let rows = count(preview.rows.num_rows() as u64, "row");
    output::print(format, &preview.rows.schema(), futures::stream::iter([Ok(preview.rows)])).await?;
    list_rejected(&preview.first_rejected, preview.records_rejected);
    tell(format_args!(
        "Dry run: the first {rows} from {}, of which {} would be rejected. Nothing was written.",
        count(preview.records, "record"),
        HumanCount(preview.records_rejected),
    ));
    Ok(Exit::Success)
}

fn summarize(report: &LoadReport, elapsed: Duration) {
    list_rejected(&report.first_rejected, report.records_rejected);
    report.unfinished.iter().for_each(warn_of_unfinished);
    let skipped = count(report.files_skipped as u64, "file");
    if report.files_loaded == 0 {
        tell(format_args!("Nothing new in {skipped}: empty, or loaded before."));
    } else {
        tell(format_args!(
            "Loaded {} from {} in {} ({:.2} s).",
            count(report.rows_inserted, "row"),
            count(report.records, "record"),
            count(report.files_loaded as u64, "file"),
            elapsed.as_secs_f64(),
        ));
        if report.files_skipped > 0 {
            tell(format_args!("{skipped} had nothing new."));
        }
    }
    if report.hidden_names > 0 {
        tell(format_args!("Skipped {} starting with . or _.", count(report.hidden_names as u64, "name")));
    }
    tell_of_omissions(report.skipped_rows, &report.unfilled_columns);
    tell_of_rowless(report.records_filtered, report.records_rejected, report.error_table.as_deref());
}
