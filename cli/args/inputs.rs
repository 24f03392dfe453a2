//! The flags for requests that hold more than one text.

use std::path::PathBuf;

use clap::Args;
use tokenswarm_common::bounds::MOST_INPUTS;
use tokenswarm_common::images::{self, ImageFlags, Size};

use super::values;

#[derive(Args)]
#[command(next_help_heading = "Images, batches and audio")]
pub(crate) struct Inputs {
    /// New images in each prompt, beside its text. With a file, 0 leaves the rows' own out
    #[arg(long, value_name = "N", value_parser = images::parse_count)]
    pub(crate) images: Option<u32>,
    /// Their size in pixels [default: 512x512]
    #[arg(long, value_name = "WxH", value_parser = Size::parse)]
    pub(crate) image_size: Option<Size>,
    /// The share of them that the server has seen before [default: 0%]
    #[arg(long, value_name = "SHARE", value_parser = images::parse_reuse)]
    pub(crate) image_reuse: Option<f64>,
    /// Inputs in an embeddings request, or documents in a rerank request: 1,32 [default: 1; for
    /// rerank 16]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = values::count::<MOST_INPUTS>)]
    pub(crate) batch_size: Vec<u32>,
    /// For --endpoint transcriptions: a recording of speech, or a folder of them
    #[arg(long, value_name = "PATH", conflicts_with_all = ["workload", "dataset", "trace"])]
    pub(crate) audio: Option<PathBuf>,
}

impl Inputs {
    pub(crate) fn image_flags(&self) -> ImageFlags {
        ImageFlags {
            count: self.images,
            size: self.image_size,
            reuse: self.image_reuse,
        }
    }

    pub(crate) fn adds_images(&self) -> bool {
        self.images > Some(0)
    }
}
