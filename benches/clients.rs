//! Each client of the race: how it is installed and started, and where its figures are.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde_json::Value;
use tempfile::TempDir;

use crate::dialect::Dialect;
use crate::harness::{Process, command, number, with_every_number};
use crate::truth::Truth;
use crate::usage::{Usage, on_core, watch};

/// Requests for each stream, and the tokens of each.
pub(crate) const ROUNDS: u32 = 3;
pub(crate) const TOKENS: u32 = 200;
/// The rivals make their prompts with it. The server takes any.
pub(crate) const TOKENIZER: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Client {
    Tokenswarm,
    OverTls,
    Bare,
    Vllm,
    AiPerf,
    GuideLlm,
}

/// One run. Errors are the client's figure less the server's, in milliseconds: TTFT at p50 and p99,
/// and the gap at p99.
pub(crate) struct Heat {
    pub(crate) errors: [f64; 3],
    pub(crate) truth: [f64; 3],
    pub(crate) micros_a_chunk: f64,
    pub(crate) usage: Usage,
    pub(crate) server_busy: f64,
    /// The server's mean gap over the one that it was to keep.
    pub(crate) stretch: f64,
    pub(crate) chunks: u64,
    /// tokenswarm's verdict on itself.
    pub(crate) status: String,
}

fn rivals() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("target/rivals")
}

impl Client {
    pub(crate) fn name(self) -> &'static str {
        [
            "tokenswarm",
            "tokenswarm, TLS",
            "bare loop",
            "vllm-rs 0.35.0",
            "AIPerf 0.13.0",
            "GuideLLM 0.8.1",
        ][self as usize]
    }

    /// From PyPI, the first time.
    pub(crate) fn installed(self) -> Command {
        let (program, script) = match self {
            Self::Vllm => (
                "vllm-rs",
                "python3 -m venv fetch && fetch/bin/pip install -q huggingface_hub && \
                 fetch/bin/hf download \"$0\" tokenizer.json && fetch/bin/pip download -q \
                 --no-deps vllm==0.35.0 && python3 -m zipfile -e vllm-*.whl wheel && install \
                 wheel/vllm/vllm-rs . && rm -r wheel vllm-*.whl",
            ),
            Self::AiPerf => (
                "aiperf/bin/aiperf",
                "python3 -m venv aiperf && aiperf/bin/pip install -q aiperf==0.13.0",
            ),
            _ => (
                "guidellm/bin/guidellm",
                "python3 -m venv guidellm && guidellm/bin/pip install -q guidellm==0.8.1",
            ),
        };
        if !rivals().join(program).exists() {
            std::fs::create_dir_all(rivals()).unwrap();
            assert!(
                Command::new("sh")
                    .args(["-c", script, TOKENIZER])
                    .current_dir(rivals())
                    .status()
                    .unwrap()
                    .success(),
                "can't install {}",
                self.name()
            );
        }
        Command::new(rivals().join(program))
    }

    /// All send chat requests of 128 tokens, each with a new prompt, and show no progress. We
    /// connect before the clock starts, so a rival that can warm up gets a round of that.
    fn command(self, address: &str, streams: u32) -> Command {
        let requests = streams * ROUNDS;
        let (mut command, words) = match self {
            Self::Tokenswarm | Self::OverTls => {
                return self.ours(
                    address,
                    &format!(
                        "--contexts 128 --cache cold --concurrency {streams} --requests \
                         {requests} --max-tokens {TOKENS}"
                    ),
                );
            }
            Self::Bare => (
                Command::new(std::env::current_exe().unwrap()),
                format!("bare {address} {streams}"),
            ),
            Self::Vllm => (
                self.installed(),
                format!(
                    "bench serve --backend openai-chat --base-url http://{address} --endpoint \
                     /v1/chat/completions --model race --tokenizer {TOKENIZER} --dataset-name \
                     random --random-input-len 128 --random-output-len {TOKENS} --max-concurrency \
                     {streams} --num-prompts {requests} --num-warmups {streams} --ignore-eos \
                     --disable-tqdm --metric-percentiles 50,99 --save-result --result-filename \
                     result.json"
                ),
            ),
            Self::AiPerf => (
                self.installed(),
                format!(
                    "profile --url http://{address} --model race --tokenizer {TOKENIZER} \
                     --endpoint-type chat --streaming --isl 128 --osl {TOKENS} --concurrency \
                     {streams} --request-count {requests} --warmup-request-count {streams} \
                     --use-server-token-count --ui-type none --no-gpu-telemetry \
                     --no-server-metrics --artifact-dir ."
                ),
            ),
            Self::GuideLlm => (
                self.installed(),
                format!(
                    "run --backend kind=openai_http,target=http://{address},model=race --profile \
                     kind=concurrent,streams={streams} --constraint \
                     kind=max_requests,count={requests} --tokenizer \
                     kind=huggingface_auto,model={TOKENIZER} --data \
                     kind=synthetic_text,prompt_tokens=128,output_tokens={TOKENS} --output \
                     kind=json,path=result.json --disable-progress"
                ),
            ),
        };
        command
            .args(words.split_whitespace())
            .env("NO_PROXY", "127.0.0.1")
            .env("no_proxy", "127.0.0.1");
        command
    }

    pub(crate) fn ours(self, address: &str, flags: &str) -> Command {
        let url = if self == Self::OverTls {
            format!(
                "https://{} --ca-cert ca.crt",
                address.replace("127.0.0.1", "localhost")
            )
        } else {
            address.into()
        };
        command(&format!("run --url {url} --output . {flags} --no-prefill"))
    }

    fn figures(self, folder: &Path, printed: &str) -> ([f64; 3], String) {
        let file = |name: &str| {
            serde_json::from_slice::<Value>(&std::fs::read(folder.join(name)).unwrap()).unwrap()
        };
        let (json, pointers) = match self {
            Self::Tokenswarm | Self::OverTls => (
                with_every_number(&file("result.json")["cells"][0]), [ "/ttft_ms/p50",
                    "/ttft_ms/p99",
                    "/chunk_gap_ms/p99",
                ],
            ),
            Self::Bare => (serde_json::from_str(printed).unwrap(), ["/0", "/1", "/2"]),
            Self::Vllm => (
                file("result.json"),
                ["/median_ttft_ms", "/p99_ttft_ms", "/p99_itl_ms"],
            ),
            Self::AiPerf => (
                file("profile_export_aiperf.json"),
                [
                    "/time_to_first_token/p50",
                    "/time_to_first_token/p99",
                    "/inter_chunk_latency/p99",
                ],
            ),
            Self::GuideLlm => (
                file("result.json")["benchmarks"][0]["metrics"]["time_to_first_token_ms"]
                    ["successful"]
                    .take(),
                ["/percentiles/p50", "/percentiles/p99", "/none"],
            ),
        };
        (
            pointers.map(|pointer| json.pointer(pointer).map_or(f64::NAN, number)),
            json["status"].as_str().unwrap_or("-").into(),
        )
    }

    pub(crate) fn race(self, streams: u32, dialect: Dialect) -> Heat {
        let heat = self.heat_in(dialect, Duration::from_millis(20), |address| {
            let mut command = self.command(address, streams);
            if self == Self::Tokenswarm {
                command.args(["--endpoint", dialect.endpoint()]);
            }
            command
        });
        let is_whole = heat.chunks >= u64::from(streams * ROUNDS * TOKENS)
            && heat.errors[..2].iter().all(|error| error.is_finite());
        assert!(
            is_whole || heat.status == "client_limited",
            "{} didn't finish: {} chunks",
            self.name(),
            heat.chunks
        );
        heat
    }

    /// The server on the first core, and the client on the second.
    pub(crate) fn heat(self, gap: Duration, command: impl FnOnce(&str) -> Command) -> Heat {
        self.heat_in(Dialect::Vllm, gap, command)
    }

    fn heat_in(
        self,
        dialect: Dialect,
        gap: Duration,
        command: impl FnOnce(&str) -> Command,
    ) -> Heat {
        let folder = TempDir::new().unwrap();
        if self == Self::OverTls {
            let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
            let certificate = rcgen::CertificateParams::new(["localhost".into()])
                .unwrap()
                .self_signed(&key)
                .unwrap()
                .pem();
            let files = [
                ("ca.crt", certificate.clone()),
                ("tls.crt", certificate),
                ("tls.key", key.serialize_pem()),
            ];
            for (name, text) in files {
                std::fs::write(folder.path().join(name), text).unwrap();
            }
        }
        let server = Truth::speaking(
            dialect,
            gap,
            (self == Self::OverTls).then_some(folder.path()),
        );
        let mut command = command(&server.address);
        command.current_dir(folder.path());
        let mut process = on_core(1, || Process::start(command));
        let usage = on_core(0, || watch(&process));
        let record = server.stop();
        assert!(
            matches!(process.wait(), 0 | 3) && !record.ttfts.is_empty(),
            "{}: {}{}",
            self.name(),
            process.stdout(),
            process.stderr()
        );
        let (figures, status) = self.figures(folder.path(), &process.stdout());
        let at = |times: &Histogram<u64>, share| times.value_at_quantile(share) as f64 / 1000.0;
        let truth = [
            at(&record.ttfts, 0.5),
            at(&record.ttfts, 0.99),
            at(&record.gaps, 0.99),
        ];
        let chunks = record.ttfts.len() + record.gaps.len();
        let micros_a_chunk = usage.cpu_s * 1e6 / chunks as f64;
        Heat {
            errors: std::array::from_fn(|place| figures[place] - truth[place]),
            truth,
            micros_a_chunk,
            usage,
            server_busy: record.busy,
            stretch: record.gaps.mean() / gap.as_micros() as f64,
            chunks,
            status,
        }
    }
}
