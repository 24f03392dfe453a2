//! Credentials, the agent's limits, and the API key.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use crate::fleet::QUICK;
use crate::harness::*;

const KEY: &str = "canary-7f3a9c";

pub(crate) fn credentials() -> (TempDir, String) {
    let folder = TempDir::new().unwrap();
    let directory = folder.path().join("fleet").display().to_string();
    assert_eq!(
        Process::start(command(&format!("credentials {directory}"))).wait(),
        0
    );
    (folder, directory)
}

#[test]
fn credentials_are_private_and_never_overwritten() {
    let (_folder, directory) = credentials();
    let mode = |name| {
        Path::new(&directory)
            .join(name)
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    };
    assert_eq!(
        [".", "ca.crt", "tls.crt", "tls.key"].map(mode),
        [0o700, 0o600, 0o600, 0o600]
    );
    assert_eq!(
        Process::start(command(&format!("credentials {directory}"))).wait(),
        2
    );
}

#[test]
fn only_holders_of_the_fleets_credentials_get_in() {
    let sim = Sim::start(&format!("--api-key {KEY}"));
    let (_ours, ours) = credentials();
    let (_theirs, theirs) = credentials();
    let (_mixed, mixed) = credentials();
    let run = Run::start(&format!(
        "--url {} {QUICK} --api-key {KEY} --listen 127.0.0.1:0 --credentials {ours}",
        sim.url
    ));
    // This stranger trusts our coordinator, so it is the coordinator that must refuse.
    std::fs::copy(format!("{ours}/ca.crt"), format!("{mixed}/ca.crt")).unwrap();
    for flags in [
        format!("--credentials {theirs}"),
        format!("--credentials {mixed}"),
        String::new(),
    ] {
        let mut stranger = agent(
            &run.address(),
            &format!("--name stranger --join-wait 1 {flags}"),
        );
        assert!(
            stranger.wait() == 1
                && stranger.stderr().contains("--credentials")
                && !stranger.stderr().contains("joined as"),
            "{}",
            stranger.stderr()
        );
    }
    let mut no_certificate = tokenswarm_credentials::client_config(
        &std::fs::read(format!("{ours}/tls.crt")).unwrap(),
        false,
    )
    .unwrap();
    no_certificate.alpn_protocols = vec![b"h2".to_vec()];
    let session =
        rustls::ClientConnection::new(no_certificate.into(), "tokenswarm".try_into().unwrap())
            .unwrap();
    let refusal = rustls::StreamOwned::new(
        session,
        std::net::TcpStream::connect(run.address()).unwrap(),
    )
    .read(&mut [0])
    .unwrap_err();
    assert!(
        refusal.to_string().contains("CertificateRequired"),
        "{refusal}"
    );

    let relay = Relay::to(&run.address());
    let _member = agent(
        &relay.address,
        &format!("--name member --credentials {ours}"),
    );
    assert_eq!(
        column(
            rows(&run.finish().exits(0).says("refused 127.0.0.1").result["agents"]),
            "name"
        ),
        ["member"]
    );
    assert!(!relay.overheard().contains(KEY) && !relay.overheard().contains("sim-8b"));
}

#[test]
fn a_secret_from_another_issuer_works_unchanged() {
    // As cert-manager makes them: a certificate for each side, named after a Service, and no stated
    // usage.
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(rcgen::DnType::CommonName, "issuer");
    let authority =
        rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap())
            .unwrap();
    let secret = |name: &str| {
        let folder = TempDir::new().unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        let certificate = rcgen::CertificateParams::new([name.to_owned()])
            .unwrap()
            .signed_by(&key, &authority)
            .unwrap();
        for (file, text) in [
            ("ca.crt", authority.pem()),
            ("tls.crt", certificate.pem() + &authority.pem()),
            ("tls.key", key.serialize_pem()),
        ] {
            std::fs::write(folder.path().join(file), text).unwrap();
        }
        folder
    };
    let sim = Sim::start("");
    let coordinators = secret("localhost");
    let agents = secret("agents.bench.svc");
    let run = Run::start(&format!(
        "--url {} {QUICK} --listen 127.0.0.1:0 --credentials {}",
        sim.url,
        coordinators.path().display()
    ));
    let flags = format!("--credentials {}", agents.path().display());
    assert_eq!(
        agent(&run.address(), &flags).wait(),
        1,
        "the certificate is for another name"
    );
    let _agent = agent(&run.address().replace("127.0.0.1", "localhost"), &flags);
    run.finish().exits(0);
}

#[test]
fn off_loopback_neither_side_starts_without_credentials() {
    Run::start("--listen 0.0.0.0:0")
        .finish()
        .exits(2)
        .says("--insecure");
    let mut worker = agent("coordinator.invalid:7411", "--join-wait 0");
    assert!(worker.wait() == 2 && worker.stderr().contains("--credentials"));
}

#[test]
fn an_agent_speaks_only_to_allowed_targets() {
    let allowed = Sim::start("");
    let other = Sim::start("");
    for (flags, code) in [
        (format!("--url {}", other.url), 2),
        (
            format!("--url {} --metrics-url {}", allowed.url, other.url),
            2,
        ),
        (format!("--url {}", allowed.url), 0),
    ] {
        let run = Run::start(&format!("{flags} {QUICK} --listen 127.0.0.1:0"));
        let _agent = agent(
            &run.address(),
            &format!("--allow-target {}", allowed.address()),
        );
        run.finish()
            .exits(code)
            .says(if code == 0 { "valid" } else { "is not allowed" });
    }
    assert_eq!(other.record()["connections"], 1, "this very question");
}

#[test]
fn a_key_that_the_agent_holds_never_travels() {
    let sim = Sim::start(&format!("--api-key {KEY} --fault error-midstream"));
    let run = Run::start(&format!("--url {} {QUICK} --listen 127.0.0.1:0", sim.url));
    let relay = Relay::to(&run.address());
    let _agent = agent(&relay.address, &format!("--api-key {KEY}"));
    assert_eq!(run.finish().exits(3).cell()["requests"]["completed"], 3);
    assert!(relay.overheard().contains("the engine died") && !relay.overheard().contains(KEY));
}

#[test]
fn the_key_is_in_nothing_that_is_written() {
    let sim = Sim::start(&format!("--api-key {KEY} --fault error-midstream"));
    let mut flags = command(&format!(
        "run --url {} {QUICK} --listen 127.0.0.1:0 --meta hf_token=canary-2 --meta note={KEY}",
        sim.url
    ));
    flags.args([
        "--header",
        "x-tenant: canary-3",
        "--extra-body",
        r#"{"api_key": "canary-4"}"#,
        "--launch-command",
        &format!("serve {KEY} --token=canary-5"),
    ]);
    flags.env("OPENAI_API_KEY", KEY).env(
        "RUST_LOG",
        "info,tokenswarm=trace,tonic=trace,h2=trace,reqwest=trace",
    );
    let run = Run::of(flags);
    let mut worker = command(&format!("agent --join {}", run.address()));
    worker.env("RUST_LOG", "trace");
    let worker = Process::start(worker);
    let run = run
        .finish()
        .exits(3)
        .says("the engine died serving \"Bearer <redacted>\"");
    let refused = sim
        .run("--api-key canary-6")
        .exits(2)
        .says("is not a valid key");
    let in_url = Run::start(&format!("--url http://me:canary-7@{}", sim.address()))
        .finish()
        .exits(2);
    let written = [
        run.everything(),
        worker.stderr(),
        refused.everything(),
        in_url.everything(),
    ]
    .concat();
    assert!(
        !written.contains("canary"),
        "{:?}",
        written.lines().find(|line| line.contains("canary"))
    );
}

#[test]
fn no_redirect_or_proxy_variable_takes_the_key_elsewhere() {
    let sim = Sim::start("");
    let elsewhere = Sim::start("");
    let mut proxied = command(&format!("run --url {} {QUICK} --api-key {KEY}", sim.url));
    proxied
        .envs(["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, &elsewhere.url)))
        .env_remove("no_proxy")
        .env_remove("NO_PROXY");
    Run::of(proxied).finish().exits(0);

    let redirector = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let run = Run::start(&format!(
        "--url {} --api-key {KEY}",
        redirector.local_addr().unwrap()
    ));
    let location = format!("{}/v1/models", elsewhere.url);
    std::thread::spawn(move || {
        for mut client in redirector.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let _ = write!(
                client,
                "HTTP/1.1 307 Moved\r\nlocation: {location}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
            );
        }
    });
    run.finish().exits(2).says("redirects to");
    assert_eq!(elsewhere.record()["connections"], 1, "this very question");
}
