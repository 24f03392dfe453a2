//! The GPUs behind the server: finding them, and reading them.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use tokenswarm_common::protocol::Target;
use tokenswarm_common::tally::Gpu;

use super::deployment::Deployment;
use crate::error::Error;

/// So many more readings miss a random balancer before two exporters once in 4,000 runs.
const BALANCER_READINGS: usize = 12;

fn are_same(ours: &[Gpu], theirs: &[Gpu]) -> bool {
    ours.iter()
        .map(|gpu| &gpu.uuid)
        .eq(theirs.iter().map(|gpu| &gpu.uuid))
}

/// The GPUs to watch. There are none unless the user has said where to look.
pub(super) async fn find(deployment: &Deployment<'_>) -> Result<Vec<Gpu>, Error> {
    let read = async || {
        read(deployment).await.map_err(|error| {
            Error::Input(format!(
                "can't read the GPUs: {error}. Check --gpu-metrics-url or --nvidia-smi."
            ))
        })
    };
    let gpus = read().await?;
    if !deployment.settings.gpu_urls.is_empty() {
        for _ in 0..BALANCER_READINGS {
            if !are_same(&gpus, &read().await?) {
                return Err(Error::Input(
                    "--gpu-metrics-url shows other GPUs from one reading to the next, as a \
                     Service before several nodes' exporters does. Name each exporter, or a \
                     headless Service, whose every address is read."
                        .into(),
                ));
            }
        }
    }
    if gpus.is_empty() && !deployment.settings.gpu_ids.is_empty() {
        return Err(Error::Input(
            "--gpu-ids matches no GPU. It chooses among those of --gpu-metrics-url or \
             --nvidia-smi."
                .into(),
        ));
    }
    Ok(gpus)
}

/// A reading of all the watched GPUs, or none: some of them would pass for all.
pub(crate) async fn read_all(deployment: &Deployment<'_>) -> Option<Vec<Gpu>> {
    let gpus = read(deployment).await.ok()?;
    are_same(&gpus, &deployment.gpus).then_some(gpus)
}

/// Each chosen GPU once, from one agent that reads the exporters, or else from every agent that
/// runs `nvidia-smi`.
async fn read(deployment: &Deployment<'_>) -> Result<Vec<Gpu>, Error> {
    let settings = deployment.settings;
    let replica = &deployment.replicas[0];
    let mut members = deployment.fleet.members();
    if settings.gpu_urls.is_empty() {
        members.retain(|member| member.info.reads_gpus);
    } else {
        members.retain(|member| member.is_fit() && replica.address.is_reached_by(&member.info));
        members.truncate(1);
    }
    let target = Target {
        metrics_urls: settings.gpu_urls.clone(),
        ..replica.target.clone()
    };
    let found = try_join_all(members.iter().map(|member| member.read_gpus(&target))).await?;

    let ids = &settings.gpu_ids;
    let mut by_uuid = BTreeMap::new();
    for gpu in found.into_iter().flatten() {
        if ids.is_empty() || ids.contains(&gpu.index) || ids.contains(&gpu.uuid) {
            by_uuid.insert(gpu.uuid.clone(), gpu);
        }
    }
    Ok(by_uuid.into_values().collect())
}

/// What the report's header says of the watched GPUs, by the keys of `--meta`.
pub(crate) fn hardware(deployment: &Deployment) -> BTreeMap<String, String> {
    let gpus = &deployment.gpus;
    let mut facts = BTreeMap::new();
    if gpus.is_empty() {
        return facts;
    }
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for gpu in gpus {
        *counts.entry(&gpu.name).or_default() += 1;
    }
    let kind = |(name, count): (&str, usize)| {
        format!("{count} x {}", if name.is_empty() { "GPU" } else { name })
    };
    let mut kinds = counts.into_iter().map(kind).collect::<Vec<_>>().join(", ");
    if deployment.gpu_mismatch().is_some() {
        kinds += " (as watched)";
    }
    facts.insert("gpu".into(), kinds);
    if let Some(mib) = gpus
        .iter()
        .map(|gpu| gpu.memory_total_mib)
        .sum::<Option<f64>>()
    {
        facts.insert("vram".into(), format!("{:.0} GiB in all", mib / 1024.0));
    }
    facts
}
