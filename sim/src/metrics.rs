//! `/metrics`, with vLLM's names.

use std::time::{Duration, Instant};

use crate::fault::Fault;
use crate::scheduler::Scheduler;
use crate::worker::Worker;
use crate::world::World;

/// What vLLM's metrics say of a hybrid model's blocks, whatever their size.
const STALE_BLOCK_SIZE: usize = 16;

pub(crate) fn page(world: &World, worker: &Worker) -> String {
    let period = Duration::from_secs_f64(world.settings.metrics_every_ms / 1000.0);
    let mut shown = worker.shown_metrics.borrow_mut();
    match &*shown {
        Some((made, page)) if made.elapsed() < period => page.clone(),
        _ => shown
            .insert((Instant::now(), fresh_page(world, worker)))
            .1
            .clone(),
    }
}

fn fresh_page(world: &World, worker: &Worker) -> String {
    let settings = &world.settings;
    let mut record = world.record.borrow_mut();
    record.scrapes += 1;
    if settings.has(Fault::ShuffledMetrics) && record.scrapes.is_multiple_of(2) {
        render(world, &Scheduler::new(settings), worker.started_s - 60.0)
    } else {
        render(world, &worker.scheduler.borrow(), worker.started_s)
    }
}

fn render(world: &World, scheduler: &Scheduler, started_s: f64) -> String {
    let settings = &world.settings;
    let counters = &scheduler.counters;
    let mut running = scheduler.running();
    if settings.has(Fault::FewerRunning) {
        running /= 3;
    }
    let mut generated = counters.generated_tokens;
    if settings.has(Fault::Miscount) {
        generated += generated / 2;
    }
    let mut series = vec![
        ("num_requests_running", running as f64),
        ("num_requests_waiting", scheduler.waiting() as f64),
        ("kv_cache_usage_perc", scheduler.kv_usage()),
        ("prompt_tokens_total", counters.prompt_tokens as f64),
        ("generation_tokens_total", generated as f64),
        ("prefix_cache_queries_total", counters.prompt_tokens as f64),
        ("prefix_cache_hits_total", counters.cached_tokens as f64),
        ("num_preemptions_total", counters.preemptions as f64),
        (
            "mm_cache_queries_total",
            world.images.borrow().queries as f64,
        ),
        ("mm_cache_hits_total", world.images.borrow().hits as f64),
    ];
    if settings.speculate > 1 {
        series.extend([
            ("spec_decode_num_drafts_total", counters.drafts as f64),
            (
                "spec_decode_num_draft_tokens_total",
                (counters.drafts * settings.speculate) as f64,
            ),
            (
                "spec_decode_num_accepted_tokens_total",
                counters.accepted_tokens as f64,
            ),
        ]);
    }
    let tokens = settings.kv_capacity;
    let blocks = settings.kv_blocks();
    let (block_size, sizes) = if settings.has(Fault::StaleBlockSize) {
        (STALE_BLOCK_SIZE, format!(r#"num_gpu_blocks="{blocks}""#))
    } else {
        (
            settings.block_size,
            format!(r#"kv_cache_size_tokens="{tokens}",num_gpu_blocks="{blocks}""#),
        )
    };
    let mut page = format!(
        "# TYPE process_start_time_seconds gauge\n\
         process_start_time_seconds {started_s}\n\
         # TYPE vllm:cache_config_info gauge\n\
         vllm:cache_config_info{{block_size=\"{block_size}\",engine=\"0\",{sizes}}} 1.0\n"
    );
    for (name, value) in series {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        page += &format!(
            "# TYPE vllm:{name} {kind}\nvllm:{name}{{engine=\"0\",model_name={:?}}} {value:?}\n",
            settings.model
        );
    }
    page
}

/// One GPU, as NVIDIA's DCGM exporter would show it: about 400 W at work and 80 W at rest.
pub(crate) fn gpu(world: &World) -> String {
    let is_busy = f64::from(u8::from(
        world
            .all_workers()
            .iter()
            .any(|worker| worker.scheduler.borrow().running() > 0),
    ));
    let series = [
        ("POWER_USAGE", 79.5 + 320.0 * is_busy + fastrand::f64()),
        ("GPU_UTIL", 100.0 * is_busy),
        ("FB_USED", 73_728.0),
        ("FB_FREE", 8192.0),
    ];
    let uuid = world.record.borrow().started_s;
    series
        .map(|(name, value)| {
            format!(
                "DCGM_FI_DEV_{name}{{gpu=\"0\",UUID=\"GPU-{uuid}\",modelName=\"Simulated GPU\"}} \
                 {value}\n"
            )
        })
        .concat()
}
