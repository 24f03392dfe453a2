//! The size and the colours of the standard streams.

use ::console::Term;
use tokenswarm_report::Screen;

/// Nothing can be laid out in fewer columns.
const NARROWEST: usize = 30;

pub(crate) fn of_output(details: bool) -> Screen {
    Screen {
        details,
        ..of(&Term::stdout())
    }
}

pub(crate) fn of_errors() -> Screen {
    of(&Term::stderr())
}

fn of(stream: &Term) -> Screen {
    if !stream.is_term() {
        return Screen::PIPE;
    }
    let width = stream
        .size_checked()
        .map_or(Screen::PIPE.width, |(_, columns)| columns.into());
    Screen {
        width: width.max(NARROWEST),
        colour: stream.features().colors_supported(),
        details: false,
    }
}
