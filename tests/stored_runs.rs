//! Runs that an earlier release left unfinished. Their folders are never made again: they stand for
//! what users have stored.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::*;

const UNFINISHED: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/stored/format-1-unfinished"
);
/// Where the simulator was when they ran.
const STORED_ADDRESS: &str = "127.0.0.1:18000";

fn copy_with_address(from: &Path, to: &Path, address: &str) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap() {
        let source = entry.unwrap().path();
        let copy = to.join(source.file_name().unwrap());
        if source.is_dir() {
            copy_with_address(&source, &copy, address);
        } else {
            fs::write(
                copy,
                fs::read_to_string(source)
                    .unwrap()
                    .replace(STORED_ADDRESS, address),
            )
            .unwrap();
        }
    }
}

/// Finishes a copy of the stored run, and returns its result. The cells that it had measured must
/// be untouched.
fn resumed(name: &str, sim: &Sim, flags: &str) -> Value {
    let folder = TempDir::new().unwrap();
    copy_with_address(
        &Path::new(UNFINISHED).join(name),
        folder.path(),
        sim.address(),
    );
    let before = read_result(folder.path());

    let (code, _, errors) = said(&format!("run --resume {} {flags}", folder.path().display()));
    assert_eq!(code, 0, "{errors}");

    let after = read_result(folder.path());
    assert_eq!([&before["complete"], &after["complete"]], [false, true]);
    assert!(holds(&after["workload"], &before["workload"]));
    let stored = rows(&before["cells"]);
    let measured = stored
        .iter()
        .take_while(|cell| cell["status"] != "not_run")
        .count();
    assert!(0 < measured && measured < stored.len());
    for (was, is) in stored[..measured].iter().zip(rows(&after["cells"])) {
        assert!(holds(is, was), "{was} became {is}");
    }
    after
}

#[test]
fn an_unfinished_matrix_resumes() {
    let sim = Sim::start("");
    let result = resumed("matrix", &sim, "");
    assert_eq!(column(rows(&result["cells"]), "status"), ["valid"; 3]);
    assert_eq!(sim.load().len(), 2, "only the last cell is sent");
}

#[test]
fn an_unfinished_search_resumes() {
    let result = resumed("search", &Sim::start(""), "");
    assert_eq!(result["search"]["outcome"], "everything_passes");
    assert_eq!(result["search"]["best_concurrency"], 16);
}

#[test]
fn an_unfinished_run_of_a_data_set_resumes() {
    let sim = Sim::start("");
    let result = resumed(
        "data-set",
        &sim,
        &format!("--dataset {UNFINISHED}/prompts.jsonl"),
    );
    assert_eq!(column(rows(&result["cells"]), "status"), ["valid"; 2]);
    let mut asked: Vec<_> = sim
        .load()
        .iter()
        .map(|request| number(&request["fields"]["max_tokens"]))
        .collect();
    asked.sort_by(f64::total_cmp);
    assert_eq!(asked, [20.0, 24.0], "the file's two rows");
}
