//! Starts the binary in its three roles, and reads what it leaves.

mod process;
mod relay;

use std::path::{Path, PathBuf};

pub(crate) use process::{BINARY, Process, command, free_address, wait_for};
pub(crate) use relay::Relay;
use serde_json::Value;
use tempfile::TempDir;

/// 20 tok/s for each stream, whatever the load.
pub(crate) const SLOW: &str = "--step-ms 50 --step-ms-per-k 0";

/// One decode cell; its concurrency and length are the test's to give.
pub(crate) const ONE_CELL: &str = "--no-prefill --contexts 512";

/// A simulated server.
pub(crate) struct Sim {
    pub(crate) process: Process,
    pub(crate) url: String,
}

impl Sim {
    /// With slow streams.
    pub(crate) fn start(flags: &str) -> Self {
        let slow = if flags.contains("--step-ms ") {
            ""
        } else {
            SLOW
        };
        Self::at("127.0.0.1:0", &format!("{slow} {flags}"))
    }

    pub(crate) fn at(address: &str, flags: &str) -> Self {
        let process = Process::start(command(&format!("sim --listen {address} {flags}")));
        let url = wait_for("the simulator", || {
            Some(
                process
                    .stdout()
                    .strip_suffix('\n')?
                    .rsplit(' ')
                    .next()?
                    .to_owned(),
            )
        });
        Self { process, url }
    }

    pub(crate) fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    pub(crate) fn record(&self) -> Value {
        serde_json::from_str(&get(&format!("{}/sim/record", self.url))).unwrap()
    }

    pub(crate) fn open(&self) -> u64 {
        self.record()["open"].as_u64().unwrap()
    }

    /// The requests that have ended, without probes and priming.
    pub(crate) fn load(&self) -> Vec<Value> {
        self.record()["requests"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|request| number(&request["fields"]["max_tokens"]) > 16.0)
            .cloned()
            .collect()
    }

    /// The load's requests, in the order of their arrival.
    pub(crate) fn arrivals(&self) -> Vec<Value> {
        let mut load = self.load();
        load.sort_by(|a, b| number(&a["received_s"]).total_cmp(&number(&b["received_s"])));
        load
    }

    pub(crate) fn await_load(&self, open: u64) {
        wait_for("the load", || {
            Some(self.record())
                .filter(|record| record["open"] == open && number(&record["long_requests"]) > 0.0)
        });
    }

    pub(crate) fn run(&self, flags: &str) -> Finished {
        Run::start(&format!("--url {} {flags}", self.url)).finish()
    }

    /// A run that has measured one request, and was stopped before it could end.
    pub(crate) fn unfinished_run(&self, flags: &str) -> Finished {
        let mut run = self
            .run(&format!(
                "{ONE_CELL} --concurrency 1 --requests 1 --max-tokens 17 {flags}"
            ))
            .exits(0);
        run.result["complete"] = false.into();
        std::fs::write(run.directory.join("result.json"), run.result.to_string()).unwrap();
        run
    }
}

pub(crate) fn get(url: &str) -> String {
    let no_roots = tokenswarm_credentials::client_config(&[], false).unwrap();
    let client = reqwest::blocking::Client::builder()
        .no_proxy()
        .tls_backend_preconfigured(no_roots)
        .build()
        .unwrap();
    client.get(url).send().unwrap().text().unwrap()
}

/// A coordinator, with a result directory of its own.
pub(crate) struct Run {
    pub(crate) process: Process,
    folder: TempDir,
}

impl Run {
    pub(crate) fn start(flags: &str) -> Self {
        Self::of(command(&format!("run {flags}")))
    }

    pub(crate) fn of(mut command: std::process::Command) -> Self {
        let folder = TempDir::new().unwrap();
        command.arg("--output").arg(folder.path().join("result"));
        Self {
            process: Process::start(command),
            folder,
        }
    }

    /// Listens on loopback for `count` agents, and starts them as a, b, c and so on.
    pub(crate) fn with_agents(flags: &str, count: u8) -> (Self, Vec<Process>) {
        let run = Self::start(&format!(
            "--listen 127.0.0.1:0 --expect-agents {count} {flags}"
        ));
        let agents = (0..count)
            .map(|index| {
                agent(
                    &run.address(),
                    &format!("--name {}", char::from(b'a' + index)),
                )
            })
            .collect();
        (run, agents)
    }

    pub(crate) fn address(&self) -> String {
        let line = self.process.await_line("waiting for ");
        line.rsplit(' ').next().unwrap().into()
    }

    pub(crate) fn directory(&self) -> PathBuf {
        self.folder.path().join("result")
    }

    /// Until the result on disk has this much of its first cell's window.
    pub(crate) fn await_checkpoint(&self, seconds: f64) {
        wait_for("a checkpoint", || {
            (read_result(&self.directory())["cells"][0]["measured_s"].as_f64()? >= seconds)
                .then_some(())
        });
    }

    pub(crate) fn finish(mut self) -> Finished {
        let code = self.process.wait();
        let directory = self.directory();
        Finished {
            code,
            stdout: self.process.stdout(),
            stderr: self.process.stderr(),
            result: read_result(&directory),
            directory,
            _folder: Some(self.folder),
        }
    }
}

/// Runs a command that needs no server, and gives its exit code, its output and its errors.
pub(crate) fn said(words: &str) -> (i32, String, String) {
    let mut process = Process::start(command(words));
    (process.wait(), process.stdout(), process.stderr())
}

#[track_caller]
pub(crate) fn assert_fits_a_pipe(text: &str) {
    for line in text.lines() {
        assert!(line.chars().count() <= 80, "{line}");
    }
}

/// As one line, with single blanks.
pub(crate) fn unwrapped(text: &str) -> String {
    Vec::from_iter(text.replace("\\\n", "").split_whitespace()).join(" ")
}

/// A file that lasts as long as its folder.
pub(crate) fn file(folder: &TempDir, name: &str, text: impl AsRef<[u8]>) -> String {
    std::fs::write(folder.path().join(name), text).unwrap();
    folder.path().join(name).display().to_string()
}

/// A self-signed certificate for loopback, and its key.
pub(crate) fn certificate(folder: &TempDir, name: &str) -> [String; 2] {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    [
        file(folder, &format!("{name}.crt"), made.cert.pem()),
        file(
            folder,
            &format!("{name}.key"),
            made.signing_key.serialize_pem(),
        ),
    ]
}

/// Turns a log back into a result directory.
pub(crate) fn unpack(log: &str) -> Finished {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, log).unwrap();
    Run::of(command(&format!("unpack {}", file.path().display()))).finish()
}

pub(crate) fn agent(address: &str, flags: &str) -> Process {
    Process::start(command(&format!("agent --join {address} {flags}")))
}

/// Null if there is none.
pub(crate) fn read_result(directory: &Path) -> Value {
    std::fs::read(directory.join("result.json"))
        .map_or(Value::Null, |bytes| serde_json::from_slice(&bytes).unwrap())
}

pub(crate) struct Finished {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    pub(crate) result: Value,
    pub(crate) directory: PathBuf,
    _folder: Option<TempDir>,
}

impl Finished {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}", self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, words: &str) -> Self {
        assert!(
            self.stderr.contains(words),
            "no \"{words}\" in: {}",
            self.stderr
        );
        self
    }

    /// Whether its report has these words, however they are wrapped.
    pub(crate) fn prints(&self, words: &str) -> bool {
        unwrapped(&self.stdout).contains(words)
    }

    /// Whether the report with `--details` has these words.
    pub(crate) fn details(&self, words: &str) -> bool {
        unwrapped(&said(&format!("report {} --details", self.directory.display())).1)
            .contains(words)
    }

    pub(crate) fn cells(&self) -> &[Value] {
        self.result["cells"]
            .as_array()
            .unwrap_or_else(|| panic!("no result: {}", self.stderr))
    }

    /// The last one.
    pub(crate) fn cell(&self) -> &Value {
        self.cells().last().unwrap()
    }

    pub(crate) fn resume(&self, flags: &str) -> Finished {
        let mut process = Process::start(command(&format!(
            "run --resume {} {flags}",
            self.directory.display()
        )));
        let code = process.wait();
        let directory = self.directory.clone();
        Finished {
            code,
            stdout: process.stdout(),
            stderr: process.stderr(),
            result: read_result(&directory),
            directory,
            _folder: None,
        }
    }

    /// The last cell's record of each request.
    pub(crate) fn records(&self) -> Vec<Value> {
        let text = std::fs::read_to_string(
            self.directory
                .join(self.cell()["request_records"].as_str().unwrap()),
        )
        .unwrap();
        text.lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// All that was printed or saved.
    pub(crate) fn everything(&self) -> String {
        let files = [
            self.directory.clone(),
            self.directory.join("histograms"),
            self.directory.join("requests"),
        ]
        .into_iter()
        .flat_map(std::fs::read_dir)
        .flatten();
        files
            .filter_map(|file| std::fs::read_to_string(file.ok()?.path()).ok())
            .chain([self.stdout.clone(), self.stderr.clone()])
            .collect()
    }
}

#[track_caller]
pub(crate) fn number(value: &Value) -> f64 {
    value
        .as_f64()
        .unwrap_or_else(|| panic!("{value} is not a number"))
}

pub(crate) fn column<'a>(rows: impl IntoIterator<Item = &'a Value>, name: &str) -> Vec<Value> {
    rows.into_iter().map(|row| row[name].clone()).collect()
}

/// A cell, with each withheld statistic back in its place.
pub(crate) fn with_every_number(cell: &Value) -> Value {
    let mut whole = cell.clone();
    for entry in rows(&cell["withheld"]) {
        let place = format!("/{}", entry["figure"].as_str().unwrap().replace('.', "/"));
        let place = whole.pointer_mut(&place).unwrap();
        assert!(place.is_null(), "{entry} is withheld, and is {place}");
        *place = entry["value"].clone();
    }
    whole
}

pub(crate) fn rows(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

pub(crate) fn sum(rows: &[Value], name: &str) -> f64 {
    rows.iter().map(|row| number(&row[name])).sum()
}

/// By nearest rank.
pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut sorted: Vec<f64> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2]
}

#[track_caller]
pub(crate) fn assert_near(found: &Value, expected: f64, tolerance: f64) {
    assert!(
        (number(found) - expected).abs() <= tolerance,
        "{found} is not within {tolerance} of {expected}"
    );
}

/// A check's outcome and detail.
pub(crate) fn check(cell: &Value, name: &str) -> String {
    let check = rows(&cell["checks"])
        .iter()
        .find(|check| check["name"] == name)
        .unwrap_or_else(|| panic!("no check {name} in {cell}"));
    format!(
        "{}: {}",
        check["outcome"].as_str().unwrap(),
        check["detail"].as_str().unwrap()
    )
}

/// Whether `whole` has all that `part` has, at any depth. A later release may add fields.
pub(crate) fn holds(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(whole), Value::Object(part)) => part
            .iter()
            .all(|(name, part)| whole.get(name).is_some_and(|whole| holds(whole, part))),
        (Value::Array(whole), Value::Array(part)) => {
            whole.len() == part.len()
                && whole
                    .iter()
                    .zip(part)
                    .all(|(whole, part)| holds(whole, part))
        }
        _ => whole == part,
    }
}
