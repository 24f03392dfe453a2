//! Answers the coordinator's questions about a server.

use tokenswarm_common::protocol::{Pilot, Problem};
use tokenswarm_common::units::nanos;
use tokenswarm_proto::v1;
use tokenswarm_proto::v1::call::Question;
use tokenswarm_proto::v1::reply::Answer;

use super::options::Options;
use crate::client::Probe;
use crate::probe::{calibrate, census, count, discover, gpu, reach};

pub(super) async fn answer(
    options: &Options,
    question: Option<Question>,
) -> Result<Answer, Problem> {
    let probe = |target: v1::Target| {
        let mut probe = Probe::new(options.admit(target.try_into()?)?)?;
        probe.allowed_targets.clone_from(&options.allowed_targets);
        Ok::<_, Problem>(probe)
    };
    match question {
        Some(Question::Discover(asked)) => {
            let pilot = Pilot::of_question(&asked);
            let server =
                discover::discover(probe(asked.target.unwrap_or_default())?, pilot).await?;
            Ok(Answer::Server(server.into()))
        }
        Some(Question::Calibrate(asked)) => {
            let probe = probe(asked.target.unwrap_or_default())?;
            let images: Vec<_> = asked.images.into_iter().map(Into::into).collect();
            let calibration = calibrate::calibrate(
                &probe,
                &asked.prompt_tokens,
                asked.any_size,
                &images,
                asked.has_codes,
            )
            .await?;
            Ok(Answer::Calibration(calibration.into()))
        }
        Some(Question::Count(asked)) => {
            let method = asked
                .method
                .parse()
                .map_err(|_| Problem::unreadable("a way to count tokens"))?;
            let tokens = count::count(
                &probe(asked.target.unwrap_or_default())?,
                &asked.texts,
                method,
            )
            .await?;
            Ok(Answer::Counted(v1::Counted { tokens }))
        }
        Some(Question::Scrape(target)) => Ok(Answer::Census(census::take(&probe(target)?).await)),
        Some(Question::Gpus(target)) if !target.metrics_urls.is_empty() => {
            let gpus = gpu::from_exporters(&probe(target)?).await?;
            Ok(Answer::Gpus(v1::Gpus { gpus }))
        }
        Some(Question::Gpus(_)) if options.reads_gpus => {
            let gpus = gpu::from_nvidia_smi().await?;
            Ok(Answer::Gpus(v1::Gpus { gpus }))
        }
        Some(Question::Reach(target)) => {
            let round_trip = reach::reach(&probe(target)?).await?;
            Ok(Answer::RoundTripNs(nanos(round_trip)))
        }
        _ => Err(Problem::unreadable("this call")),
    }
}
