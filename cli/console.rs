//! Standard error, behind a thread of its own, so that a blocked terminal never holds up a run or a
//! lease.

use crate::footer::Footer;
use crate::screen;
use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, SystemTime};

use tokenswarm_common::text::harmless;

use crate::signals::{self, Grace};

enum Message {
    Line(String),
    /// An empty one takes the footer away.
    Footer(Vec<String>),
    Flushed(Sender<()>),
}

#[derive(Clone)]
pub(crate) struct Console {
    messages: Sender<Message>,
    /// It shows the live view; otherwise only lines.
    pub(crate) is_terminal: bool,
    pub(crate) is_json: bool,
}

impl Console {
    pub(crate) fn start(is_json: bool) -> Self {
        let (messages, received) = mpsc::channel();
        let is_terminal = !is_json
            && io::stderr().is_terminal()
            && std::env::var_os("TERM").is_some_and(|kind| kind != "dumb");
        std::thread::spawn(move || {
            let mut footer = Footer::default();
            let write = |text: String| drop(io::stderr().write_all(text.as_bytes()));
            for message in received {
                match message {
                    Message::Line(line) if is_terminal => {
                        write(footer.under(&screen::of_errors().wrap(&format!("{line}\n"))))
                    }
                    Message::Line(line) => write(line + "\n"),
                    Message::Footer(lines) => write(footer.replaced(lines)),
                    Message::Flushed(done) => drop(done.send(())),
                }
            }
        });
        Self {
            messages,
            is_terminal,
            is_json,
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

    pub(crate) fn show_progress(&self, lines: Vec<String>) {
        let _ = self.messages.send(Message::Footer(lines));
    }

    pub(crate) fn hide_progress(&self) {
        self.show_progress(Vec::new());
    }

    /// Takes the live view away and waits, though not for ever, until all is written.
    pub(crate) fn finish(&self) {
        signals::allow(Grace::Printing);
        let (done, flushed) = mpsc::channel();
        self.hide_progress();
        let _ = self.messages.send(Message::Flushed(done));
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
