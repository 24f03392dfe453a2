//! The GPUs behind the server: finding them, and reading them.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;
use tokenswarm_common::units::counted;
use tokenswarm_proto::v1::call::Question;
use tokenswarm_proto::v1::reply::Answer;
use tokenswarm_proto::v1::{Gpu, Target};

use crate::error::Error;
use crate::site::Site;

/// Each chosen GPU once. There are none unless the user has said where to look.
pub(crate) async fn read(site: &Site<'_>) -> Result<Vec<Gpu>, Error> {
    let (settings, replica) = (site.settings, &site.replicas[0]);
    let mut members = site.fleet.members();
    if settings.gpu_urls.is_empty() {
        members.retain(|member| member.hello.reads_gpus);
    } else {
        members.retain(|member| member.is_fit() && replica.address.is_reached_by(&member.hello));
        members.truncate(1);
    }
    let question = Question::Gpus(Target {
        metrics_urls: settings.gpu_urls.clone(),
        ..replica.target.clone()
    });
    let take = |answer| {
        if let Answer::Gpus(found) = answer {
            Some(found.gpus)
        } else {
            None
        }
    };
    let all = try_join_all(
        members
            .iter()
            .map(|member| member.call(question.clone(), take)),
    )
    .await?;
    let is_chosen = |gpu: &Gpu| {
        settings.gpus.is_empty()
            || settings
                .gpus
                .iter()
                .any(|name| *name == gpu.index || *name == gpu.uuid)
    };
    let by_uuid: BTreeMap<_, _> = all
        .into_iter()
        .flatten()
        .filter(is_chosen)
        .map(|gpu| (gpu.uuid.clone(), gpu))
        .collect();
    Ok(by_uuid.into_values().collect())
}

/// Finds the GPUs that are to be watched, and gives what the report's Hardware block says of them.
pub(crate) async fn survey(site: &mut Site<'_>) -> Result<Vec<(String, String)>, Error> {
    let gpus = read(site).await.map_err(|error| {
        Error::Input(format!(
            "can't read the GPUs: {error}. Check --gpu-metrics-url or --nvidia-smi."
        ))
    })?;
    if gpus.is_empty() && !site.settings.gpus.is_empty() {
        return Err(Error::Input(
            "--gpu-ids matches no GPU. It chooses among those of --gpu-metrics-url or --nvidia-smi.".into(),
        ));
    }
    site.gpus = gpus.len();
    let names: BTreeSet<_> = gpus.iter().map(|gpu| gpu.name.as_str()).collect();
    let kinds = names.into_iter().map(|name| {
        format!(
            "{} x {}",
            gpus.iter().filter(|gpu| gpu.name == name).count(),
            if name.is_empty() { "GPU" } else { name }
        )
    });
    let memory = gpus
        .iter()
        .map(|gpu| gpu.memory_total_mib)
        .sum::<Option<f64>>()
        .map(|mib| ("vram".into(), format!("{:.0} GiB in all", mib / 1024.0)));
    let doubt = if mismatch(site).is_some() {
        " (as watched)"
    } else {
        ""
    };
    Ok(
        [("gpu".into(), kinds.collect::<Vec<_>>().join(", ") + doubt)]
            .into_iter()
            .chain(memory)
            .filter(|_| !gpus.is_empty())
            .collect(),
    )
}

/// A note, if the watched GPUs aren't those that serve. Their watts then belong to other tokens than were counted.
pub(crate) fn mismatch(site: &Site) -> Option<String> {
    let (setup, watched) = (&site.settings.setup, site.gpus as f64);
    let replicas = setup.replicas.map_or(site.replicas.len() as f64, f64::from);
    let served = match setup.gpus_per_replica.map(|each| each * replicas) {
        Some(serving) if serving != watched => format!("the replicas use {serving}"),
        None if watched < replicas => format!("there are {replicas} replicas"),
        _ => return None,
    };
    (site.gpus > 0).then(|| {
        format!(
            "The GPU figures are of {}, but {served}, so there is no energy a token. Name every serving GPU's exporter, and choose with --gpu-ids.",
            counted(site.gpus as u64, "GPU")
        )
    })
}
