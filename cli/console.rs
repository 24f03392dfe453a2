//! Standard error, behind a thread of its own, so that a blocked terminal never holds up a run or a
//! lease.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, SystemTime};

use indicatif::{ProgressBar, ProgressStyle};
use tokenswarm_common::text::harmless;

use crate::signals::{self, Grace};

enum Message {
    Line(String),
    Bar { share: f64, text: String },
    HideBar,
    Flushed(Sender<()>),
}

#[derive(Clone)]
pub(crate) struct Console {
    messages: Sender<Message>,
    /// It shows a bar; otherwise only lines.
    pub(crate) is_terminal: bool,
    pub(crate) is_json: bool,
}

impl Console {
    pub(crate) fn start(is_json: bool) -> Self {
        let (messages, received) = mpsc::channel();
        std::thread::spawn(move || {
            let mut bar: Option<ProgressBar> = None;
            for message in received {
                match message {
                    Message::Line(line) => {
                        let write = || drop(io::stderr().write_all(format!("{line}\n").as_bytes()));
                        bar.as_ref().map_or_else(write, |bar| bar.suspend(write));
                    }
                    Message::Bar { share, text } => {
                        let style = ProgressStyle::with_template("{bar:20} {wide_msg}")
                            .expect("the template is a constant");
                        let bar =
                            bar.get_or_insert_with(|| ProgressBar::new(1000).with_style(style));
                        bar.set_position((share * 1000.0) as u64);
                        bar.set_message(text);
                    }
                    Message::HideBar => {
                        if let Some(bar) = bar.take() {
                            bar.finish_and_clear();
                        }
                    }
                    Message::Flushed(done) => drop(done.send(())),
                }
            }
        });
        Self {
            messages,
            is_json,
            is_terminal: !is_json
                && io::stderr().is_terminal()
                && std::env::var_os("TERM").is_some_and(|kind| kind != "dumb"),
        }
    }

    pub(crate) fn line(&self, line: impl Into<String>) {
        self.say("INFO", "", &line.into());
    }

    pub(crate) fn error(&self, message: &str) {
        self.say("ERROR", "error: ", message);
    }

    /// Progress and errors are shown whatever the log's filter, in the log's format.
    fn say(&self, level: &str, prefix: &str, message: &str) {
        let line = if self.is_json {
            let timestamp = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
            let event = serde_json::json!({
                "timestamp": timestamp,
                "level": level,
                "message": message,
                "target": "tokenswarm",
            });
            event.to_string()
        } else {
            format!("{prefix}{}", harmless(message))
        };
        let _ = self.messages.send(Message::Line(line));
    }

    pub(crate) fn bar(&self, share: f64, text: String) {
        if self.is_terminal {
            let _ = self.messages.send(Message::Bar { share, text });
        }
    }

    pub(crate) fn hide_progress(&self) {
        let _ = self.messages.send(Message::HideBar);
    }

    /// Takes the bar away and waits, though not for ever, until all is written.
    pub(crate) fn finish(&self) {
        signals::allow(Grace::Printing);
        let (done, flushed) = mpsc::channel();
        let _ = self
            .messages
            .send(Message::HideBar)
            .and_then(|()| self.messages.send(Message::Flushed(done)));
        let _ = flushed.recv_timeout(Duration::from_secs(5));
    }
}

impl Write for Console {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let _ = self
            .messages
            .send(Message::Line(String::from_utf8_lossy(event).trim().into()));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes a result to standard output. A reader that has gone, as `head` does, is no error.
pub(crate) fn print(text: &str) -> io::Result<()> {
    signals::allow(Grace::Printing);
    let mut output = io::stdout();
    match output
        .write_all(text.as_bytes())
        .and_then(|()| output.flush())
    {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
