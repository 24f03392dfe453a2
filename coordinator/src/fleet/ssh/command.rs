//! Runs a script on another host.

use std::process::Stdio;
use std::time::Duration;

use tokenswarm_common::text::one_line;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

/// Begins our own lines, since a login script may print others.
pub(super) const MARK: &str = "tokenswarm:";
const OPTIONS: [&str; 5] = [
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ServerAliveInterval=2",
    "ServerAliveCountMax=3",
    "RemoteCommand=none",
];
/// Enough to send the binary over a slow link.
const PATIENCE: Duration = Duration::from_secs(600);
const OUTPUT_LIMIT: u64 = 1 << 20;
/// ssh's exit code for a failure of its own.
const SSH_FAILED: i32 = 255;

/// `script` holds no single quote, so any login shell hands it to `sh` unchanged.
pub(super) fn spawn(destination: &str, script: &str) -> Result<Child, String> {
    let mut command = Command::new("ssh");
    for option in OPTIONS {
        command.args(["-o", option]);
    }
    command.args(["-T", "--", destination, &format!("sh -c '{script}'")]);
    // In a group of its own, so that Ctrl-C reaches only the coordinator, which then stops the
    // load.
    command
        .env_remove("OPENAI_API_KEY")
        .process_group(0)
        .kill_on_drop(true);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
        .spawn()
        .map_err(|error| format!("can't run ssh: {error}"))
}

/// Runs a script to its end, and returns its marked lines.
pub(super) async fn run(
    destination: &str,
    script: &str,
    input: &[u8],
) -> Result<Vec<String>, String> {
    let mut child = spawn(destination, script)?;
    let stdin = child.stdin.take();
    let writing = async move { stdin?.write_all(input).await.ok() };
    let output = read(child.stdout.take());
    let errors = read(child.stderr.take());
    let all = async { tokio::join!(child.wait(), writing, output, errors) };
    let (status, _, output, errors) = tokio::time::timeout(PATIENCE, all)
        .await
        .map_err(|_| "it didn't finish in 10 minutes")?;

    let said = one_line(&errors, 300);
    match status.ok().and_then(|status| status.code()) {
        Some(0) => {
            let marked = output.lines().filter_map(|line| line.split_once(MARK));
            Ok(marked.map(|(_, text)| one_line(text, 200)).collect())
        }
        Some(SSH_FAILED) => Err(format!(
            "the login failed ({said}). Make `ssh {destination} true` work without a prompt."
        )),
        _ => Err(format!("can't set up the agent: {said}")),
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        let _ = pipe.take(OUTPUT_LIMIT).read_to_end(&mut bytes).await;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
