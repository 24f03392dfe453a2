//! The fault of an unhealthy deployment.

use tokenswarm_common::api::Task;
use tokenswarm_coordinator::Length;

use crate::deployment::{Cache, Deployment, Fault, Metrics};
use crate::load::{Kind, TrialLoad};
use crate::service::Service;

use super::random::pick;

/// One of which the deployment gives some sign. Without metrics, other clients are simply part of
/// it, as is a length that can't be forced.
pub(super) fn fault(deployment: &Deployment, load: &TrialLoad) -> Fault {
    let always_flows = match (&load.kind, load.length) {
        (Kind::Matrix { streams, .. } | Kind::Streams(_, streams), Length::Timed { .. }) => {
            *streams as usize > deployment.replicas
        }
        _ => false,
    };
    loop {
        let fault = pick(&Fault::ALL);
        let gives_no_sign = match fault {
            // A drift or a stall is the server's own speed, unless streams that flow all the while
            // show
            // them.
            Fault::Drift => !always_flows,
            Fault::Stall => matches!(load.kind, Kind::Prefill(_)) || deployment.service.is_whole(),
            // A recording's tokens are the server's to say, and only text is cached.
            Fault::ShortPrompts if deployment.service == Service::Transcriptions => true,
            Fault::StaleCache if deployment.service.api().task() != Task::Generate => true,
            Fault::ForeignTraffic => deployment.metrics == Metrics::Absent,
            Fault::ShortOutput => {
                !deployment.forces_length() || deployment.service.api().task() != Task::Generate
            }
            // A whole reply shows nothing of what happened on its way.
            Fault::Silent | Fault::Buffer if deployment.service.is_whole() => true,
            // New prompts never meet it.
            Fault::ReplyCache => !load.is_warm(),
            Fault::StaleCache => {
                load.is_warm() || matches!(deployment.engine.cache, Cache::Apart(_))
            }
            _ => false,
        };
        if !gives_no_sign {
            return fault;
        }
    }
}
