//! Joining and leaving.

use crate::harness::*;

pub(crate) const QUICK: &str =
    "--no-prefill --contexts 512 --concurrency 4 --requests 4 --max-tokens 17";

#[test]
fn an_agent_may_come_first_and_may_stay_for_the_next_run() {
    let sim = Sim::start("");
    let address = free_address();
    let staying = agent(&address, "--name a --stay");
    let mut leaving = agent(&address, "--name b");
    leaving.await_line("trying again");
    let first = sim
        .run(&format!("{QUICK} --listen {address} --expect-agents 2"))
        .exits(0)
        .says("Agent b: ");
    assert_eq!(
        (
            column(rows(&first.cell()["agents"]), "name"),
            leaving.wait()
        ),
        (vec!["a".into(), "b".into()], 0)
    );
    assert!(
        rows(&first.result["agents"])
            .iter()
            .all(|agent| number(&agent["cores"]) >= 1.0 && number(&agent["round_trip_ms"]) > 0.0)
    );

    staying.await_line("waiting for the next");
    let second = sim
        .run(&format!("{QUICK} --listen {address} --local-agents 1"))
        .exits(0);
    assert_eq!(
        column(rows(&second.cell()["agents"]), "name"),
        ["a", "local"]
    );
}

#[test]
fn a_wait_that_times_out_says_who_came() {
    let sim = Sim::start("");
    let run = Run::start(&format!(
        "--url {} --listen 127.0.0.1:0 --expect-agents 3 --agent-wait 5",
        sim.url
    ));
    let _agent = agent(&run.address(), "--name gpu-01");
    run.finish()
        .exits(1)
        .says("of 3 agents, 1 (gpu-01) joined in 5s");
    assert_eq!(agent(&free_address(), "--join-wait 1").wait(), 1);
}

#[test]
fn a_repeated_name_is_refused() {
    let run = Run::start("--listen 127.0.0.1:0 --expect-agents 2");
    let first = agent(&run.address(), "--name twin");
    first.await_line("joined as twin");
    let mut second = agent(&run.address(), "--name twin");
    assert!(
        second.wait() == 1 && second.stderr().contains("the name twin is taken"),
        "{}",
        second.stderr()
    );
}

#[test]
fn an_agent_of_another_version_is_refused_with_the_cure() {
    use tokenswarm_proto::v1::fleet_service_client::FleetServiceClient;
    use tokenswarm_proto::v1::join_request::Message;
    use tokenswarm_proto::v1::{Hello, JoinRequest};

    let run = Run::start("--listen 127.0.0.1:0");
    let hello = Hello {
        version: "0.1.0".into(),
        name: "older".into(),
        ..Hello::default()
    };
    let refusal = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let channel = tonic::transport::Endpoint::try_from(format!("http://{}", run.address()))
            .unwrap()
            .connect()
            .await
            .unwrap();
        FleetServiceClient::new(channel)
            .join(futures_util::stream::iter([JoinRequest {
                message: Some(Message::Hello(hello)),
            }]))
            .await
            .unwrap_err()
    });
    assert!(
        refusal.code() == tonic::Code::FailedPrecondition
            && refusal
                .message()
                .contains(concat!("Install ", env!("CARGO_PKG_VERSION")))
    );
    run.process.await_line("older is version 0.1.0");
}

#[test]
fn agents_limits_shape_the_shares_or_stop_the_run_before_any_load() {
    for (limit, shares) in [(1, Some([1, 3])), (0, None)] {
        let sim = Sim::start("");
        let run = Run::start(&format!(
            "--url {} {QUICK} --listen 127.0.0.1:0 --expect-agents 2",
            sim.url
        ));
        let _agents = [
            agent(&run.address(), "--name a --max-streams 1"),
            agent(
                &run.address(),
                &format!("--name b --max-streams {}", 2 + limit),
            ),
        ];
        match shares {
            Some(shares) => assert_eq!(
                column(rows(&run.finish().exits(0).cell()["agents"]), "streams"),
                shares
            ),
            None => assert!(
                run.finish()
                    .exits(1)
                    .says("too few for the plan's 4 streams")
                    .result
                    .is_null()
                    && sim.load().is_empty()
            ),
        }
    }
}

#[test]
fn a_blocked_terminal_delays_no_lease() {
    let sim = Sim::start("");
    let folder = tempfile::tempdir().unwrap();
    let address = free_address();
    // A pipe that is full from the start, and that nobody reads.
    let (_reader, mut writer) = std::io::pipe().unwrap();
    let terminal = writer.try_clone().unwrap();
    std::thread::spawn(move || std::io::copy(&mut std::io::repeat(b' '), &mut writer));
    let mut run = command(&format!(
        "run --url {} {ONE_CELL} --concurrency 2 --warmup 0 --duration 6 --listen {address} \
         --output {}",
        sim.url,
        folder.path().display()
    ));
    let mut run = run
        .stderr(terminal)
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    assert_eq!(
        (agent(&address, "").wait(), run.wait().unwrap().code()),
        (0, Some(0))
    );
    assert_eq!(read_result(folder.path())["cells"][0]["attempts"], 1);
}

#[test]
fn an_agents_traffic_does_not_grow_with_its_tokens() {
    let sim = Sim::start("");
    let run = Run::start(&format!(
        "--url {} {ONE_CELL} --concurrency 200 --max-tokens 200 --warmup 0 --duration 5 --listen \
         127.0.0.1:0",
        sim.url
    ));
    let relay = Relay::to(&run.address());
    let _agent = agent(&relay.address, "");
    let tokens = number(&run.finish().cell()["output_tokens"]);
    assert!(
        tokens > 5000.0 && relay.traffic().iter().all(|bytes| *bytes < 20_000),
        "{tokens}: {:?}",
        relay.traffic()
    );
}
