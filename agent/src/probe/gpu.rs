//! Reads GPUs, from DCGM exporters or from `nvidia-smi`.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use tokenswarm_common::text::one_line;
use tokenswarm_proto::v1::{Gpu, Problem, ProblemKind};

use super::scrape;
use crate::client::Probe;
use crate::prometheus::Page;
use crate::target::problem;

const QUERY: &str =
    "--query-gpu=uuid,index,utilization.gpu,memory.used,memory.total,power.draw,name";

pub(crate) async fn from_exporters(probe: &Probe) -> Result<Vec<Gpu>, Problem> {
    let pages = scrape::pages(probe)
        .await?
        .into_iter()
        .map(|(url, answer)| {
            let gpus = of_page(&Page::parse(&String::from_utf8_lossy(&answer.body)), &url);
            let lacking = || {
                problem(
                    ProblemKind::Input,
                    format!("{url} has no DCGM metrics (HTTP {})", answer.status),
                )
            };
            Some(gpus)
                .filter(|gpus| !gpus.is_empty())
                .ok_or_else(lacking)
        });
    Ok(pages.collect::<Result<Vec<_>, _>>()?.concat())
}

fn of_page(page: &Page, url: &str) -> Vec<Gpu> {
    // A GPU has a series for each pod that uses it. Its MIG instances each repeat its power, and have their own memory.
    let mut parts: BTreeMap<_, [Option<f64>; 5]> = BTreeMap::new();
    let names = [
        "DCGM_FI_DEV_GPU_UTIL",
        "DCGM_FI_DEV_POWER_USAGE",
        "DCGM_FI_DEV_FB_USED",
        "DCGM_FI_DEV_FB_FREE",
        "DCGM_FI_DEV_FB_RESERVED",
    ];
    for (place, name) in names.into_iter().enumerate() {
        // DCGM's mark for a missing value is a huge number.
        for sample in page
            .series(name)
            .filter(|sample| (0.0..1e9).contains(&sample.value))
        {
            let key = ["UUID", "gpu", "modelName", "GPU_I_ID"]
                .map(|label| one_line(sample.label(label).unwrap_or_default(), 100));
            parts.entry(key).or_default()[place] = Some(sample.value);
        }
    }
    let mut gpus: BTreeMap<String, Gpu> = BTreeMap::new();
    for ([uuid, index, name, _], [busy, watts, used, free, reserved]) in parts {
        let uuid = if uuid.is_empty() {
            format!("{url} {index}")
        } else {
            uuid
        };
        let gpu = gpus.entry(uuid.clone()).or_insert(Gpu {
            uuid,
            index,
            name,
            ..Gpu::default()
        });
        let add = |sum: Option<f64>, part: Option<f64>| {
            sum.into_iter().chain(part).reduce(|sum, part| sum + part)
        };
        (gpu.utilization, gpu.watts) = (
            gpu.utilization.or(busy.map(|percent| percent / 100.0)),
            gpu.watts.or(watts),
        );
        gpu.memory_used_mib = add(gpu.memory_used_mib, used);
        gpu.memory_total_mib = add(
            gpu.memory_total_mib,
            used.zip(free)
                .map(|(used, free)| used + free + reserved.unwrap_or(0.0)),
        );
    }
    gpus.into_values().collect()
}

pub(crate) async fn from_nvidia_smi() -> Result<Vec<Gpu>, Problem> {
    let failed = |cause: &str| {
        problem(
            ProblemKind::Input,
            format!("nvidia-smi found no GPU ({})", one_line(cause, 200)),
        )
    };
    let mut command = tokio::process::Command::new("nvidia-smi");
    command
        .args([QUERY, "--format=csv,noheader,nounits"])
        .env_remove("OPENAI_API_KEY")
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let output = tokio::time::timeout(Duration::from_secs(10), command.output())
        .await
        .map_err(Into::into)
        .flatten();
    let output = output.map_err(|error: std::io::Error| failed(&error.to_string()))?;
    let text = String::from_utf8_lossy(&output.stdout);
    let gpus: Vec<_> = text.lines().filter_map(of_line).collect();
    if gpus.is_empty() {
        Err(failed(&format!(
            "{text} {}",
            String::from_utf8_lossy(&output.stderr)
        )))
    } else {
        Ok(gpus)
    }
}

fn of_line(line: &str) -> Option<Gpu> {
    let [uuid, index, busy, used, total, watts, name] =
        line.splitn(7, ',').map(str::trim).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let [busy, memory_used_mib, memory_total_mib, watts] = [busy, used, total, watts]
        .map(|text| text.parse().ok().filter(|value: &f64| value.is_finite()));
    let [uuid, index, name] = [uuid, index, name].map(|text| one_line(text, 100));
    Some(Gpu {
        uuid,
        index,
        name,
        utilization: busy.map(|percent| percent / 100.0),
        memory_used_mib,
        memory_total_mib,
        watts,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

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
