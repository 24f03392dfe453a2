//! `tokenswarm selftest`: ever more streams against simulators on this machine, until a cell isn't
//! valid.

use crate::screen;
use std::process::Stdio;

use anyhow::{Context, Result};
use tokenswarm_common::check::CheckId;
use tokenswarm_common::result::{Agent, Cell, Run, Status};
use tokenswarm_common::text::one_line;
use tokenswarm_common::units::{counted, figure, grouped};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::args::Selftest;
use crate::console::{Console, print};
use crate::exit::{DONE, UNTRUSTED};
use crate::signals::Signals;

/// A simulator runs on one thread, so a larger machine gets several.
const MOST_SIMULATORS: usize = 16;
/// The climb begins here, and doubles.
const FIRST_STREAMS: u32 = 256;
/// How often the gap between a number that passed and one that failed is halved.
const NARROWINGS: u32 = 2;
/// Streams that get under this share of their speed are held up by the simulator.
const LEAST_SPEED_SHARE: f64 = 0.9;
const SERVER: &str = "sim --listen 127.0.0.1:0 --step-ms-per-k 0 --prefill-ms-per-token 0 \
                      --prefill-ms-per-token-squared 0 --prefill-chunk 100000000 --running-limit \
                      1000000 --kv-capacity 2000000000";
const CELL: &str =
    "run --no-prefill --contexts 64 --kv-capacity none --warmup 2 --duration 4 --format json";

/// Why a number of streams wasn't measured faithfully.
enum Obstacle {
    Checks(Vec<String>),
    /// The tok/s that its streams got.
    SlowSimulator(f64),
}

pub(crate) fn selftest(args: &Selftest, console: &Console) -> Result<u8> {
    super::block_on(async {
        let mut signals = Signals::listen()?;
        tokio::select! {
            code = climb(args, console) => code,
            signal = signals.next() => Ok(signal.exit_code()),
        }
    })
}

/// This program, ended when it is dropped. It has a limit on files of its own, and none of the
/// user's settings.
fn again(words: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(words.split(' '))
        .env_clear()
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    Ok(command)
}

async fn simulator(speed: u32) -> Result<(Child, String)> {
    let mut child = again(&format!("{SERVER} --step-ms {}", 1000.0 / f64::from(speed)))?.spawn()?;
    let output = child.stdout.take().context("it has no output")?;
    let line = BufReader::new(output)
        .lines()
        .next_line()
        .await?
        .context("the simulator can't listen on loopback")?;
    let url = line.rsplit(' ').next().unwrap_or_default().to_owned();
    Ok((child, url))
}

/// Replies take two seconds, so the window holds sends and first tokens too.
async fn measure(urls: &str, streams: u32, speed: u32) -> Result<(Agent, Cell)> {
    let folder = tempfile::tempdir()?;
    let words = format!(
        "{CELL} {urls} --concurrency {streams} --max-tokens {} --output",
        2 * speed
    );
    let output = again(&words)?.arg(folder.path()).output().await?;
    if let Ok(mut run) = Run::from_json(&String::from_utf8_lossy(&output.stdout))
        && let Some(measured) = run.agents.pop().zip(run.cells.pop())
    {
        return Ok(measured);
    }
    let log = String::from_utf8_lossy(&output.stderr);
    let last_words = one_line(log.lines().last().unwrap_or_default(), 300);
    anyhow::bail!("a run of {streams} streams failed: {last_words}")
}

fn obstacle(cell: &Cell, speed: u32) -> Option<Obstacle> {
    if cell.status.is_trusted() {
        let got = cell.request_tokens_per_s.unwrap_or(0.0);
        return (got < LEAST_SPEED_SHARE * f64::from(speed))
            .then_some(Obstacle::SlowSimulator(got));
    }
    let mut faults: Vec<_> = cell.faults().collect();
    // An agent that falls behind makes other checks fail too.
    if cell.status == Status::ClientLimited {
        faults.retain(|check| check.is(CheckId::ClientLag) || check.is(CheckId::ClientResources));
    }
    Some(Obstacle::Checks(
        faults
            .into_iter()
            .map(|check| check.detail.clone())
            .collect(),
    ))
}

/// Measures one number of streams, and notes what the agent says of itself.
async fn step(
    urls: &str,
    streams: u32,
    speed: u32,
    agent: &mut Agent,
    console: &Console,
) -> Result<Option<Obstacle>> {
    let (introduced, cell) = measure(urls, streams, speed).await?;
    *agent = introduced;
    let got = figure(cell.request_tokens_per_s.unwrap_or(0.0));
    console.line(format!(
        "{:>7} streams: {}, {got} tok/s each",
        grouped(streams),
        cell.status.words()
    ));
    Ok(obstacle(&cell, speed))
}

async fn climb(args: &Selftest, console: &Console) -> Result<u8> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let starts = (0..(cores / 2).clamp(1, MOST_SIMULATORS)).map(|_| simulator(args.user_speed));
    let simulators = futures_util::future::try_join_all(starts).await?;
    let flags: Vec<_> = simulators
        .iter()
        .map(|(_, url)| format!("--url {url}"))
        .collect();
    let urls = flags.join(" ");

    let mut good = 0;
    let mut bad = None;
    let mut agent = Agent::default();
    let mut streams = args.max_streams.min(FIRST_STREAMS);
    let mut narrowings = 0;
    while streams > good && narrowings <= NARROWINGS {
        let mut found = step(&urls, streams, args.user_speed, &mut agent, console).await;
        // One noisy moment must not decide.
        if !matches!(found, Ok(None)) {
            found = step(&urls, streams, args.user_speed, &mut agent, console).await;
        }
        match found {
            Ok(None) => good = streams,
            Ok(Some(obstacle)) => bad = Some((streams, obstacle)),
            Err(error) if good > 0 => {
                bad = Some((streams, Obstacle::Checks(vec![error.to_string()])))
            }
            Err(error) => return Err(error),
        }
        streams = match &bad {
            None => (good * 2).min(args.max_streams),
            Some((too_many, _)) if good == 0 => too_many / 4,
            Some((too_many, _)) => {
                narrowings += 1;
                good.midpoint(*too_many)
            }
        };
    }
    report(args, good, bad, &agent)
}

/// `good` is the most streams that were measured faithfully, and `bad` the fewest that weren't.
fn report(args: &Selftest, good: u32, bad: Option<(u32, Obstacle)>, agent: &Agent) -> Result<u8> {
    let mut lines = vec![format!(
        "This machine measures {} of {} tok/s faithfully, with the simulator on the same cores.",
        counted(good.into(), "stream"),
        args.user_speed
    )];
    lines.extend(match bad {
        Some((streams, Obstacle::Checks(details))) => details
            .iter()
            .map(|detail| format!("At {}: {detail}", grouped(streams)))
            .collect(),
        Some((streams, Obstacle::SlowSimulator(got))) => vec![format!(
            "At {} the simulator fell behind first, at {} tok/s a stream, so an agent may take \
             more.",
            grouped(streams),
            figure(got)
        )],
        None => vec!["That is the --max-streams of this test, so it may take more.".into()],
    });
    let answer_lines = lines.len();
    lines.extend([
        format!(
            "Cores: {}. A container's CPU limit counts, and throttles: remove it, or add agents.",
            agent.cores
        ),
        format!(
            "Open files: {}, one for each stream. `ulimit -Hn`, or systemd's LimitNOFILE, raises \
             that.",
            grouped(agent.open_files)
        ),
    ]);
    lines.extend(agent.ports.map(|ports| {
        format!(
            "Ports: {} for each server. The sysctl net.ipv4.ip_local_port_range widens that.",
            grouped(ports)
        )
    }));
    lines.rotate_left(answer_lines);
    print(&screen::of_output(false).wrap(&lines.join("\n")))?;
    Ok(if good > 0 { DONE } else { UNTRUSTED })
}
