//! `tokenswarm run`, `search` and `replay`.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use tokenswarm_report::Style;

use anyhow::{Context, Result, anyhow, bail};
use tokenswarm_common::result::{Run, Status};
use tokenswarm_common::units::rough_time;
use tokenswarm_coordinator::{
    Experiment, Fleet, Live, Progress, Runner, SETTINGS_FILE, Settings, Store, read_result,
    require_same_load, require_same_setup,
};

use super::fleet::AgentSources;
use super::results::{printed, saved_report};
use crate::args;
use crate::config::Flags;
use crate::console::{Console, print};
use crate::exit::{self, DONE, wrong};
use crate::progress::Display;
use crate::request::{self, saved};
use crate::signals::{self, Grace, Interruption, Signals};

/// A pod's log rotates at 10 MiB, and holds the progress too.
const LOG_ROOM: usize = 8 << 20;
const REDRAW: Duration = Duration::from_secs(1);
const SERVER_LOOK: Duration = Duration::from_millis(200);

enum Ending {
    Ran(Result<()>),
    OutOfTime(Duration),
    Interrupted(Interruption),
}

impl Ending {
    /// None if the run reached its end.
    fn reason(&self) -> Option<String> {
        match self {
            Self::Ran(Ok(())) => None,
            Self::Ran(Err(error)) => Some(format!("{error:#}")),
            Self::OutOfTime(limit) => {
                Some(format!("the --max-time of {} ran out", rough_time(*limit)))
            }
            Self::Interrupted(_) => Some("the run was interrupted".into()),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Role<'a> {
    Alone,
    /// It prints no report, and stops once this says why its server has ended.
    InSweep(&'a dyn Fn() -> Option<String>),
}

pub(crate) fn run(flags: Flags, console: &Console) -> Result<u8> {
    run_as(Role::Alone, flags, console)
}

pub(super) fn run_as(role: Role, flags: Flags, console: &Console) -> Result<u8> {
    let flags = all_flags(flags)?;
    let args = flags.parse()?;
    let results = &args.results;
    if let Some(directory) = &results.resume
        && let Ok(earlier) = read_result(directory)
        && is_done(&earlier)
    {
        return match role {
            Role::Alone => show_again(&earlier, directory, &args),
            Role::InSweep(_) => Ok(exit_code(&earlier)),
        };
    }

    let sources = AgentSources::of(&args)?;
    let mut settings = request::settings(&args, sources.count())?;
    let named = results.resume.clone().or(results.output.clone());
    // A dry run that saves nothing still needs a place for a large file's rows.
    let scratch = || std::env::temp_dir().join(format!("tokenswarm-{:016x}", fastrand::u64(..)));
    let directory = named.unwrap_or_else(|| {
        if results.dry_run {
            scratch()
        } else {
            dated_folder(Path::new(""))
        }
    });
    let (mut store, mut earlier) = Store::open(&directory, results.resume.is_some())?;
    if let Some(earlier) = &earlier {
        require_same_setup(&earlier.setup, &settings.setup)?;
    }
    settings.cells.has_new_prompts &= earlier.is_none();
    let experiment = request::experiment(&args, store.directory())?;
    request::read_text(&args, &experiment, &mut settings)?;
    request::record_file(&mut settings.workload, &experiment);
    if let Some(earlier) = &mut earlier {
        request::adopt_unverifiable_file(earlier, &settings.workload);
    }
    store.settings = saved::config(&flags, &settings, args.traffic.workload.as_ref());

    let job = Job {
        role,
        args: &args,
        experiment: &experiment,
        settings: &settings,
        store: &store,
        console,
    };
    let mut result = None;
    let ending = super::block_on(job.supervise(sources, earlier, &mut result))?;
    if let Some(run) = &result {
        let shown = job.conclude(run);
        // A run's own trouble matters more than one in printing it.
        if matches!(ending, Ending::Ran(Ok(()))) {
            shown?;
        }
    }
    match ending {
        Ending::Ran(Ok(())) => Ok(result.as_ref().map_or(DONE, exit_code)),
        Ending::Ran(Err(error)) => Err(error),
        Ending::OutOfTime(limit) => bail!(
            "the --max-time of {} ran out before the last cell.",
            rough_time(limit)
        ),
        Ending::Interrupted(signal) => Ok(signal.exit_code()),
    }
}

struct Job<'a> {
    role: Role<'a>,
    args: &'a args::Run,
    experiment: &'a Experiment,
    settings: &'a Settings,
    store: &'a Store,
    console: &'a Console,
}

impl Job<'_> {
    /// Runs until the last cell, the time limit or a signal.
    async fn supervise(
        &self,
        sources: AgentSources,
        earlier: Option<Run>,
        result: &mut Option<Run>,
    ) -> Result<Ending> {
        let mut signals = Signals::listen()?;
        signals::allow(Grace::Planning);
        let fleet = Fleet::start();
        let display = RefCell::new(Display::new(self.console));
        let live = match self.args.monitoring.metrics_listen {
            Some(address) => Some(serve_metrics(address, &fleet).await?),
            None => None,
        };
        let observe = |news: Progress| {
            if matches!(news, Progress::Planned { .. }) {
                signals::allow(Grace::Working);
            }
            display.borrow_mut().show(news);
            if let Some(live) = &live {
                live.observe(news);
            }
        };
        let runner = Runner {
            experiment: self.experiment,
            settings: self.settings,
            fleet: &fleet,
            store: self.store,
            observe: &observe,
        };
        let work = async {
            sources.start(&fleet).await?;
            Ok(runner.run(earlier, result).await?)
        };
        let ending = tokio::select! {
            ran = work => Ending::Ran(ran),
            Some(limit) = run_out(self.args.results.max_time) => Ending::OutOfTime(limit),
            signal = signals.next() => Ending::Interrupted(signal),
            Some(reason) = await_servers_end(self.role) => Ending::Ran(Err(anyhow!(reason))),
            () = keep_drawing(&display) => unreachable!("it draws for ever"),
        };
        self.console.hide_progress();

        if let Some(run) = result
            && let Some(reason) = ending.reason()
            && self.store.is_in_place()
            && !self.args.results.dry_run
            && let Err(error) = self.store.save_stopped(run, &reason)
        {
            tracing::warn!("{error}");
        }
        // After anything but Ctrl-C, a scheduler may be about to start this coordinator again.
        match ending {
            Ending::Interrupted(signal) if signal != Interruption::CtrlC => fleet.leave().await,
            _ => fleet.dismiss().await,
        }
        Ok(ending)
    }

    /// Saves and prints the reports, and says where they are.
    fn conclude(&self, run: &Run) -> Result<()> {
        let Self {
            args,
            store,
            console,
            ..
        } = self;
        if matches!(self.role, Role::InSweep(_)) {
            save_reports(run, store);
            console.hide_progress();
            return Ok(());
        }
        if !store.is_in_place() || args.results.dry_run && args.results.output.is_none() {
            console.finish();
            return print_report(run, args, None);
        }
        if args.results.dry_run {
            store.save(run)?;
        }
        save_reports(run, store);

        let place = store.directory().display();
        let resume = format!(
            "tokenswarm run --resume {}",
            tokenswarm_common::text::shell_word(&place.to_string())
        );
        let saved = format!("The result is in {place}, with a page to share, report.html.");
        if args.results.dry_run {
            console.line(format!("The plan is in {place}. To run it: {resume}"));
        } else if run.complete {
            console.line(saved);
        } else {
            console.line(format!("{saved} To run the rest: {resume}"));
        }
        console.finish();
        print_report(run, args, Some(store.directory()))?;
        if args.monitoring.log_result {
            print_bundle(run, store)?;
        }
        Ok(())
    }
}

fn save_reports(run: &Run, store: &Store) {
    if let Err(error) = store.save_reports(
        &saved_report(run, Style::Markdown),
        &saved_report(run, Style::Html),
    ) {
        tracing::warn!("{error}");
    }
}

async fn serve_metrics(address: SocketAddr, fleet: &Fleet) -> Result<Live> {
    let live = Live::default();
    let address = live
        .serve(address, fleet)
        .await
        .with_context(|| format!("can't listen on {address}; choose another --metrics-listen"))?;
    tracing::info!("serving metrics on http://{address}/metrics");
    Ok(live)
}

/// Returns the limit once it has passed, and at once if there is none.
async fn run_out(limit: Option<Duration>) -> Option<Duration> {
    tokio::time::sleep(limit?).await;
    limit
}

/// Returns at once for a run that has no server of its own.
async fn await_servers_end(role: Role<'_>) -> Option<String> {
    let Role::InSweep(why_ended) = role else {
        return None;
    };
    loop {
        if let Some(reason) = why_ended() {
            return Some(reason);
        }
        tokio::time::sleep(SERVER_LOOK).await;
    }
}

async fn keep_drawing(display: &RefCell<Display<'_>>) {
    loop {
        tokio::time::sleep(REDRAW).await;
        display.borrow_mut().tick();
    }
}

/// Resuming it would run nothing.
fn is_done(run: &Run) -> bool {
    let has_cells_to_retry =
        run.search.is_none() && run.cells.iter().any(|cell| cell.status == Status::Failed);
    run.complete && !has_cells_to_retry
}

/// Printing a run needs no key, header or file that running it did.
fn show_again(done: &Run, directory: &Path, args: &args::Run) -> Result<u8> {
    if let Ok(mut settings) = request::settings(args, 0) {
        for name in ["header", "file", "text"] {
            if let Some(value) = done.workload.asked.get(name) {
                settings.workload.asked.insert(name.into(), value.clone());
            }
        }
        require_same_load(&done.workload, &settings.workload)?;
        require_same_setup(&done.setup, &settings.setup)?;
    }
    if Store::lacks_reports(directory) {
        match Store::open(directory, true) {
            Ok((store, _)) => save_reports(done, &store),
            Err(error) => tracing::warn!("the reports can't be brought up to date: {error}"),
        }
    }
    let logged = if args.monitoring.log_result {
        Some(Store::open(directory, true)?)
    } else {
        None
    };
    print_report(done, args, Some(directory))?;
    if let Some((store, _)) = &logged {
        print_bundle(done, store)?;
    }
    Ok(exit_code(done))
}

fn print_report(run: &Run, args: &args::Run, directory: Option<&Path>) -> Result<()> {
    print(&printed(
        run,
        args.results.format,
        args.results.details,
        directory,
    ))
    .context("can't print the report")
}

/// The whole directory, for `tokenswarm unpack`.
fn print_bundle(run: &Run, store: &Store) -> Result<()> {
    let lines = store
        .bundle(
            run,
            saved_report(run, Style::Markdown),
            saved_report(run, Style::Html),
        )
        .context("can't read the result back")?;
    for line in &lines {
        print(line).context("can't print the result")?;
    }
    let size: usize = lines.iter().map(String::len).sum();
    if size > LOG_ROOM {
        tracing::warn!(
            "the result takes {} MiB of log, and a pod's log rotates at 10 MiB. Keep a run this \
             large on a volume.",
            size >> 20
        );
    }
    Ok(())
}

/// The command line, over the config file, over the settings of the run that is resumed.
pub(super) fn all_flags(mut flags: Flags) -> Result<Flags> {
    if let Some(path) = flags.path("config") {
        flags = flags.over(Flags::read(&path)?);
    }
    let Some(directory) = flags.path("resume") else {
        return Ok(flags);
    };
    if directory.is_file() {
        return Err(wrong(format!(
            "{} is a file. --resume takes the run's directory.",
            directory.display()
        )));
    }
    let saved = directory.join(SETTINGS_FILE);
    if saved.exists() {
        flags = flags.over_saved(Flags::read(&saved)?);
    }
    Ok(flags)
}

fn exit_code(run: &Run) -> u8 {
    exit::of_verdict(tokenswarm_decide::verdict::of_run(run))
}

/// One that doesn't exist yet.
pub(super) fn dated_folder(parent: &Path) -> PathBuf {
    let now = humantime::format_rfc3339_seconds(SystemTime::now());
    let name = format!("tokenswarm-{now}").replace(':', "");
    let mut folder = parent.join(&name);
    let mut number = 1;
    while folder.exists() {
        number += 1;
        folder = parent.join(format!("{name}-{number}"));
    }
    folder
}
