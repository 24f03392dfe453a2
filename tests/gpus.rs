//! GPU figures, from the simulator's exporter and from a stand-in for nvidia-smi.

use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use crate::harness::*;

const CELL: &str = "--no-prefill --contexts 512 --concurrency 4 --warmup 1 --duration 4";

#[test]
fn an_exporter_fills_the_hardware_block_and_gives_joules_a_token() {
    let sim = Sim::start("");
    let run = sim
        .run(&format!("{CELL} --gpu-metrics-url {}/sim/dcgm", sim.url))
        .exits(0);
    let gpu = &run.cell()["gpu"];
    assert_near(&gpu["watts"], 400.0, 0.5);
    assert_near(
        &gpu["joules_per_output_token"],
        400.0 / number(&run.cell()["output_tokens_per_s"]),
        0.02,
    );
    assert!(
        gpu["may_be_stale"] == false
            && gpu["utilization"] == 1.0
            && run.prints("1 x Simulated GPU")
            && run.details("80 GiB")
    );
    sim.run(&format!("{CELL} --gpu-metrics-url {}", sim.url))
        .exits(2)
        .says("has no DCGM metrics");
}

#[test]
fn one_gpus_watts_are_not_divided_by_two_gpus_tokens() {
    let sim = Sim::start("");
    let run = sim
        .run(&format!(
            "{CELL} --gpu-metrics-url {}/sim/dcgm --gpus-per-replica 2",
            sim.url
        ))
        .exits(0);
    assert!(
        run.cell()["gpu"]["joules_per_output_token"].is_null()
            && run.cell()["gpu"]["watts"].is_number()
    );
    assert!(
        run.result["notes"]
            .to_string()
            .contains("of 1 GPU, but the replicas use 2"),
        "{}",
        run.result["notes"]
    );
}

#[test]
fn nvidia_smi_is_run_only_where_asked_and_each_chosen_gpu_counts_once() {
    let sim = Sim::start("");
    let folder = TempDir::new().unwrap();
    let lines = (0..3)
        .map(|index| {
            format!("echo 'GPU-{index}, {index}, 50, 1024, 2048, 10{index}.00, NVIDIA X'\n")
        })
        .collect::<String>();
    let program = file(&folder, "nvidia-smi", format!("#!/bin/sh\n{lines}"));
    std::fs::set_permissions(program, std::fs::Permissions::from_mode(0o755)).unwrap();
    for (flag, watts) in [("--nvidia-smi", Some(203.0)), ("", None)] {
        let run = Run::start(&format!(
            "--url {} {CELL} --listen 127.0.0.1:0 --expect-agents 2 --gpu-ids 1,GPU-2",
            sim.url
        ));
        let _agents = [0; 2].map(|_| {
            let mut agent = command(&format!("agent --join {} {flag}", run.address()));
            agent.env("PATH", folder.path());
            Process::start(agent)
        });
        let run = run.finish();
        if watts.is_some() {
            assert!(
                run.cell()["gpu"]["watts"].as_f64() == watts
                    && run.cell()["gpu"]["may_be_stale"] == true
                    && run.prints("2 x NVIDIA X"),
                "{}",
                run.stdout
            );
        } else {
            run.exits(2).says("--gpu-ids matches no GPU");
        }
    }
}
