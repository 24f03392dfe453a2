//! Finds this version on another host, or else sends this binary to its cache.

use std::env::consts::{ARCH, OS};

use tokenswarm_proto::VERSION;

use super::command::{self, MARK};
use crate::checksum::sha256;

/// Returns the remote command for the binary.
pub(super) async fn install(destination: &str) -> Result<String, String> {
    let binary = std::env::current_exe()
        .and_then(std::fs::read)
        .map_err(|error| format!("can't read this program: {error}"))?;
    let digest = &sha256(&binary)[..16];
    let folder = format!("\"${{XDG_CACHE_HOME:-$HOME/.cache}}/tokenswarm/{VERSION}-{digest}\"");
    let cached = format!("{folder}/tokenswarm");
    let ours = format!("tokenswarm {VERSION}");

    let version_of = |program: &str| format!("echo {MARK}$({program} --version 2>/dev/null)");
    let look = format!(
        "echo {MARK}$(uname -sm); {}; {}",
        version_of(&cached),
        version_of("tokenswarm")
    );
    let [platform, in_cache, on_path] = &command::run(destination, &look, &[]).await?[..] else {
        return Err("it has no POSIX shell".into());
    };
    if *in_cache == ours {
        return Ok(cached);
    }
    if *on_path == ours {
        return Ok("tokenswarm".into());
    }
    let remedy = format!("Install {ours} on its PATH.");
    if !is_our_platform(platform) {
        return Err(format!(
            "it is {platform}, and this binary is for {OS} {ARCH}. {remedy}"
        ));
    }

    tracing::info!("sending the program to {destination}");
    // Hosts that share a home directory may be doing the same. A cut upload is never moved into
    // place.
    let part = format!("{folder}/part-{:x}", fastrand::u64(..));
    let size = binary.len();
    let upload = format!(
        "mkdir -p {folder} && cat >{part} && [ $(wc -c <{part}) -eq {size} ] && chmod 700 {part} \
         && mv {part} {cached} || {{ rm -f {part}; exit 1; }}; echo {MARK}$({cached} --version \
         2>&1)"
    );
    let said = command::run(destination, &upload, &binary).await?.concat();
    if said != ours {
        return Err(format!("this binary doesn't run there ({said}). {remedy}"));
    }
    Ok(cached)
}

/// Of what `uname -sm` prints.
fn is_our_platform(platform: &str) -> bool {
    let in_rusts_words = platform
        .to_lowercase()
        .replace("darwin", "macos")
        .replace("arm64", "aarch64");
    in_rusts_words == format!("{OS} {ARCH}")
}
