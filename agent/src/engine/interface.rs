//! What is asked of each kind of server.

use serde_json::Value;
use tokenswarm_common::api::Api;
use tokenswarm_common::protocol::{Extension, ServerInfo};
use tokenswarm_common::tally::Reading;

use super::prometheus::Page;
use crate::client::Probe;

/// One kind of server. Whatever it can't tell stays unknown.
#[tonic::async_trait]
pub(crate) trait Engine: Sync {
    /// As in `--engine` and in results.
    fn name(&self) -> &'static str;

    /// Its `owned_by` in `/v1/models`.
    fn owner(&self) -> Option<&'static str> {
        None
    }

    /// Recognizes a server whose `owned_by` doesn't tell.
    async fn is_behind(&self, _probe: &Probe) -> bool {
        false
    }

    /// The fields to try. Any that the server refuses are dropped.
    fn extensions(&self) -> &'static [Extension];

    /// It is known to honour `ignore_eos` in this API.
    fn forces_length(&self, api: Api) -> bool {
        matches!(api, Api::Chat | Api::Completions)
    }

    /// A connection outlasts a stream.
    fn keeps_connections(&self) -> bool {
        true
    }

    /// Fills in what its own routes and the model's entry tell.
    async fn describe(&self, _probe: &Probe, _model: &Value, _server: &mut ServerInfo) {}

    /// The tokens of a request with this prompt, template included.
    async fn count_tokens(&self, _probe: &Probe, _prompt: &str) -> Option<u32> {
        None
    }

    fn metrics_path(&self, _model: &str) -> String {
        "/metrics".into()
    }

    /// Where they may be instead.
    fn other_metrics_path(&self) -> Option<&'static str> {
        None
    }

    /// Its own metrics cover all the workers behind it.
    fn is_router(&self) -> bool {
        false
    }

    /// Where a router before it would list its workers.
    async fn worker_list(&self, _probe: &Probe) -> Option<&'static str> {
        Some("/workers")
    }

    /// None unless the page is this engine's.
    fn read(&self, _page: &Page) -> Option<Reading> {
        None
    }

    /// Fills in what its metrics tell of its set-up.
    fn learn(&self, _page: &Page, _server: &mut ServerInfo) {}
}
