//! Starts agents through the user's own `ssh`.
//!
//! The link is the session's standard input and output. So ssh authenticates and encrypts it, no port is opened and no
//! key is written anywhere, forwarding needn't be allowed, and the agent ends when the session does.

use std::process::Stdio;
use std::time::Duration;

use tokenswarm_common::text::one_line;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use super::Fleet;
use crate::error::Error;

/// Begins our own lines, since a login script may print others.
const MARK: &str = "tokenswarm:";

const VERSION: &str = env!("CARGO_PKG_VERSION");

struct Host {
    destination: String,
    /// The remote command for the binary.
    program: String,
    name: String,
    reads_gpus: bool,
}

impl Fleet {
    /// Starts an agent called `name` on `destination`, and starts it again whenever its session ends.
    pub async fn start_over_ssh(
        &self,
        destination: &str,
        name: &str,
        reads_gpus: bool,
    ) -> Result<(), Error> {
        let failed = |cause: String| Error::Failed(format!("--ssh {destination}: {cause}"));
        let host = Host {
            destination: destination.into(),
            program: install(destination).await.map_err(failed)?,
            name: name.into(),
            reads_gpus,
        };
        let first = self.open(&host).await.map_err(failed)?;
        self.children.spawn(self.clone().supervise(host, first));
        Ok(())
    }

    async fn open(&self, host: &Host) -> Result<Child, String> {
        let Host {
            destination,
            program,
            name,
            reads_gpus,
        } = host;
        let flags = if *reads_gpus { " --nvidia-smi" } else { "" };
        let name = name.replace(
            |c: char| !c.is_ascii_alphanumeric() && !"-_.@".contains(c),
            "_",
        );
        let mut child = ssh(
            destination,
            &format!("echo {MARK}; exec {program} agent --stdio --name={name}{flags}"),
        )?;
        let (Some(input), Some(output), Some(errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err("ssh has no pipes".into());
        };
        let (mut output, mut errors) = (BufReader::new(output), BufReader::new(errors).lines());
        tokio::spawn(async move {
            while let Ok(Some(line)) = errors.next_line().await {
                tracing::warn!("{name}: {}", one_line(&line, 300));
            }
        });
        let mut line = Vec::new();
        while !line.trim_ascii_end().ends_with(MARK.as_bytes()) {
            line.clear();
            let read =
                tokio::time::timeout(Duration::from_secs(60), output.read_until(b'\n', &mut line))
                    .await;
            read.ok()
                .and_then(Result::ok)
                .filter(|count| *count > 0)
                .ok_or("the agent didn't start")?;
        }
        self.accept(tokio::io::join(output, input));
        Ok(child)
    }

    async fn supervise(self, host: Host, first: Child) {
        let mut session = Some(first);
        for restart in 0.. {
            if let Some(mut child) = session.take()
                && self
                    .is_over
                    .run_until_cancelled(child.wait())
                    .await
                    .is_none()
            {
                let _ = tokio::time::timeout(Duration::from_millis(500), child.wait()).await;
                let _ = child.kill().await;
            }
            let again = async {
                tokio::time::sleep(Duration::from_secs(1 << u32::min(restart, 4))).await;
                self.open(&host).await.ok()
            };
            let Some(opened) = self.is_over.run_until_cancelled(again).await else {
                return;
            };
            session = opened;
        }
    }
}

/// Finds this release on the host, or else sends this binary to its cache.
async fn install(destination: &str) -> Result<String, String> {
    let binary = std::env::current_exe()
        .and_then(std::fs::read)
        .map_err(|error| format!("can't read this program: {error}"))?;
    let digest = &crate::bundle::sha256(&binary)[..16];
    let folder = format!("\"${{XDG_CACHE_HOME:-$HOME/.cache}}/tokenswarm/{VERSION}-{digest}\"");
    let cached = format!("{folder}/tokenswarm");
    let version_of = |program: &str| format!("echo {MARK}$({program} --version 2>/dev/null)");
    let look = format!(
        "echo {MARK}$(uname -sm); {}; {}",
        version_of(&cached),
        version_of("tokenswarm")
    );
    let [platform, in_cache, on_path] = &script(destination, &look, &[]).await?[..] else {
        return Err("it has no POSIX shell".into());
    };
    let ours = format!("tokenswarm {VERSION}");
    if *in_cache == ours || *on_path == ours {
        return Ok(if *in_cache == ours {
            cached
        } else {
            "tokenswarm".into()
        });
    }
    let remedy = format!("Install {ours} on its PATH.");
    let (os, architecture) = (std::env::consts::OS, std::env::consts::ARCH);
    if platform
        .to_lowercase()
        .replace("darwin", "macos")
        .replace("arm64", "aarch64")
        != format!("{os} {architecture}")
    {
        return Err(format!(
            "it is {platform}, and this binary is for {os} {architecture}. {remedy}"
        ));
    }
    tracing::info!("sending the program to {destination}");
    // Hosts that share a home directory may be doing the same. A cut upload is never moved into place.
    let part = format!("{folder}/part-{:x}", fastrand::u64(..));
    let upload = format!(
        "mkdir -p {folder} && cat >{part} && [ $(wc -c <{part}) -eq {} ] && chmod 700 {part} && mv {part} {cached} || \
         {{ rm -f {part}; exit 1; }}; echo {MARK}$({cached} --version 2>&1)",
        binary.len()
    );
    match script(destination, &upload, &binary).await?.concat() {
        said if said == ours => Ok(cached),
        said => Err(format!("this binary doesn't run there ({said}). {remedy}")),
    }
}

/// Runs a script, and returns its marked lines.
async fn script(destination: &str, text: &str, input: &[u8]) -> Result<Vec<String>, String> {
    let mut child = ssh(destination, text)?;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let write = async move { stdin?.write_all(input).await.ok() };
    let (mut output, mut errors) = (Vec::new(), Vec::new());
    let read_output = async { stdout?.take(1 << 20).read_to_end(&mut output).await.ok() };
    let read_errors = async { stderr?.take(1 << 20).read_to_end(&mut errors).await.ok() };
    let all = async { tokio::join!(child.wait(), write, read_output, read_errors).0 };
    let status = tokio::time::timeout(Duration::from_secs(600), all)
        .await
        .map_err(|_| "it didn't finish in 10 minutes")?;
    let said = one_line(&String::from_utf8_lossy(&errors), 300);
    match status.ok().and_then(|status| status.code()) {
        Some(0) => Ok(String::from_utf8_lossy(&output)
            .lines()
            .filter_map(|line| Some(one_line(line.split_once(MARK)?.1, 200)))
            .collect()),
        Some(255) => Err(format!(
            "the login failed ({said}). Make `ssh {destination} true` work without a prompt."
        )),
        _ => Err(format!("can't set up the agent: {said}")),
    }
}

/// `script` holds no single quote, so any login shell hands it to `sh` unchanged.
fn ssh(destination: &str, script: &str) -> Result<Child, String> {
    let options = [
        "BatchMode=yes",
        "ConnectTimeout=15",
        "ServerAliveInterval=2",
        "ServerAliveCountMax=3",
        "RemoteCommand=none",
    ];
    let mut command = Command::new("ssh");
    command
        .args(options.into_iter().flat_map(|option| ["-o", option]))
        .args(["-T", "--", destination, &format!("sh -c '{script}'")]);
    // In a group of its own, so that Ctrl-C reaches only the coordinator, which then stops the load.
    command
        .env_remove("OPENAI_API_KEY")
        .process_group(0)
        .kill_on_drop(true);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| format!("can't run ssh: {error}"))
}
