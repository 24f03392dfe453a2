//! The live view, on a pseudo-terminal whose screen an emulator keeps.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::harness::*;

const ROWS: u16 = 200;

struct Terminal {
    child: Child,
    device: OwnedFd,
    emulator: Arc<Mutex<vt100::Parser>>,
}

impl Terminal {
    fn start(mut command: Command, columns: u16) -> Self {
        let ends = nix::pty::openpty(None, None).unwrap();
        let emulator = Arc::new(Mutex::new(vt100::Parser::new(ROWS, columns, 0)));
        let fed = emulator.clone();
        let mut output = File::from(ends.master);
        std::thread::spawn(move || {
            let mut bytes = [0; 1 << 16];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                fed.lock().unwrap().process(&bytes[..count]);
            }
        });
        set_width(&ends.slave, columns);
        let end = || ends.slave.try_clone().unwrap();
        let child = command
            .env("TERM", "xterm")
            .stdin(end())
            .stdout(end())
            .stderr(end())
            .spawn()
            .unwrap();
        Self {
            child,
            device: ends.slave,
            emulator,
        }
    }

    fn resize(&self, columns: u16) {
        set_width(&self.device, columns);
        self.emulator
            .lock()
            .unwrap()
            .screen_mut()
            .set_size(ROWS, columns);
    }

    fn screen(&self) -> vt100::Screen {
        self.emulator.lock().unwrap().screen().clone()
    }

    /// The screen's text, once it has all these words.
    fn await_words(&self, words: &[&str]) -> String {
        wait_for(&words.join(" and "), || {
            Some(self.screen().contents())
                .filter(|text| words.iter().all(|word| text.contains(word)))
        })
    }

    fn has_colour(&self) -> bool {
        let screen = self.screen();
        let mut cells =
            (0..ROWS).flat_map(|row| (0..screen.size().1).map(move |column| (row, column)));
        cells.any(|(row, column)| {
            screen.cell(row, column).unwrap().fgcolor() != vt100::Color::Default
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn set_width(device: &OwnedFd, columns: u16) {
    let size = [
        "rows".into(),
        ROWS.to_string(),
        "cols".into(),
        columns.to_string(),
    ];
    assert!(
        Command::new("stty")
            .args(size)
            .stdin(device.try_clone().unwrap())
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn the_live_view_survives_a_resize_and_leaves_nothing_behind_when_interrupted() {
    let sim = Sim::start("");
    let folder = TempDir::new().unwrap();
    let mut run = command(&format!(
        "run --url {} {ONE_CELL} --concurrency 2,4 --max-tokens 20 --warmup 1 --duration 200 \
         --output r",
        sim.url
    ));
    run.current_dir(folder.path()).env_remove("NO_COLOR");
    let mut terminal = Terminal::start(run, 100);
    terminal.await_words(&[
        "[1/2] 512 x 2: measuring",
        "Throughput",
        "Mean TTFT",
        "0.0 waiting",
        "local: ",
        "▶",
        " left",
    ]);

    terminal.resize(44);
    let narrow = wait_for("a narrower view", || {
        let text = terminal.screen().contents();
        let line = text.lines().find(|line| line.starts_with("Throughput"))?;
        (line.ends_with("tok/s") && line.chars().filter(|c| ('▁'..='█').contains(c)).count() > 4)
            .then_some(text)
    });
    assert_eq!(narrow.matches("[1/2]").count(), 1, "{narrow}");

    kill(Pid::from_raw(terminal.child.id() as i32), Signal::SIGINT).unwrap();
    assert_eq!(
        wait_for("its end", || terminal.child.try_wait().unwrap()).code(),
        Some(130)
    );
    let text = terminal.await_words(&["that are left:\n  tokenswarm run --resume r"]);
    assert!(
        text.trim_end().ends_with("tokenswarm run --resume r") && !text.contains(['░', '▶']),
        "{text}"
    );
    let screen = terminal.screen();
    assert!(!screen.hide_cursor() && !screen.alternate_screen() && terminal.has_colour());
}

#[test]
fn a_report_fits_its_terminal_and_has_no_colour_if_told_so() {
    let mut report = command(concat!(
        "report ",
        env!("CARGO_MANIFEST_DIR"),
        "/tests/stored/format-1-search.json"
    ));
    report.env("NO_COLOR", "1");
    let terminal = Terminal::start(report, 50);
    terminal.await_words(&["Answer", "--demand"]);
    let screen = terminal.screen();
    let broken = (0..ROWS)
        .filter(|row| screen.row_wrapped(*row))
        .map(|row| screen.rows(0, 50).nth(row.into()).unwrap());
    // Only the path may be too long.
    assert_eq!(
        Vec::from_iter(broken.filter(|line| !line.contains('/'))),
        [""; 0]
    );
    assert!(!terminal.has_colour());
}
