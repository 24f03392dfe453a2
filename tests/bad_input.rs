//! Each mistake gets one message with the remedy, and sends no load.

use crate::harness::*;

#[test]
fn wrong_flags_are_refused() {
    let sim = Sim::start("--api-key right-key --max-context 4096");
    for (flags, words) in [
        ("--concurency 4", "--concurrency"),
        ("--concurrency 0", "from 1 to 1,000,000"),
        ("--concurrency 1,,2", "from 1 to 1,000,000"),
        ("--concurrency -4", "from 1 to 1,000,000"),
        ("--concurrency 1,024", "not 1,024"),
        ("--contexts 9999m", "from 1 to 16,777,216"),
        ("--contexts 8kb", "512 or 8k"),
        ("--contexts 1,024", "not 8,192"),
        (
            "--rate 4 --contexts 1k --prefix 2k",
            "makes all prompts of 1K tokens the same",
        ),
        ("--contexts 5", "the shortest prompt has"),
        ("--max-tokens 5000", "Lower --max-tokens"),
        ("--duration 0", "at least 10ms"),
        ("--duration 5 --requests 5", "cannot be used with"),
        ("--prefix shared --cache cold", "--cache warm"),
        ("--prefix 200%", "50%"),
        ("--extra-body {", "isn't JSON"),
        ("--extra-body {\"n\":4}", "can't set \"n\""),
        ("--header nothing", "Name: value"),
        ("--meta gpu", "KEY=VALUE"),
        ("--local-agents 0", "leaves no agent"),
        ("--expect-agents 2", "needs --listen"),
        ("--model other", "Choose from: sim-8b"),
        ("--ca-cert /dev/null", "no whole certificate"),
        ("--url ftp://gpu", "http or https"),
    ] {
        let run = sim
            .run(&format!("--api-key right-key {flags}"))
            .exits(2)
            .says(words);
        assert!(
            !run.directory.exists()
                && run.stdout.is_empty()
                && run.stderr.matches("error:").count() == 1,
            "{flags}: {}",
            run.stderr
        );
    }
    sim.run("").exits(2).says("wants a key");
    sim.run("--api-key wrong-key")
        .exits(2)
        .says("refused the key");
    Run::start(&format!("--url {}/elsewhere", sim.url))
        .finish()
        .exits(2)
        .says("Check the URL");
    Run::start("").finish().exits(2).says("Pass --url");
    Run::start(&format!("--url https://{}", sim.address()))
        .finish()
        .exits(1)
        .says("https or only http");
    assert_eq!(sim.record()["long_requests"], 0);
}

#[test]
fn a_server_that_is_down_can_be_waited_for() {
    let address = free_address();
    Run::start(&format!("--url {address}"))
        .finish()
        .exits(1)
        .says("--wait-ready");
    let run = Run::start(&format!("--url {address}/v1/ --wait-ready 2m --dry-run"));
    run.process.await_line("waiting up to 2m");
    let _sim = Sim::at(&address, "");
    run.finish().exits(0);
}

#[test]
fn no_result_is_overwritten() {
    let sim = Sim::start("");
    let first = sim.unfinished_run("");
    for (directory, words) in [
        (first.directory.clone(), "already holds a run"),
        (
            first.directory.join("result.json/under"),
            "can't be written to",
        ),
    ] {
        let mut again = Process::start(command(&format!(
            "run --url {} --output {}",
            sim.url,
            directory.display()
        )));
        assert!(
            again.wait() == 2 && again.stderr().contains(words),
            "{}",
            again.stderr()
        );
    }
    assert_eq!(
        (read_result(&first.directory), sim.load().len()),
        (first.result, 1)
    );
}

#[test]
fn a_resume_needs_its_directory_and_keeps_its_deployment() {
    let sim = Sim::start("");
    let flags = r#"--concurrency 1 --requests 1 --max-tokens 17 --replicas 1 --meta gpu=A100 --launch-command={"token":"x","a":1}"#;
    let planned = sim
        .run(&format!("{ONE_CELL} {flags} --dry-run"))
        .exits(0)
        .says("To run it: tokenswarm run --resume");
    for (path, words) in [
        ("result.json", "takes the run's directory"),
        ("typo", "holds no run"),
    ] {
        let (code, _, errors) = said(&format!(
            "run --resume {}",
            planned.directory.join(path).display()
        ));
        assert!(code == 2 && errors.contains(words), "{errors}");
    }
    // First while it is unfinished, and then when it is done.
    for _ in 0..2 {
        planned
            .resume("--replicas 4")
            .exits(2)
            .says("--replicas was 1, and is 4");
        let run = planned
            .resume("--meta gpu=H100")
            .exits(0)
            .says("--meta gpu is left out");
        assert_eq!(run.result["setup"]["meta"]["gpu"], "A100");
    }
}

#[test]
fn a_config_file_gives_flags_and_flags_win() {
    let sim = Sim::start("--api-key right-key");
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("bench.toml");
    std::fs::write(folder.path().join("key"), "\u{feff}right-key\r\n").unwrap();
    let with = |bytes: &[u8], flags: &str| {
        std::fs::write(&path, bytes).unwrap();
        sim.run(&format!("--dry-run --config {} {flags}", path.display()))
    };
    let text = "api-key-file = 'key'\r\ncontexts = ['1k', 2048]\r\nconcurrency = 4\r\nno_prefill \
                = true\r\nduration = 5\r\n[meta]\r\ngpu = 'H100'\r\n";
    let as_utf16: Vec<u8> = "\u{feff}"
        .encode_utf16()
        .chain(text.encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect();
    for bytes in [text.as_bytes(), &as_utf16] {
        let run = with(bytes, "--concurrency 2 --requests 3 --meta os=linux").exits(0);
        assert_eq!(
            (
                column(run.cells(), "context_tokens"),
                column(run.cells(), "concurrency")
            ),
            (vec![1024.into(), 2048.into()], vec![2.into(); 2])
        );
        assert!(
            run.result["workload"]["requests"] == 3
                && run.result["setup"]["meta"] == serde_json::json!({"gpu": "H100", "os": "linux"})
        );
    }
    with(format!("{text}max-tokens = 9").as_bytes(), "")
        .exits(0)
        .says("\"max-tokens\" stands under [meta]");
    with(b"concurency = 4", "")
        .exits(2)
        .says("The nearest is \"concurrency\"");
    with(b"concurrency = 0", "")
        .exits(2)
        .says("bench.toml: invalid value '0'");
    with(b"no-prefill = 'yes'", "")
        .exits(2)
        .says("true or false");
    with(&vec![b' '; 2 << 20], "").exits(2).says("over 1 MiB");
    assert!(
        !with(b"\napi-key = CANARY-KEY", "")
            .exits(2)
            .says("line 2")
            .stderr
            .contains("CANARY")
    );
}

#[test]
fn another_tools_flag_and_a_slip_in_a_url_get_the_right_hint() {
    for (words, hint) in [
        (
            "--url 127.0.0.1:1 --num-prompts 5",
            "here that is --requests",
        ),
        ("--url 127.0.0.1:1 --input-len=5", "here that is --contexts"),
        ("--url 127.0.0.1:1 --ignore-eos", "--respect-eos"),
        ("--url http:/127.0.0.1:1", "two slashes"),
        ("--url https//127.0.0.1:1", "two slashes"),
    ] {
        let (code, _, errors) = said(&format!("run {words}"));
        assert!(code == 2 && unwrapped(&errors).contains(hint), "{errors}");
    }
}

#[test]
fn a_dry_run_saves_only_with_an_output_and_its_plan_binds_nothing() {
    let folder = tempfile::TempDir::new().unwrap();
    let sim = Sim::start("");
    let mut dry = command(&format!("run --url {} --dry-run", sim.url));
    dry.current_dir(folder.path());
    assert_eq!(Process::start(dry).wait(), 0);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);

    let flags = format!("{ONE_CELL} --concurrency 1 --requests 1 --max-tokens 2");
    let planned = sim.run(&format!("{flags} --dry-run")).exits(0);
    assert_eq!(
        planned.resume("--max-context 4k").exits(0).cell()["status"],
        "valid"
    );

    let planned = sim.run("--dry-run").exits(0);
    let again = format!(
        "run --url {} {flags} --output {}",
        sim.url,
        planned.directory.display()
    );
    assert_eq!([said(&again).0, said(&again).0], [0, 2]);
    assert!(
        std::fs::read_to_string(planned.directory.join("settings.toml"))
            .unwrap()
            .contains("requests")
    );
}
