//! The manual's examples and links. The simulator stands in for every server, and load is planned
//! but not sent.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::harness::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// These need other machines or run for long. Their flags are checked here, and their work by their
/// own tests.
const ONLY_PARSED: [&str; 9] = [
    "--predict",
    "5000sessions",
    "--ssh",
    "--listen",
    "agent",
    "unpack",
    "demo",
    "selftest",
    "--resume",
];

fn files_in(folder: &str) -> impl Iterator<Item = PathBuf> {
    std::fs::read_dir(Path::new(ROOT).join(folder))
        .unwrap()
        .map(|file| file.unwrap().path())
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = files_in("docs").chain(files_in("docs/guides"));
    let all = docs.chain(["README.md", "CONTRIBUTING.md"].map(|name| Path::new(ROOT).join(name)));
    let pages = all.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Holds the files that the examples name.
fn desk() -> TempDir {
    let folder = TempDir::new().unwrap();
    std::fs::create_dir(folder.path().join("nightly")).unwrap();
    for (name, stored) in [
        ("h100", "1-search"),
        ("limit", "1-search"),
        ("profile", "1-search"),
        ("soak", "1-search"),
        ("matrix", "1-matrix"),
        ("before", "2-matrix"),
        ("after", "2-matrix"),
        ("nightly/monday.json", "2-matrix"),
    ] {
        std::fs::copy(
            format!("{ROOT}/tests/stored/format-{stored}.json"),
            folder.path().join(name),
        )
        .unwrap();
    }
    let mut later: serde_json::Value =
        serde_json::from_slice(&std::fs::read(folder.path().join("after")).unwrap()).unwrap();
    later["started_at"] = "2099-01-01T00:00:00Z".into();
    file(&folder, "nightly/tuesday.json", later.to_string());
    file(
        &folder,
        "trace.csv",
        "time,input,output\n0,60,9\n1,50,9\n2,40,9\n",
    );
    file(&folder, "key.txt", "a-key");
    std::fs::create_dir(folder.path().join("my-repository")).unwrap();
    std::fs::copy(
        format!("{ROOT}/common/src/mix.rs"),
        folder.path().join("my-repository/mix.rs"),
    )
    .unwrap();
    std::os::unix::fs::symlink(format!("{ROOT}/examples"), folder.path().join("examples")).unwrap();
    file(
        &folder,
        "sessions.jsonl",
        r#"{"session_id": "a", "input_length": 90, "output_length": 9}"#,
    );
    std::fs::create_dir(folder.path().join("recordings")).unwrap();
    file(&folder, "recordings/a.wav", crate::apis::wav(1.0));
    folder
}

#[track_caller]
fn succeeds(words: &[String], desk: &TempDir) {
    let mut command = command("");
    command.args(words).current_dir(desk.path());
    let mut process = Process::start(command);
    assert_eq!(process.wait(), 0, "{words:?}: {}", process.stderr());
}

#[test]
fn every_command_in_the_manual_works() {
    let sim = Sim::at("127.0.0.1:0", "");
    let mut count = 0;
    for (_, page) in pages() {
        for line in blocks(&page, "sh")
            .flat_map(str::lines)
            .filter_map(|line| line.trim_start().strip_prefix("tokenswarm "))
        {
            let words = shlex::split(line)
                .unwrap()
                .into_iter()
                .take_while(|word| word != "&" && word != ">");
            let mut words = Vec::from_iter(words);
            for place in 1..words.len() {
                words[place] = match words[place - 1].as_str() {
                    "--url" | "--metrics-url" => sim.url.clone(),
                    "--gpu-metrics-url" => format!("{}/sim/dcgm", sim.url),
                    "--gpu-ids" => "0".into(),
                    "--output" => "new".into(),
                    _ => continue,
                };
            }
            if words
                .iter()
                .any(|word| ONLY_PARSED.contains(&word.as_str()))
            {
                words.push("--help".into());
            } else if words.iter().any(|word| word == "--url") && !line.contains("--dry-run") {
                words.push("--dry-run".into());
            }
            succeeds(&words, &desk());
            count += 1;
        }
    }
    assert!(count > 20, "only {count} were found");
}

#[test]
fn every_config_file_in_the_manual_and_the_examples_works() {
    let sim = Sim::at("127.0.0.1:0", "");
    let pages = pages();
    let examples =
        Vec::from_iter(files_in("examples").map(|path| std::fs::read_to_string(path).unwrap()));
    let mut configs = Vec::from_iter(pages.iter().flat_map(|(_, page)| blocks(page, "toml")));
    assert!(configs.len() > 1 && examples.len() > 1);
    configs.extend(examples.iter().map(String::as_str));
    for config in configs {
        let desk = desk();
        file(
            &desk,
            "run.toml",
            config.replace("gpu-01:8000", sim.address()),
        );
        succeeds(
            &[
                "run",
                "--config",
                "run.toml",
                "--url",
                &sim.url,
                "--dry-run",
            ]
            .map(String::from),
            &desk,
        );
    }
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let anchor = |heading: &str| {
        heading
            .trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-")
            .replace(['`', ',', '\'', '.'], "")
    };
    for (path, page) in pages() {
        for link in page
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|link| !link.contains("://"))
        {
            let (name, part) = link.split_once('#').unwrap_or((link, ""));
            let target = if name.is_empty() {
                path.clone()
            } else {
                path.with_file_name(name)
            };
            let has_part = || {
                let text = std::fs::read_to_string(&target).unwrap();
                text.lines()
                    .any(|line| line.starts_with('#') && anchor(line) == part)
            };
            assert!(
                target.exists() && (part.is_empty() || has_part()),
                "{link} in {}",
                path.display()
            );
        }
    }
}
