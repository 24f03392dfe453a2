//! Traces, live metrics, logs, and results that leave through a log.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::Value;
use tonic::{Request, Response, Status};

use crate::harness::*;

const CELL: &str = "--no-prefill --contexts 512 --concurrency 2 --requests 4 --max-tokens 20";

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Span>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let scopes = request
            .into_inner()
            .resource_spans
            .into_iter()
            .flat_map(|resource| resource.scope_spans);
        self.0
            .lock()
            .unwrap()
            .extend(scopes.flat_map(|scope| scope.spans));
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

fn traced(words: &str, collector: &str, protocol: &str) -> std::process::Command {
    let mut command = command(words);
    command
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{collector}"))
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
    command
        .env("NO_PROXY", "127.0.0.1")
        .env("no_proxy", "127.0.0.1");
    command
}

#[test]
fn one_trace_runs_from_the_coordinator_through_two_agents_into_the_server() {
    let collector = Collector::default();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let incoming = runtime.block_on(async {
        tonic::transport::server::TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap()
    });
    let address = incoming.local_addr().unwrap().to_string();
    runtime.spawn(
        tonic::transport::Server::builder()
            .serve_with_incoming(TraceServiceServer::new(collector.clone()), incoming),
    );

    let sim = Sim::start("");
    let run = Run::of(traced(
        &format!(
            "run --url {} {CELL} --listen 127.0.0.1:0 --expect-agents 2",
            sim.url
        ),
        &address,
        "grpc",
    ));
    let agents = [0, 1].map(|_| {
        Process::start(traced(
            &format!("agent --join {}", run.address()),
            &address,
            "grpc",
        ))
    });
    run.finish().exits(0);
    assert_eq!(agents.map(|mut agent| agent.wait()), [0, 0]);

    let spans = collector.0.lock().unwrap().clone();
    let mut paths = BTreeMap::new();
    for span in &spans {
        assert_eq!(span.trace_id, spans[0].trace_id);
        let line = std::iter::successors(Some(span), |child| {
            spans
                .iter()
                .find(|span| span.span_id == child.parent_span_id)
        });
        *paths
            .entry(
                line.map(|span| span.name.as_str())
                    .collect::<Vec<_>>()
                    .join(" < "),
            )
            .or_insert(0) += 1;
    }
    assert_eq!(
        (
            paths["share < attempt < cell < run"],
            paths["request < share < attempt < cell < run"]
        ),
        (2, 4),
        "{paths:?}"
    );

    let hex = |bytes: &[u8]| {
        bytes
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>()
    };
    for request in sim.load() {
        let is_it = |span: &&Span| {
            request["traceparent"]
                == format!("00-{}-{}-01", hex(&span.trace_id), hex(&span.span_id))
        };
        let span = spans.iter().find(is_it).unwrap();
        assert_near(
            &request["first_token_ms"],
            (span.events[0].time_unix_nano - span.start_time_unix_nano) as f64 / 1e6,
            100.0,
        );
    }
}

#[test]
fn a_dead_collector_costs_one_warning_and_without_one_nothing_is_traced() {
    for protocol in ["grpc", "http/protobuf"] {
        let sim = Sim::start("");
        let run = Run::of(traced(
            &format!("run --url {} {CELL}", sim.url),
            &free_address(),
            protocol,
        ))
        .finish()
        .exits(0);
        assert_eq!(
            run.stderr
                .matches("WARN")
                .chain(run.stderr.matches("ERROR"))
                .count(),
            1,
            "{}",
            run.stderr
        );
        run.says("traces can't be sent");
    }
    let sim = Sim::start("");
    sim.run(CELL).exits(0);
    assert_eq!(
        column(&sim.load(), "traceparent"),
        [Value::Null, Value::Null, Value::Null, Value::Null]
    );
}

#[test]
fn prometheus_sees_the_merged_figures_and_each_agent() {
    let sim = Sim::start("");
    let address = free_address();
    let flags = format!(
        "{ONE_CELL} --concurrency 2 --max-tokens 20 --warmup 0 --duration 10m --metrics-listen \
         {address}"
    );
    let (run, mut agents) = Run::with_agents(&format!("--url {} {flags}", sim.url), 2);
    run.process.await_line("[1/1]");
    let page = || get(&format!("http://{address}/metrics"));
    let value = |page: &str, series: &str| {
        page.lines()
            .find_map(|line| line.strip_prefix(series)?.trim().parse::<f64>().ok())
    };
    let page_now = wait_for("requests", || {
        Some(page()).filter(|page| value(page, "tokenswarm_latency_seconds_count") >= Some(4.0))
    });
    let of = |series: &str| {
        value(&page_now, &format!("tokenswarm_{series}"))
            .unwrap_or_else(|| panic!("no {series} in {page_now}"))
    };
    assert_eq!(
        of("requests_total{outcome=\"completed\"}"),
        of("latency_seconds_bucket{le=\"+Inf\"}")
    );
    // 19 steps of 50 ms follow each first token.
    assert_eq!(of("latency_seconds_bucket{le=\"0.2\"}"), 0.0);
    assert!(
        of("output_tokens_total{agent=\"a\"}") + of("output_tokens_total{agent=\"b\"}") >= 80.0
    );
    assert_eq!(of("agent_up{agent=\"b\"}"), 1.0);
    let lag = "tokenswarm_agent_lag_seconds{agent=\"b\"}";
    wait_for("its lag", || value(&page(), lag));
    agents.pop();
    let after = wait_for("the loss", || {
        Some(page()).filter(|page| value(page, "tokenswarm_agent_up{agent=\"b\"}") == Some(0.0))
    });
    assert!(
        value(&after, lag).is_none()
            && value(&after, "tokenswarm_output_tokens_total{agent=\"b\"}").is_some()
    );
}

#[test]
fn logs_can_be_json() {
    let run = Sim::start("")
        .run(&format!("{CELL} --log-format json"))
        .exits(0);
    let lines: Vec<Value> = run
        .stderr
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(
        lines.len() > 3
            && lines
                .iter()
                .all(|line| line["level"].is_string() && line["message"].is_string())
    );
}

#[test]
fn a_log_gives_the_directory_back_unless_it_is_cut_or_damaged() {
    let run = Sim::start("")
        .run(&format!("{CELL} --repeat 3 --log-result"))
        .exits(0);
    let stamped: String = run
        .stdout
        .lines()
        .map(|line| format!("2026-01-01T00:00:00Z {line}\r\nnoise\n"))
        .collect();
    let restored = unpack(&stamped).exits(0);
    for name in [
        "result.json",
        "report.md",
        "settings.toml",
        run.cell()["histograms"].as_str().unwrap(),
    ] {
        let [found, saved] =
            [&restored, &run].map(|run| std::fs::read(run.directory.join(name)).unwrap());
        assert_eq!(found, saved, "{name}");
    }

    let first = run.stdout.find("tokenswarm-result-1 1/").unwrap();
    let cut_front = &run.stdout[first + 100..];
    let cut_end = &run.stdout[..run.stdout.len() - 10];
    let damaged = format!(
        "{}AAAA{}",
        &run.stdout[..first + 100],
        &run.stdout[first + 104..]
    );
    for (log, words) in [
        (cut_front, "it is cut"),
        (cut_end, "checksum differs"),
        (&damaged, "checksum differs"),
        ("hello", "no result"),
    ] {
        assert!(!unpack(log).exits(2).says(words).directory.exists());
    }
}
