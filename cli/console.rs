//! Standard error, behind a thread of its own, so that a blocked terminal never holds up a run or a lease.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tracing_subscriber::EnvFilter;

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
}

impl Console {
    pub(crate) fn start() -> Self {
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
                        let style =
                            ProgressStyle::with_template("{bar:20} {wide_msg}").expect("the template is a constant");
                        let bar = bar.get_or_insert_with(|| ProgressBar::new(1000).with_style(style));
                        bar.set_position((share * 1000.0) as u64);
                        bar.set_message(text);
                    }
                    Message::HideBar => bar.take().iter().for_each(ProgressBar::finish_and_clear),
                    Message::Flushed(done) => drop(done.send(())),
                }
            }
        });
        Self {
            messages,
            is_terminal: io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|kind| kind != "dumb"),
        }
    }

    /// Sends the log here. `TOKENSWARM_LOG` replaces the filter.
    pub(crate) fn log(&self, filter: &str) {
        let (filter, console) =
            (EnvFilter::try_from_env("TOKENSWARM_LOG").unwrap_or_else(|_| filter.into()), self.clone());
        tracing_subscriber::fmt()
            .with_env_filter(filter)
            .without_time()
            .with_target(false)
            .with_ansi(false)
            .with_writer(move || console.clone())
            .init();
    }

    pub(crate) fn line(&self, line: impl Into<String>) {
        let _ = self.messages.send(Message::Line(line.into()));
    }

    pub(crate) fn bar(&self, share: f64, text: String) {
        if self.is_terminal {
            let _ = self.messages.send(Message::Bar { share, text });
        }
    }

    /// Takes the bar away and waits, though not for ever, until all is written.
    pub(crate) fn finish(&self) {
        let (done, flushed) = mpsc::channel();
        let _ = self.messages.send(Message::HideBar).and_then(|()| self.messages.send(Message::Flushed(done)));
        let _ = flushed.recv_timeout(Duration::from_secs(5));
    }
}

impl Write for Console {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        self.line(String::from_utf8_lossy(event).trim());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes a result to standard output. A reader that has gone, as `head` does, is no error.
pub(crate) fn print(text: &str) -> io::Result<()> {
    let mut output = io::stdout();
    match output.write_all(text.as_bytes()).and_then(|()| output.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
