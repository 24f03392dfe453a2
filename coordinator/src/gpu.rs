//! The GPUs behind the server: what they are, and what a cell cost them.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;
use tokenswarm_common::result::{Cell, GpuFigures};
use tokenswarm_common::statistics::mean;
use tokenswarm_proto::v1::call::Question;
use tokenswarm_proto::v1::reply::Answer;
use tokenswarm_proto::v1::{Gpu, Target};

use crate::error::Error;
use crate::evidence::Evidence;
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
    let question = Question::Gpus(Target { metrics_urls: settings.gpu_urls.clone(), ..replica.target.clone() });
    let take = |answer| if let Answer::Gpus(found) = answer { Some(found.gpus) } else { None };
    let all = try_join_all(members.iter().map(|member| member.call(question.clone(), take))).await?;
    let is_chosen = |gpu: &Gpu| {
        settings.gpus.is_empty() || settings.gpus.iter().any(|name| *name == gpu.index || *name == gpu.uuid)
    };
    let by_uuid: BTreeMap<_, _> =
        all.into_iter().flatten().filter(is_chosen).map(|gpu| (gpu.uuid.clone(), gpu)).collect();
    Ok(by_uuid.into_values().collect())
}

/// Finds the GPUs that are to be watched, and gives what the report's Hardware block says of them.
pub(crate) async fn survey(site: &mut Site<'_>) -> Result<Vec<(String, String)>, Error> {
    let gpus = read(site).await.map_err(|error| {
        Error::Input(format!("can't read the GPUs: {error}. Check --gpu-metrics-url or --nvidia-smi."))
    })?;
    if gpus.is_empty() && !site.settings.gpus.is_empty() {
        return Err(Error::Input(
            "--gpus matches no GPU. It chooses among those of --gpu-metrics-url or --nvidia-smi.".into(),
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
    Ok([("gpu".into(), kinds.collect::<Vec<_>>().join(", "))]
        .into_iter()
        .chain(memory)
        .filter(|_| !gpus.is_empty())
        .collect())
}

/// An exporter repeats its last reading until it takes another, so those before the first change don't count.
pub(crate) fn measure(cell: &mut Cell, evidence: &Evidence) {
    let readings = evidence
        .measured
        .gpus
        .iter()
        .filter(|(at, _)| (evidence.window.start.max(0.5)..evidence.window.end).contains(at));
    let readings: Vec<&[Gpu]> = readings.map(|(_, gpus)| &gpus[..]).collect();
    let Some(first) = readings.first() else { return };
    let change = readings.iter().position(|gpus| gpus != first);
    let total = |value: fn(&Gpu) -> Option<f64>| {
        mean(readings[change.unwrap_or(0)..].iter().filter_map(|gpus| gpus.iter().map(value).sum()))
    };
    let watts = total(|gpu| gpu.watts);
    cell.gpu = Some(GpuFigures {
        gpus: first.len() as u32,
        utilization: total(|gpu| gpu.utilization).map(|sum| sum / first.len() as f64),
        memory_used_gib: total(|gpu| gpu.memory_used_mib).map(|mib| mib / 1024.0),
        watts,
        joules_per_output_token: watts
            .zip(cell.output_tokens_per_s.filter(|speed| *speed > 0.0))
            .map(|(watts, speed)| watts / speed),
        may_be_stale: change.is_none(),
    });
    cell.notes.extend(change.is_none().then(|| "The GPUs' readings never changed, so they may be from before the cell. Start dcgm-exporter with --collect-interval 1000.".into()));
}
