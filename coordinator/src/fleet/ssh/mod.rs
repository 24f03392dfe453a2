//! Starts agents through the user's own `ssh`.
//!
//! The link is the session's standard input and output. So ssh authenticates and encrypts it, no
//! port is opened and no key is written anywhere, forwarding needn't be allowed, and the agent ends
//! when the session does.

mod command;
mod install;

use std::time::Duration;

use command::MARK;
use tokenswarm_common::text::one_line;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdout};
use tokio::time::{sleep, timeout};

use super::roster::Fleet;
use crate::error::Error;

/// For each line that a login script prints before the agent starts.
const START_PATIENCE: Duration = Duration::from_secs(60);
/// An agent that has been dismissed gets this long to end by itself.
const EXIT_PATIENCE: Duration = Duration::from_millis(500);
/// The pause before a restart doubles from a second to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(16);

struct Host {
    destination: String,
    /// The remote command for the binary.
    program: String,
    agent_name: String,
    reads_gpus: bool,
}

/// Starts an agent called `name` on `destination`, and starts it again whenever its session ends.
pub async fn start_over_ssh(
    fleet: &Fleet,
    destination: &str,
    name: &str,
    reads_gpus: bool,
) -> Result<(), Error> {
    let failed = |cause: String| Error::Failed(format!("--ssh {destination}: {cause}"));
    let host = Host {
        destination: destination.into(),
        program: install::install(destination).await.map_err(failed)?,
        agent_name: name.replace(
            |c: char| !c.is_ascii_alphanumeric() && !"-_.@".contains(c),
            "_",
        ),
        reads_gpus,
    };
    let first = open_session(fleet, &host).await.map_err(failed)?;
    fleet.children.spawn(supervise(fleet.clone(), host, first));
    Ok(())
}

async fn open_session(fleet: &Fleet, host: &Host) -> Result<Child, String> {
    let Host {
        destination,
        program,
        agent_name,
        reads_gpus,
    } = host;
    let flags = if *reads_gpus { " --nvidia-smi" } else { "" };
    let script = format!("echo {MARK}; exec {program} agent --stdio --name={agent_name}{flags}");
    let mut child = command::spawn(destination, &script)?;
    let (Some(input), Some(output), Some(errors)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err("ssh has no pipes".into());
    };
    tokio::spawn(relay_log(agent_name.clone(), errors));
    let mut output = BufReader::new(output);
    skip_to_mark(&mut output).await?;
    fleet.accept(tokio::io::join(output, input));
    Ok(child)
}

async fn relay_log(agent_name: String, errors: ChildStderr) {
    let mut lines = BufReader::new(errors).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        tracing::warn!("{agent_name}: {}", one_line(&line, 300));
    }
}

async fn skip_to_mark(output: &mut BufReader<ChildStdout>) -> Result<(), String> {
    let mut line = Vec::new();
    while !line.trim_ascii_end().ends_with(MARK.as_bytes()) {
        line.clear();
        let read = timeout(START_PATIENCE, output.read_until(b'\n', &mut line)).await;
        if !matches!(read, Ok(Ok(1..))) {
            return Err("the agent didn't start".into());
        }
    }
    Ok(())
}

async fn supervise(fleet: Fleet, host: Host, first: Child) {
    let mut session = Some(first);
    let mut pause = Duration::from_secs(1);
    loop {
        if let Some(mut child) = session {
            let is_run_over = fleet
                .is_over
                .run_until_cancelled(child.wait())
                .await
                .is_none();
            if is_run_over {
                let _ = timeout(EXIT_PATIENCE, child.wait()).await;
                let _ = child.kill().await;
                return;
            }
        }
        let restart = async {
            sleep(pause).await;
            open_session(&fleet, &host).await.ok()
        };
        let Some(opened) = fleet.is_over.run_until_cancelled(restart).await else {
            return;
        };
        session = opened;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
