//! `tokenswarm run`.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use tokenswarm_common::result::{Run, Status};
use tokenswarm_common::units::rough_time;
use tokenswarm_coordinator::{
    Fleet, Live, Progress, Runner, SETTINGS_FILE, Store, read_result, require_same_load,
    require_same_setup,
};

use super::fleet::Recruits;
use super::results::text_of;
use crate::args::Format;
use crate::config::Flags;
use crate::console::{Console, print};
use crate::exit::{DONE, MISSED, UNTRUSTED, wrong};
use crate::progress::Display;
use crate::signals::{Interruption, Signals};
use crate::{saved, settings};

const LOG_ROOM: usize = 8 << 20;

enum Ending {
    Ran(Result<()>),
    OutOfTime(Duration),
    Interrupted(Interruption),
}

pub(crate) fn run(flags: Flags, console: &Console) -> Result<u8> {
    let flags = all_flags(flags)?;
    let args = flags.parse()?;
    let (results, format) = (&args.results, args.results.format);
    let directory = results
        .resume
        .clone()
        .or(results.output.clone())
        .unwrap_or_else(|| dated_folder(Path::new("")));
    let is_done = |run: &Run| {
        run.complete
            && (run.search.is_some() || run.cells.iter().all(|cell| cell.status != Status::Failed))
    };
    if let Some(done) = results
        .resume
        .as_deref()
        .and_then(|directory| read_result(directory).ok())
        .filter(is_done)
    {
        // Printing needs no key, header or other file that the run did.
        if let Ok(mut settings) = settings::settings(&args, 0) {
            settings.workload.asked.extend(
                done.workload
                    .asked
                    .clone()
                    .into_iter()
                    .filter(|(name, _)| name == "header" || name == "file"),
            );
            require_same_load(&done.workload, &settings.workload)?;
            require_same_setup(&done.setup, &settings.setup)?;
        }
        let store = args
            .monitoring
            .log_result
            .then(|| Store::open(&directory, true))
            .transpose()?;
        return present(&done, format, store.as_ref().map(|opened| &opened.0))
            .map(|()| verdict(&done));
    }
    let recruits = Recruits::of(&args)?;
    let mut settings = settings::settings(&args, recruits.count())?;
    let (mut store, earlier) = Store::open(&directory, results.resume.is_some())?;
    earlier
        .iter()
        .try_for_each(|earlier| require_same_setup(&earlier.setup, &settings.setup))?;
    crate::traffic::load_file(&args, &mut settings, store.directory())?;
    store.settings = saved::config(&flags, &settings);

    let (result, ending) = super::block_on(async {
        let (mut signals, fleet, display) = (
            Signals::listen()?,
            Fleet::start(),
            RefCell::new(Display::new(console)),
        );
        let live = args
            .monitoring
            .metrics_listen
            .map(|address| (address, Live::default()));
        if let Some((address, live)) = &live {
            let address = live.serve(*address, &fleet).await.with_context(|| {
                format!("can't listen on {address}; choose another --metrics-listen")
            })?;
            tracing::info!("serving metrics on http://{address}/metrics");
        }
        let observe = &|news: Progress| {
            display.borrow_mut().show(news);
            live.iter().for_each(|(_, live)| live.observe(news));
        };
        let mut runner = Runner {
            fleet: &fleet,
            settings: &settings,
            store: &store,
            observe,
            result: None,
        };
        let ending = tokio::select! {
            result = async { recruits.call_up(&fleet).await?; Ok(runner.run(earlier).await?) } => Ending::Ran(result),
            Some(limit) = async { tokio::time::sleep(results.max_time?).await; results.max_time } => Ending::OutOfTime(limit),
            signal = signals.next() => Ending::Interrupted(signal),
            () = async { loop { tokio::time::sleep(Duration::from_secs(1)).await; display.borrow().draw(); } } => unreachable!("it draws for ever"),
        };
        let reason = match &ending {
            Ending::Ran(result) => result.as_ref().err().map(|error| format!("{error:#}")),
            Ending::OutOfTime(limit) => {
                Some(format!("the --max-time of {} ran out", rough_time(*limit)))
            }
            Ending::Interrupted(_) => Some("the run was interrupted".into()),
        };
        if let Some(Err(error)) = reason.map(|reason| runner.stop(&reason)) {
            tracing::warn!("{error}");
        }
        // After anything but Ctrl-C, a scheduler may be about to start this coordinator again.
        match ending {
            Ending::Interrupted(signal) if signal != Interruption::CtrlC => fleet.leave().await,
            _ => fleet.dismiss().await,
        }
        Ok((runner.result, ending))
    })?;

    if let Some(run) = &result {
        store
            .save_reports(&text_of(run, Format::Markdown), &text_of(run, Format::Html))
            .unwrap_or_else(|error| tracing::warn!("{error}"));
        console.finish();
        let shown = present(run, format, args.monitoring.log_result.then_some(&store));
        let (place, resume) = (
            directory.display(),
            format!("tokenswarm run --resume {}", directory.display()),
        );
        console.line(match run.complete {
            _ if results.dry_run => format!("The plan is in {place}. To run it: {resume}"),
            true => format!("The result is in {place}, with a page to share, report.html."),
            false => format!("The result is in {place}, with a page to share, report.html. To run the rest: {resume}"),
        });
        if matches!(ending, Ending::Ran(Ok(()))) {
            shown?;
        }
    }
    match ending {
        Ending::Ran(ran) => ran.map(|()| result.as_ref().map_or(DONE, verdict)),
        Ending::OutOfTime(limit) => {
            anyhow::bail!(
                "the --max-time of {} ran out before the last cell.",
                rough_time(limit)
            )
        }
        Ending::Interrupted(signal) => Ok(signal.exit_code()),
    }
}

/// Prints the report, and then the store's directory if there is one to log.
fn present(run: &Run, format: Format, logged: Option<&Store>) -> Result<()> {
    print(&text_of(run, format)).context("can't print the report")?;
    let Some(store) = logged else { return Ok(()) };
    let lines = store
        .bundle(
            run,
            text_of(run, Format::Markdown),
            text_of(run, Format::Html),
        )
        .context("can't read the result back")?;
    lines
        .iter()
        .try_for_each(|line| print(line))
        .context("can't print the result")?;
    let size: usize = lines.iter().map(String::len).sum();
    if size > LOG_ROOM {
        tracing::warn!(
            "the result takes {} MiB of log, and a pod's log rotates at 10 MiB. Keep a run this large on a volume.",
            size >> 20
        );
    }
    Ok(())
}

/// The command line, over the config file, over the settings of the run that is resumed.
fn all_flags(mut flags: Flags) -> Result<Flags> {
    if let Some(path) = flags.path("config") {
        flags = flags.over(Flags::read(&path)?, false);
    }
    if let Some(path) = flags.path("resume").filter(|path| path.is_file()) {
        return Err(wrong(format!(
            "{} is a file. --resume takes the run's directory.",
            path.display()
        )));
    }
    if let Some(path) = flags
        .path("resume")
        .map(|directory| directory.join(SETTINGS_FILE))
        .filter(|path| path.exists())
    {
        flags = flags.over(Flags::read(&path)?, true);
    }
    Ok(flags)
}

/// A search is judged by the cell that confirms its answer.
fn verdict(run: &Run) -> u8 {
    let cells = match (&run.search, run.confirming_cell()) {
        (None, _) => &run.cells,
        (_, Some(confirming)) => std::slice::from_ref(confirming),
        (_, None) => return MISSED,
    };
    match cells {
        _ if cells.iter().any(|cell| cell.status.is_untrusted()) => UNTRUSTED,
        _ if cells.iter().any(|cell| cell.slo_met == Some(false)) => MISSED,
        _ => DONE,
    }
}

pub(super) fn dated_folder(parent: &Path) -> PathBuf {
    let name = format!(
        "tokenswarm-{}",
        humantime::format_rfc3339_seconds(SystemTime::now())
    )
    .replace(':', "");
    let others = (2..).map(|number| parent.join(format!("{name}-{number}")));
    [parent.join(&name)]
        .into_iter()
        .chain(others)
        .find(|folder| !folder.exists())
        .unwrap_or_default()
}
