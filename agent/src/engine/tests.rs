use serde_json::json;
use tokenswarm_common::protocol::ServerInfo;
use tokenswarm_common::tally::Reading;

use super::prometheus::Page;
use super::{ALL, sglang};

fn read(text: &str) -> (&'static str, Reading, ServerInfo) {
    let page = Page::parse(text);
    let mut server = ServerInfo::default();
    let (engine, reading) = ALL
        .iter()
        .find_map(|engine| Some((engine, engine.read(&page)?)))
        .unwrap();
    engine.learn(&page, &mut server);
    (engine.name(), reading, server)
}

fn capacity(server: &ServerInfo) -> Option<(u64, bool)> {
    server
        .capacity
        .as_ref()
        .map(|capacity| (capacity.tokens, capacity.is_upper_bound))
}

#[test]
fn ten_requests_show_as_running_and_waiting() {
    let (name, reading, server) = read(include_str!(
        "../../recordings/vllm/metrics_load10_queued.prom"
    ));
    assert_eq!(
        (
            name,
            reading.running,
            reading.waiting,
            reading.output_tokens
        ),
        ("vllm", Some(8.0), Some(2.0), Some(703.0))
    );
    assert_eq!(
        (
            capacity(&server),
            server.cache_block_tokens,
            server.speculates
        ),
        (Some((23_296, false)), Some(128), false)
    );

    let (name, reading, _) = read(include_str!(
        "../../recordings/llama.cpp/metrics_load10_queued.prom"
    ));
    assert_eq!(
        (
            name,
            reading.running,
            reading.waiting,
            reading.output_counted_at_end
        ),
        ("llama.cpp", Some(4.0), Some(6.0), true)
    );
}

#[test]
fn two_data_parallel_ranks_hold_twice_as_much_and_not_four_times() {
    assert_eq!(
        capacity(&read(include_str!("../../recordings/vllm/dp2_metrics.prom")).2),
        Some((2 * 23_296, false))
    );
}

#[test]
fn speculation_shows_in_its_counters() {
    let (_, reading, server) = read(include_str!("../../recordings/vllm/spec_metrics.prom"));
    assert_eq!(
        (
            server.speculates,
            reading.drafts,
            reading.draft_tokens,
            reading.accepted_tokens
        ),
        (true, Some(10.0), Some(30.0), Some(11.0))
    );
}

#[test]
fn older_and_hybrid_vllm_give_an_upper_bound() {
    let (_, reading, server) = read(
        "vllm_num_requests_running 1\nvllm:gpu_cache_usage_perc \
         0.5\nvllm:gpu_prefix_cache_hits_total \
         7\nvllm:cache_config_info{block_size=\"16\",engine=\"0\",num_gpu_blocks=\"100\"} \
         1\nvllm:cache_config_info{block_size=\"16\",engine=\"1\",num_gpu_blocks=\"100\"} 1",
    );
    assert_eq!(
        (
            reading.kv_usage,
            reading.cache_hit_tokens,
            capacity(&server)
        ),
        (Some(0.5), Some(7.0), Some((1600, true)))
    );
    let hybrid = "vllm:num_requests_running \
                  0\nvllm:cache_config_info{block_size=\"512\",num_gpu_blocks=\"100\",\
                  kv_cache_size_tokens=\"40000\"} 1";
    assert_eq!(capacity(&read(hybrid).2), Some((40_000, true)));
}

#[test]
fn a_cache_too_small_for_one_request_is_a_stale_block_size() {
    let page = Page::parse("vllm:cache_config_info{block_size=\"16\",num_gpu_blocks=\"500\"} 1");
    let vllm = ALL.iter().find(|engine| engine.name() == "vllm").unwrap();
    let learned = |limit| {
        let mut server = ServerInfo {
            max_context_tokens: Some(limit),
            ..ServerInfo::default()
        };
        vllm.learn(&page, &mut server);
        (capacity(&server), server.cache_block_tokens)
    };
    assert_eq!(learned(4096), (Some((8000, true)), Some(16)));
    assert_eq!(learned(262_144), (None, None));
}

#[test]
fn sglang_counts_each_data_parallel_rank_once() {
    let mut page = String::from("sglang:generation_tokens_total{is_streaming=\"true\"} 50\n");
    for (dp, tp) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let ranks = format!("dp_rank=\"{dp}\",tp_rank=\"{tp}\"");
        page += &format!(
            "sglang:num_running_reqs{{{ranks},priority=\"\"}} \
             3\nsglang:num_running_reqs{{{ranks},priority=\"1\"}} 2\n"
        );
        page += &format!("sglang:max_total_num_tokens{{{ranks}}} 1000\n");
    }
    let (name, reading, server) = read(&page);
    assert_eq!(
        (
            name,
            reading.running,
            reading.output_tokens,
            reading.output_counted_at_end
        ),
        ("sglang", Some(6.0), Some(50.0), true)
    );
    assert_eq!(capacity(&server), Some((2000, false)));

    page += "sglang:realtime_tokens_total{mode=\"decode\"} \
             70\nsglang:realtime_tokens_total{mode=\"prefill_compute\"} 900\n";
    assert_eq!(
        (
            read(&page).1.output_tokens,
            read(&page).1.output_counted_at_end
        ),
        (Some(70.0), false)
    );
    // With its prefix cache off, no series of hits ever appears.
    assert_eq!(
        (read(&page).1.prompt_tokens, read(&page).1.cache_hit_tokens),
        (Some(900.0), Some(0.0))
    );
    page += "sglang:realtime_tokens_total{mode=\"prefill_cache\"} 100\n";
    assert_eq!(
        (read(&page).1.prompt_tokens, read(&page).1.cache_hit_tokens),
        (Some(1000.0), Some(100.0))
    );
}

#[test]
fn sglangs_server_info_adds_up_over_ranks() {
    let rank = json!({
        "memory_usage": {"token_capacity": 9000},
        "effective_max_running_requests_per_dp": 48,
    });
    let mut server = ServerInfo {
        max_context_tokens: Some(32_768),
        ..ServerInfo::default()
    };
    sglang::take_info(
        &json!({
            "version": "1.0.1",
            "max_total_num_tokens": 9000,
            "max_req_len": 8999,
            "internal_states": [rank, rank],
        }),
        &mut server,
    );
    assert_eq!(
        (
            capacity(&server),
            server.running_limit,
            server.max_context_tokens
        ),
        (Some((18_000, false)), Some(96), Some(8999))
    );
}

#[test]
fn sglangs_live_count_is_not_used_under_speculation() {
    let (_, reading, _) = read(
        "sglang:num_running_reqs 1\nsglang:generation_tokens_total 50\nsglang:spec_accept_length 2.5\nsglang:realtime_tokens_total{mode=\"decode\"} 70\n",
    );
    assert_eq!(
        (reading.output_tokens, reading.output_counted_at_end),
        (Some(50.0), true)
    );
}

#[test]
fn hits_in_vllms_offloaded_cache_are_hits() {
    let (_, reading, _) = read(
        "vllm:num_requests_running 0\nvllm:prefix_cache_hits_total 100\nvllm:external_prefix_cache_hits_total 800\n",
    );
    assert_eq!(reading.cache_hit_tokens, Some(900.0));
}

#[test]
fn dynamos_front_end_tells_who_streams_and_who_is_in_prefill() {
    let (name, reading, _) = read(include_str!("../../recordings/routers/dynamo_front.prom"));
    // Of 18 open requests, 12 had no token.
    assert_eq!(
        (
            name,
            reading.running,
            reading.in_prefill,
            reading.output_tokens
        ),
        ("dynamo", Some(6.0), Some(12.0), Some(4024.0))
    );
}

#[test]
fn a_dynamo_worker_names_itself_and_its_pool() {
    let page = include_str!("../../recordings/routers/dynamo_prefill.prom");
    assert_eq!(read(page).1.running, Some(13.0));
    assert_eq!(
        super::worker_in(&Page::parse(page)),
        (
            "4ccbd517ee5f81e4".into(),
            tokenswarm_common::tally::Role::Prefill
        )
    );
}

#[test]
fn ray_nim_and_lmdeploy_have_their_own_names() {
    for prefix in ["ray_vllm_", "ray_vllm:", "", "lmdeploy:"] {
        let (_, reading, _) = read(&format!(
            "{prefix}num_requests_running 3\n{prefix}num_requests_waiting 2\n{prefix}generation_tokens_total 90\n"
        ));
        assert_eq!(
            (reading.running, reading.waiting, reading.output_tokens),
            (Some(3.0), Some(2.0), Some(90.0)),
            "{prefix}"
        );
    }
}

#[test]
fn sglangs_decode_workers_have_queues_of_their_own() {
    let (_, reading, _) = read(
        "sglang:num_running_reqs 4\nsglang:num_queue_reqs 0\n\
         sglang:num_decode_prealloc_queue_reqs 5\nsglang:num_decode_transfer_queue_reqs 2\n",
    );
    assert_eq!(
        (reading.waiting, reading.in_prefill),
        (Some(5.0), Some(2.0))
    );
}
