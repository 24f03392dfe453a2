//! With nginx, sshd, network namespaces and faketime, as root on Linux.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::fleet::QUICK;
use crate::harness::*;
use crate::security::credentials;

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-ec", script, "sh"])
        .env_remove("OPENAI_API_KEY");
    command
}

#[track_caller]
fn must(script: &str) {
    let mut process = Process::start(shell(script));
    assert_eq!(process.wait(), 0, "{script}: {}", process.stderr());
}

fn await_listener(address: &str) {
    wait_for(address, || std::net::TcpStream::connect(address).ok());
}

#[test]
#[ignore = "needs nginx"]
fn a_real_nginx_that_buffers_is_caught() {
    for (buffering, status) in [("on", "suspect"), ("off", "valid")] {
        let sim = Sim::start("");
        let address = free_address();
        let folder = TempDir::new().unwrap();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
             http {{ access_log off; client_body_temp_path .; proxy_temp_path .;
                     server {{ listen {address}; location / {{ proxy_pass {}; proxy_buffering \
             {buffering}; }} }} }}",
            sim.url
        );
        std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let _nginx = Process::start(shell(&format!(
            "exec nginx -e stderr -p {} -c nginx.conf",
            folder.path().display()
        )));
        await_listener(&address);
        let run = Run::start(&format!(
            "--url {address} {ONE_CELL} --concurrency 4 --requests 4 --max-tokens 80"
        ))
        .finish();
        assert!(
            run.cell()["status"] == status
                && check(run.cell(), "buffering").starts_with("fail") == (buffering == "on"),
            "{}",
            run.stderr
        );
    }
}

/// A network namespace with no route out, which lasts as long as its holder.
struct Namespace(Process);

impl Namespace {
    fn new() -> Self {
        let holder = Process::start(shell(
            "exec unshare --net sh -c 'ip link set lo up; echo up >&2; exec sleep 600'",
        ));
        holder.await_line("up");
        Self(holder)
    }

    fn enter(&self) -> String {
        format!("nsenter --target {} --net", self.0.id())
    }

    fn tokenswarm(&self, words: &str) -> Command {
        shell(&format!("exec {} {BINARY} {words} \"$@\"", self.enter()))
    }

    fn sim(&self, address: &str) -> Process {
        let sim = Process::start(self.tokenswarm(&format!("sim --listen {address} {SLOW}")));
        wait_for("the simulator", || {
            sim.stdout().contains("listening").then_some(())
        });
        sim
    }

    /// Makes this 10.9.N.1 and the other 10.9.N.2.
    fn wire(&self, other: &Self, n: u8) {
        must(&format!(
            "{} ip link add wire{n} type veth peer name wire{n} netns {}",
            self.enter(),
            other.0.id()
        ));
        for (side, host) in [(self, 1), (other, 2)] {
            must(&format!(
                "{0} ip address add 10.9.{n}.{host}/24 dev wire{n}; {0} ip link set wire{n} up",
                side.enter()
            ));
        }
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn agents_in_their_own_networks_serve_a_coordinator_that_cannot_reach_the_target() {
    let [laptop, server] = [(); 2].map(|()| Namespace::new());
    let hosts = [(); 2].map(|()| Namespace::new());
    let (_folder, credentials) = credentials();
    must(&format!(
        "{} ip address add 10.8.0.1/32 dev lo",
        server.enter()
    ));
    for (host, n) in hosts.iter().zip([1, 2]) {
        laptop.wire(host, n);
        server.wire(host, n + 10);
        must(&format!(
            "{} ip route add 10.8.0.1 via 10.9.{}.1",
            host.enter(),
            n + 10
        ));
    }
    let _sims = [
        server.sim("10.8.0.1:8000"),
        hosts[0].sim("127.0.0.1:8000"),
        hosts[1].sim("127.0.0.1:8000"),
    ];
    Run::of(laptop.tokenswarm("run --url 10.8.0.1:8000"))
        .finish()
        .exits(1)
        .says("can't reach");

    let _agents = [1, 2].map(|n| {
        Process::start(hosts[n - 1].tokenswarm(&format!(
            "agent --name host-{n} --join 10.9.{n}.1:7411 --credentials {credentials} --stay"
        )))
    });
    for (url, replicas) in [
        ("10.8.0.1:8000", &["http://10.8.0.1:8000"][..]),
        (
            "localhost:8000",
            &[
                "http://localhost:8000 at host-1",
                "http://localhost:8000 at host-2",
            ],
        ),
    ] {
        let run = Run::of(laptop.tokenswarm(&format!(
            "run --url {url} {QUICK} --listen 0.0.0.0:7411 --expect-agents 2 --credentials \
             {credentials}"
        )))
        .finish()
        .exits(0);
        assert_eq!(column(rows(&run.cell()["replicas"]), "name"), replicas);
        assert_eq!(
            check(run.cell(), "token_count"),
            "pass: the server counted 68 tokens, and we 68"
        );
        assert_eq!(column(rows(&run.cell()["agents"]), "streams"), [2, 2]);
    }
}

#[test]
#[ignore = "needs root and faketime"]
fn an_agent_whose_clocks_are_an_hour_off_gives_the_same_figures() {
    let sim = Sim::start("--latency-ms 200");
    let run = Run::start(&format!(
        "--url {} {ONE_CELL} --concurrency 8 --warmup 1 --duration 5 --listen 127.0.0.1:0 \
         --expect-agents 2",
        sim.url
    ));
    let skew =
        "unshare --time --fork --kill-child --monotonic 3600 faketime --exclude-monotonic -f -1h";
    let _agents = [
        agent(&run.address(), "--name a"),
        Process::start(shell(&format!(
            "exec {skew} {BINARY} agent --name b --join-wait 5 --join {}",
            run.address()
        ))),
    ];
    let run = run.finish().exits(0);
    let shares = &run.cell()["agents"];
    let ttft = median(
        sim.load()
            .iter()
            .map(|request| number(&request["first_token_ms"])),
    );
    assert_near(
        &shares[1]["output_tokens"],
        number(&shares[0]["output_tokens"]),
        8.0,
    );
    assert_near(
        &shares[1]["tpot_p50_ms"],
        number(&shares[0]["tpot_p50_ms"]),
        1.0,
    );
    assert_near(&run.cell()["ttft_ms"]["p50"], ttft, 25.0);
    assert!(number(&run.cell()["alignment_ms"]) < 50.0);
}

/// An sshd on loopback, and a folder with an `ssh` whose config knows it. Each host has a home of
/// its own there. The host `two` has another version on its PATH.
fn sshd() -> (Process, TempDir) {
    let folder = TempDir::new().unwrap();
    let address = free_address();
    let at = folder.path().display();
    let port = address.rsplit(':').next().unwrap();
    must(&format!(
        "cd {at}; mkdir -p /run/sshd bin arm two; for key in host user other; do ssh-keygen -q -t \
         ed25519 -N '' -f $key; done"
    ));
    let write = |name: &str, text: String| {
        std::fs::write(folder.path().join(name), text).unwrap();
        std::fs::set_permissions(folder.path().join(name), PermissionsExt::from_mode(0o700))
            .unwrap();
    };
    write(
        "login",
        format!(
            "#!/bin/sh\necho Welcome\nexport XDG_CACHE_HOME={at}/home-$BOX \
             PATH={at}/$BOX:/usr/bin:/bin\nexec sh -c \"$SSH_ORIGINAL_COMMAND\"\n"
        ),
    );
    write("arm/uname", "#!/bin/sh\necho Linux riscv64\n".into());
    write(
        "two/tokenswarm",
        "#!/bin/sh\necho tokenswarm 0.1.0\n".into(),
    );
    write(
        "sshd_config",
        format!(
            "ListenAddress {address}\nHostKey {at}/host\nAuthorizedKeysFile \
             {at}/user.pub\nStrictModes no\nPidFile none\nUsePAM yes\nPasswordAuthentication \
             no\nKbdInteractiveAuthentication no\nDisableForwarding yes\nAcceptEnv \
             BOX\nForceCommand {at}/login\n"
        ),
    );
    let hosts: String = [
        ("one", "user"),
        ("two", "user"),
        ("arm", "user"),
        ("locked", "other"),
    ]
    .map(|(host, key)| format!("Host {host}\nSetEnv BOX={host}\nIdentityFile {at}/{key}\n"))
    .concat();
    write(
        "ssh_config",
        format!(
            "{hosts}Host *\nHostName 127.0.0.1\nPort {port}\nIdentitiesOnly yes\nLogLevel \
             ERROR\nUserKnownHostsFile {at}/known\nStrictHostKeyChecking accept-new\n"
        ),
    );
    write(
        "bin/ssh",
        format!(
            "#!/bin/sh\necho \"$* $OPENAI_API_KEY\" >>{at}/calls\nexec /usr/bin/ssh -F \
             {at}/ssh_config \"$@\"\n"
        ),
    );
    let daemon = Process::start(shell(&format!(
        "exec /usr/sbin/sshd -D -e -f {at}/sshd_config"
    )));
    await_listener(&address);
    (daemon, folder)
}

/// Processes whose command line mentions the folder, but for sshd's listener.
fn left_behind(folder: &TempDir) -> Vec<String> {
    let lines = std::fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| std::fs::read_to_string(entry.ok()?.path().join("cmdline")).ok());
    lines
        .filter(|line| {
            line.contains(folder.path().to_str().unwrap()) && !line.contains("sshd_config")
        })
        .collect()
}

#[test]
#[ignore = "needs root and OpenSSH"]
fn ssh_sends_the_binary_once_and_leaves_no_process_behind() {
    let (_daemon, folder) = sshd();
    let sim = Sim::start("--api-key canary-key");
    let over = |hosts: &str, flags: &str| {
        let mut command = command(&format!("run --url {} --ssh {hosts} {flags}", sim.url));
        command
            .env(
                "PATH",
                format!("{}/bin:/usr/bin:/bin", folder.path().display()),
            )
            .env("OPENAI_API_KEY", "canary-key");
        Run::of(command)
    };
    let run = over("one,two", QUICK)
        .finish()
        .exits(0)
        .says("sending the program to two");
    assert_eq!(
        (
            column(rows(&run.cell()["agents"]), "name"),
            &run.cell()["output_tokens"]
        ),
        (vec![json!("one"), json!("two")], &json!(68))
    );
    wait_for("the agents to end", || {
        left_behind(&folder).is_empty().then_some(())
    });

    let run = over(
        "one,two",
        &format!("{ONE_CELL} --concurrency 6 --duration 10m"),
    );
    sim.await_load(6);
    assert!(!run.process.stderr().contains("sending") && left_behind(&folder).len() >= 4);
    run.process.signal(Signal::SIGKILL);
    wait_for("the agents to end", || {
        left_behind(&folder).is_empty().then_some(())
    });
    assert!(
        !std::fs::read_to_string(folder.path().join("calls"))
            .unwrap()
            .contains("canary")
    );

    over("one,arm", QUICK)
        .finish()
        .exits(1)
        .says("--ssh arm: it is Linux riscv64");
    over("locked", QUICK)
        .finish()
        .exits(1)
        .says("--ssh locked: the login failed");
    wait_for("the agents to end", || {
        left_behind(&folder).is_empty().then_some(())
    });
}
