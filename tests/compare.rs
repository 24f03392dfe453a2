//! Comparisons, and the gate.

use crate::harness::*;

#[test]
fn the_same_server_passes_a_slower_one_fails_and_another_workload_is_refused() {
    let start = |server: &str, context: u32, flags: &str| {
        let sim = Sim::at("127.0.0.1:0", &format!("--step-ms-per-k 0 {server}"));
        (
            Run::start(&format!(
                "--url {} --no-prefill --contexts {context} --concurrency 4 --warmup 1 --duration \
                 10 {flags}",
                sim.url
            )),
            sim,
        )
    };
    let runs = [
        start("--step-ms 100", 512, "--launch-command=--seqs=8"),
        start("--step-ms 100", 512, ""),
        start(
            "--step-ms 160",
            512,
            "--launch-command=--seqs=16 --meta gpu=L4",
        ),
        start("--step-ms 100", 600, ""),
        start("--step-ms 100 --fault miscount", 512, ""),
        start("--step-ms 100", 512, "--prefix shared"),
    ];
    let [base, same, slower, longer, suspect, shared] = runs.map(|(run, _sim)| run.finish());
    let compare = |new: &Finished, flags: &str| {
        said(&format!(
            "compare {} {} {flags}",
            base.directory.display(),
            new.directory.display()
        ))
    };
    let gate = "--fail-on throughput:-25%,tpot.p50:+30% --format markdown";

    let (code, text, _) = compare(&same, gate);
    assert!(code == 0 && text.contains("The gate passes"), "{text}");
    let (code, text, _) = compare(&slower, gate);
    assert!(
        code == 4
            && text.contains("| tpot.p50 | Worse |")
            && text.contains("| launch --seqs | 8 | 16 |")
            && text.contains("| gpu | - | L4 |"),
        "{text}"
    );
    let json: serde_json::Value = serde_json::from_str(&compare(&slower, "--json").1).unwrap();
    assert_near(
        &rows(&json["cells"][0]["changes"]).last().unwrap()["change"],
        0.6,
        0.04,
    );
    assert_eq!([compare(&slower, "").0, compare(&suspect, gate).0], [0, 3]);
    for (new, words) in [
        (&longer, "no measured cell in common"),
        (&shared, "prefix was unique, and is shared"),
    ] {
        let (code, _, errors) = compare(new, "");
        assert!(code == 2 && errors.contains(words), "{errors}");
    }
}
