//! Hardware, engines and what stands in front of them.

use tokenswarm_common::api::Task;

use crate::deployment::{Cache, Deployment, Engine, Front, Metrics};
use crate::service::Service;

use super::random::{chance, even, pick, scale};

/// Of the mixes and rates, these are of another service than streamed chat.
const OTHER_SERVICE_SHARE: f64 = 0.25;
/// Naming every small block of an agent's long prompts would take most of the trial's time.
pub(super) const AGENTS_LEAST_BLOCK: u32 = 256;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hardware {
    Cpu,
    SmallGpu,
    LargeGpu,
    Rack,
}

pub(super) fn enlarge_blocks(deployment: &mut Deployment) {
    if let Cache::Blocks(size) | Cache::Apart(size) = &mut deployment.engine.cache {
        *size = AGENTS_LEAST_BLOCK.max(*size);
    }
}

/// It has a generator of its own, so that it changes no other draw.
pub(super) fn draw_service(seed: u64, deployment: &mut Deployment) {
    let mut chance = fastrand::Rng::with_seed(!seed);
    if chance.f64() >= OTHER_SERVICE_SHARE {
        return;
    }

    let batch_size = [1, 4, 16][chance.usize(..3)];
    let services = [
        Service::Responses,
        Service::Messages,
        Service::WholeReplies,
        Service::Images,
        Service::Embeddings(batch_size),
        Service::Rerank(batch_size),
        Service::Transcriptions,
    ];
    deployment.service = services[chance.usize(..services.len())];
    if deployment.service.api().task() != Task::Generate {
        deployment.engine.speculate = 1;
        deployment.engine.reasoning_tokens = 0;
    }
}

pub(super) fn begin(seed: u64) -> (Hardware, Deployment) {
    use Hardware::{Cpu, LargeGpu, Rack, SmallGpu};
    fastrand::seed(seed);
    let hardware = pick(&[
        Cpu, SmallGpu, SmallGpu, SmallGpu, LargeGpu, LargeGpu, LargeGpu, LargeGpu, LargeGpu, Rack,
    ]);
    let mut deployment = Deployment::of(engine(hardware));
    deployment.replicas = pick(&[1, 1, 1, 1, 2, 3]);
    deployment.metrics = match fastrand::u32(..10) {
        0 | 1 => Metrics::Absent,
        2 | 3 => Metrics::Late(pick(&[2, 5, 10])),
        _ => Metrics::Live,
    };
    match fastrand::u32(..10) {
        0 | 1 => {
            deployment.front = Front::Gateway;
            deployment.engine.latency_ms = scale(2.0..50.0);
        }
        2 => {
            deployment.front = Front::Balancer;
            deployment.replicas = pick(&[2, 3]);
            deployment.metrics = Metrics::Absent;
        }
        3 if hardware != Cpu => {
            deployment.front = Front::Hosted {
                rhythm: pick(&[1, 3, 8]),
            };
            deployment.engine.latency_ms = scale(50.0..400.0);
            deployment.engine.stream_interval = 1;
            deployment.metrics = Metrics::Absent;
        }
        _ => {}
    }
    (hardware, deployment)
}

pub(super) fn engine(hardware: Hardware) -> Engine {
    let [step, stream, context, prefill] = match hardware {
        Hardware::Cpu => [40.0..120.0, 5.0..20.0, 0.5..3.0, 1.0..6.0],
        Hardware::SmallGpu => [15.0..40.0, 0.1..0.5, 0.05..0.25, 0.1..0.4],
        Hardware::LargeGpu => [6.0..25.0, 0.03..0.2, 0.02..0.1, 0.02..0.1],
        Hardware::Rack => [5.0..15.0, 0.02..0.06, 0.005..0.02, 0.008..0.02],
    };
    let (max_context, kv_capacity, running_limit) = match hardware {
        Hardware::Cpu => (8192, scale(20e3..60e3), pick(&[2, 4, 8])),
        Hardware::SmallGpu => (40_960, scale(60e3..300e3), pick(&[16, 32, 64, 128])),
        Hardware::LargeGpu => (65_536, scale(250e3..1.5e6), pick(&[32, 64, 128, 256])),
        Hardware::Rack => (131_072, scale(2e6..8e6), pick(&[128, 256])),
    };
    let prefill_ms_per_token = scale(prefill);
    let mut engine = Engine {
        step_ms: scale(step),
        step_ms_per_stream: scale(stream),
        step_ms_per_k: scale(context),
        prefill_ms_per_token,
        prefill_ms_per_token_squared: prefill_ms_per_token / scale(30e3..200e3),
        prefill_chunk: pick(&[512, 2048, 8192, 8192, 1 << 20]),
        step_noise: even(0.01..0.1),
        max_context,
        kv_capacity: kv_capacity as u32,
        running_limit,
        stream_interval: if chance(0.08) { pick(&[4, 20]) } else { 1 },
        reasoning_tokens: if chance(0.15) {
            scale(20.0..300.0) as u32
        } else {
            0
        },
        cache: match fastrand::u32(..20) {
            0 | 1 => Cache::Off,
            2 if hardware != Hardware::Cpu => Cache::Hybrid,
            3 => Cache::Apart(64),
            _ => Cache::Blocks(pick(&[16, 16, 64, 256])),
        },
        ..Engine::USUAL
    };
    if chance(0.2) {
        engine.speculate = pick(&[2, 3, 5]);
        engine.acceptance = even(0.5..0.85);
        engine.draft_share = pick(&[1.0, 1.0, 0.15]);
    }
    engine
}
