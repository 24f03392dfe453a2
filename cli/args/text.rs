//! The flags for the prompts' text, and for what is asked of the replies.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::values;

#[derive(Args)]
#[command(next_help_heading = "Text and replies")]
pub(crate) struct Text {
    /// Cut the prompts from this file or folder, in place of made-up text
    #[arg(long, value_name = "PATH")]
    pub(crate) text: Option<PathBuf>,
    /// Find the switch for thinking that this model obeys, and use it
    #[arg(long, value_enum)]
    pub(crate) thinking: Option<Thinking>,
    /// Put a code in each prompt and ask for it, to find replies that are corrupt or another request's
    #[arg(long, conflicts_with = "any_replies")]
    pub(crate) verify: bool,
    /// This share of the clients hang up in mid-reply, such as 10%
    #[arg(long, value_name = "SHARE", value_parser = values::share)]
    pub(crate) abandon: Option<f64>,
    /// Trust a cell whatever its replies hold, as for dummy weights
    #[arg(long)]
    pub(crate) any_replies: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Thinking {
    Off,
    On,
}
