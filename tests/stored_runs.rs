//! What earlier releases stored. Their folders are never made again: they stand for what users have.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::*;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored");
/// Of each release.
const UNFINISHED: [&str; 2] = ["format-1-unfinished", "format-1-method-2/unfinished"];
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
            let text = fs::read_to_string(source).unwrap();
            fs::write(copy, text.replace(STORED_ADDRESS, address)).unwrap();
        }
    }
}

/// A migration may withhold more of a time's statistics.
fn without_marks(figure: &Value) -> Value {
    let mut figure = figure.clone();
    if let Some(times) = figure.as_object_mut() {
        times.remove("too_few_for");
    }
    figure
}

#[track_caller]
fn assert_keeps_all(is: &Value, was: &Value) {
    let is = with_every_number(is);
    for (name, was) in was.as_object().unwrap() {
        // Format 2 also lists what format 1 only marked.
        let is_kept = match name.as_str() {
            "withheld" => rows(was)
                .iter()
                .zip(rows(&is[name]))
                .all(|(was, is)| holds(is, was)),
            _ => holds(&is[name], &without_marks(was)),
        };
        assert!(is_kept, "{name}: {was} became {}", is[name]);
    }
}

fn results_under(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(results_under(&path));
        } else if path.extension().is_some_and(|kind| kind == "json")
            && !path.ends_with("sweep.json")
        {
            found.push(path);
        }
    }
    found
}

#[test]
fn every_stored_result_opens_with_every_number() {
    let results = results_under(Path::new(STORED));
    assert_eq!(results.len(), 22);
    for path in results {
        let was: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let is: Value =
            serde_json::from_str(&said(&format!("report {} --json", path.display())).1).unwrap();
        assert_eq!(is["format_version"], 2);
        let is_current = was["format_version"] == 2;
        assert_eq!(rows(&is["cells"]).len(), rows(&was["cells"]).len());
        for (is, was) in rows(&is["cells"]).iter().zip(rows(&was["cells"])) {
            if is_current {
                assert!(holds(is, was), "{}", path.display());
            } else {
                assert_keeps_all(is, was);
            }
        }
        for (name, was) in was.as_object().unwrap() {
            assert!(
                ["cells", "format_version"].contains(&name.as_str()) || holds(&is[name], was),
                "{name} of {path:?}"
            );
        }
    }
}

#[test]
fn the_oldest_results_open_in_every_command() {
    for name in ["matrix", "search"] {
        let path = format!("{STORED}/format-1-{name}.json");
        let formats =
            ["table", "html", "csv", "vllm"].map(|format| format!("report --format {format}"));
        for words in formats.into_iter().chain([format!("compare {path}")]) {
            assert_eq!(said(&format!("{words} {path}")).0, 0, "{words}");
        }
    }
}

#[test]
fn a_stored_sweep_is_compared_and_its_slower_server_fails_the_gate() {
    let (code, report, _) = said(&format!(
        "compare {STORED}/format-1-method-2/sweep --fail-on throughput:-5%"
    ));
    assert!(
        code == 4 && report.contains("throughput changed by -3"),
        "{report}"
    );
}

/// Finishes a copy of the stored run, and returns its result. The cells that it had measured must
/// be untouched.
fn resumed(name: &str, sim: &Sim, flags: &str) -> Value {
    let folder = TempDir::new().unwrap();
    copy_with_address(&Path::new(STORED).join(name), folder.path(), sim.address());
    let before = read_result(folder.path());

    let (code, _, errors) = said(&format!("run --resume {} {flags}", folder.path().display()));
    assert_eq!(code, 0, "{errors}");

    let after = read_result(folder.path());
    assert_eq!([&before["complete"], &after["complete"]], [false, true]);
    assert_eq!(after["format_version"], 2);
    let stored = rows(&before["cells"]);
    let measured = stored
        .iter()
        .take_while(|cell| cell["status"] != "not_run" && cell["partial"] != true)
        .count();
    assert!(0 < measured && measured < stored.len());
    for (was, is) in stored[..measured].iter().zip(rows(&after["cells"])) {
        assert_keeps_all(is, was);
    }
    after
}

#[test]
fn an_unfinished_matrix_resumes() {
    for (release, partial_cells) in UNFINISHED.into_iter().zip([0, 1]) {
        let sim = Sim::start("");
        let result = resumed(&format!("{release}/matrix"), &sim, "");
        assert_eq!(column(rows(&result["cells"]), "status"), ["valid"; 3]);
        assert_eq!(rows(&result["partial_cells"]).len(), partial_cells);
        assert_eq!(sim.load().len(), 2, "only the last cell is sent");
    }
}

#[test]
fn an_unfinished_search_resumes() {
    for release in UNFINISHED {
        let result = resumed(&format!("{release}/search"), &Sim::start(""), "");
        assert_eq!(result["search"]["outcome"], "everything_passes");
        assert_eq!(result["search"]["best_concurrency"], 16);
    }
}

#[test]
fn an_unfinished_run_of_a_data_set_resumes() {
    for release in UNFINISHED {
        let sim = Sim::start("");
        let flags = format!("--dataset {STORED}/{}/prompts.jsonl", UNFINISHED[0]);
        let result = resumed(&format!("{release}/data-set"), &sim, &flags);
        assert_eq!(column(rows(&result["cells"]), "status"), ["valid"; 2]);
        assert!(!result["notes"].to_string().contains("verified"));
        let mut asked: Vec<_> = sim
            .load()
            .iter()
            .map(|request| number(&request["fields"]["max_tokens"]))
            .collect();
        asked.sort_by(f64::total_cmp);
        assert_eq!(asked, [20.0, 24.0], "the file's two rows");
    }
}

#[test]
fn another_checksum_is_refused_unless_it_was_made_by_other_rules() {
    let sim = Sim::start("");
    let desk = TempDir::new().unwrap();
    let flags = format!(
        "--dataset {}",
        file(
            &desk,
            "prompts.jsonl",
            "{\"prompt\": \"Hi\", \"max_tokens\": 2}\n"
        )
    );
    let result = resumed(&format!("{}/data-set", UNFINISHED[0]), &sim, &flags);
    assert!(result["notes"].to_string().contains("couldn't be verified"));

    let copy = desk.path().join("run");
    copy_with_address(
        &Path::new(STORED).join(UNFINISHED[1]).join("data-set"),
        &copy,
        sim.address(),
    );
    let fresh = sim.run(&format!("{flags} --concurrency 1 --requests 1"));
    let path = copy.join("result.json");
    let mut stored: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    stored["workload"]["file_rules"] = fresh.result["workload"]["file_rules"].clone();
    std::fs::write(path, stored.to_string()).unwrap();
    let (code, _, errors) = said(&format!("run --resume {} {flags}", copy.display()));
    assert!(code == 2 && errors.contains("the file was"), "{errors}");
}
