//! Reads GPUs, from DCGM exporters or from `nvidia-smi`.

use std::collections::BTreeMap;
use std::io;
use std::process::{Output, Stdio};
use std::time::Duration;

use tokenswarm_common::protocol::Problem;
use tokenswarm_common::tally::Gpu;
use tokenswarm_common::text::one_line;

use super::pages::{self, Fetched};
use crate::client::{Answer, Probe, QUICK};
use crate::engine::prometheus::{Page, Sample};

const QUERY: &str =
    "--query-gpu=uuid,index,utilization.gpu,memory.used,memory.total,power.draw,name";
const NVIDIA_SMI_PATIENCE: Duration = Duration::from_secs(10);
/// DCGM's mark for a missing value is a huge number.
const REAL_VALUES: std::ops::Range<f64> = 0.0..1e9;
const POD_LABELS: [&str; 2] = ["pod", "pod_name"];
const LONGEST_NAME: usize = 100;
const MIB_A_BYTE: f64 = 1.0 / (1 << 20) as f64;

pub(crate) async fn from_exporters(probe: &Probe) -> Result<Vec<Gpu>, Problem> {
    let mut all = Vec::new();
    let read = |answer: &Answer| {
        (
            answer.status,
            Page::parse(&String::from_utf8_lossy(&answer.body)),
        )
    };
    for Fetched { url, page, .. } in
        pages::fetch(probe, &probe.target.metrics_urls, QUICK, read).await
    {
        let (status, page) =
            page.map_err(|_| Problem::unreachable(format!("{url} doesn't answer")))?;
        let gpus = of_page(&page, &url);
        if gpus.is_empty() {
            return Err(Problem::input(format!(
                "{url} has no DCGM metrics (HTTP {status})"
            )));
        }
        all.extend(gpus);
    }
    Ok(all)
}

/// A whole GPU, or one of its MIG instances. Those each repeat the GPU's power, and have their own
/// memory.
#[derive(Default)]
struct Instance {
    busy_percent: Option<f64>,
    watts: Option<f64>,
    used_mib: Option<f64>,
    free_mib: Option<f64>,
    reserved_mib: Option<f64>,
}

fn of_page(page: &Page, url: &str) -> Vec<Gpu> {
    let mut instances: BTreeMap<[String; 5], Instance> = BTreeMap::new();
    let mut read = |name, scale: f64, field: fn(&mut Instance) -> &mut Option<f64>| {
        let mut samples: Vec<_> = page
            .series(name)
            .filter(|sample| REAL_VALUES.contains(&(sample.value * scale)))
            .collect();
        // A shared GPU also has a series for each pod, which may hold only that pod's part. The
        // GPU's own comes last and so stands, or else the largest.
        let is_gpus_own = |sample: &Sample| {
            POD_LABELS
                .iter()
                .all(|label| sample.label(label).is_none_or(str::is_empty))
        };
        samples.sort_by(|a, b| {
            is_gpus_own(a)
                .cmp(&is_gpus_own(b))
                .then(a.value.total_cmp(&b.value))
        });
        for sample in samples {
            let label = |name: &str| {
                sample
                    .label(name)
                    .or_else(|| sample.label(&name.to_lowercase()))
            };
            let key = ["UUID", "Hostname", "gpu", "modelName", "GPU_I_ID"]
                .map(|name| one_line(label(name).unwrap_or_default(), LONGEST_NAME));
            *field(instances.entry(key).or_default()) = Some(sample.value * scale);
        }
    };
    read("DCGM_FI_DEV_GPU_UTIL", 1.0, |part| &mut part.busy_percent);
    read("DCGM_FI_DEV_POWER_USAGE", 1.0, |part| &mut part.watts);
    read("DCGM_FI_DEV_FB_USED", 1.0, |part| &mut part.used_mib);
    read("DCGM_FI_DEV_FB_FREE", 1.0, |part| &mut part.free_mib);
    read("DCGM_FI_DEV_FB_RESERVED", 1.0, |part| {
        &mut part.reserved_mib
    });
    // The names of dcgm-exporter 4.9 and later.
    read("DCGM_FI_DEV_GPU_UTIL_RATIO", 100.0, |part| {
        &mut part.busy_percent
    });
    read("DCGM_FI_DEV_BOARD_POWER_WATTS", 1.0, |part| &mut part.watts);
    read("DCGM_FI_DEV_FB_USED_BYTES", MIB_A_BYTE, |part| {
        &mut part.used_mib
    });
    read("DCGM_FI_DEV_FB_FREE_BYTES", MIB_A_BYTE, |part| {
        &mut part.free_mib
    });
    read("DCGM_FI_DEV_FB_RESERVED_BYTES", MIB_A_BYTE, |part| {
        &mut part.reserved_mib
    });

    let mut gpus: BTreeMap<String, Gpu> = BTreeMap::new();
    for ([uuid, host, index, name, _], instance) in instances {
        let uuid = if uuid.is_empty() {
            format!("{url} {host} {index}")
        } else {
            uuid
        };
        let gpu = gpus.entry(uuid.clone()).or_insert(Gpu {
            uuid,
            index,
            name,
            ..Gpu::default()
        });
        gpu.utilization = gpu
            .utilization
            .or(instance.busy_percent.map(|percent| percent / 100.0));
        gpu.watts = gpu.watts.or(instance.watts);
        let Some(used) = instance.used_mib else {
            continue;
        };
        *gpu.memory_used_mib.get_or_insert(0.0) += used;
        if let Some(free) = instance.free_mib {
            *gpu.memory_total_mib.get_or_insert(0.0) +=
                used + free + instance.reserved_mib.unwrap_or(0.0);
        }
    }
    gpus.into_values().collect()
}

pub(crate) async fn from_nvidia_smi() -> Result<Vec<Gpu>, Problem> {
    let failed = |cause: &str| {
        Problem::input(format!(
            "nvidia-smi found no GPU ({})",
            one_line(cause, 200)
        ))
    };
    let output = run_nvidia_smi()
        .await
        .map_err(|error| failed(&error.to_string()))?;
    let text = String::from_utf8_lossy(&output.stdout);
    let gpus: Vec<_> = text.lines().filter_map(of_line).collect();
    if gpus.is_empty() {
        return Err(failed(&format!(
            "{text} {}",
            String::from_utf8_lossy(&output.stderr)
        )));
    }
    Ok(gpus)
}

async fn run_nvidia_smi() -> io::Result<Output> {
    let mut command = tokio::process::Command::new("nvidia-smi");
    command
        .args([QUERY, "--format=csv,noheader,nounits"])
        .env_remove("OPENAI_API_KEY")
        .stdin(Stdio::null())
        .kill_on_drop(true);
    tokio::time::timeout(NVIDIA_SMI_PATIENCE, command.output()).await?
}

fn of_line(line: &str) -> Option<Gpu> {
    let fields: Vec<_> = line.splitn(7, ',').map(str::trim).collect();
    let [uuid, index, busy_percent, used, total, watts, name] = fields[..] else {
        return None;
    };
    let number = |text: &str| text.parse().ok().filter(|value: &f64| value.is_finite());
    Some(Gpu {
        uuid: one_line(uuid, LONGEST_NAME),
        index: one_line(index, LONGEST_NAME),
        name: one_line(name, LONGEST_NAME),
        utilization: number(busy_percent).map(|percent| percent / 100.0),
        memory_used_mib: number(used),
        memory_total_mib: number(total),
        watts: number(watts),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpus_own_series_stands_over_its_pods() {
        let series =
            |pod, value| format!("DCGM_FI_DEV_GPU_UTIL{{UUID=\"GPU-a\",pod=\"{pod}\"}} {value}\n");
        let page = [series("x", 30), series("", 90), series("y", 95)].concat();
        assert_eq!(of_page(&Page::parse(&page), "")[0].utilization, Some(0.9));
    }

    #[test]
    fn a_gpu_counts_once_however_many_series_it_has_and_blanks_are_missing() {
        let series = |name, labels, value| {
            format!("DCGM_FI_DEV_{name}{{UUID=\"GPU-a\",gpu=\"0\",{labels}}} {value}\n")
        };
        let parts = [
            "GPU_I_ID=\"1\",pod=\"x\"",
            "GPU_I_ID=\"1\",pod=\"y\"",
            "GPU_I_ID=\"2\"",
        ];
        let page = parts.map(|labels| {
            [
                ("POWER_USAGE", 300.0),
                ("FB_USED", 10.0),
                ("FB_FREE", 30.0),
                ("GPU_UTIL", 9.2e18),
            ]
            .map(|(name, value)| series(name, labels, value))
            .concat()
        });
        let [gpu] = &of_page(&Page::parse(&page.concat()), "")[..] else {
            panic!("one GPU")
        };
        assert_eq!(
            [
                gpu.watts,
                gpu.memory_used_mib,
                gpu.memory_total_mib,
                gpu.utilization
            ],
            [Some(300.0), Some(20.0), Some(80.0), None]
        );
        assert_eq!(
            of_line("GPU-a, 0, 50, [N/A], [N/A], 71.5, NVIDIA GB10").map(|gpu| (
                gpu.utilization,
                gpu.memory_used_mib,
                gpu.watts
            )),
            Some((Some(0.5), None, Some(71.5)))
        );
    }
}
