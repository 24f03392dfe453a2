//! What crosses the link arrives as it was sent.

use std::time::Duration;

use tokenswarm_proto::v1;

use super::{
    Assignment, Density, Extension, Header, Lengths, Prompts, Recipe, Requests, Secret, Slot,
    Source, Target, Traffic,
};
use crate::api::Api;
use crate::mix::Mix;
use crate::slo::Slo;
use crate::stages::Stages;
use crate::traffic::{Arrivals, Gaps, PromptRange};

fn assignment(requests: Requests, rows_ticket: Option<u64>) -> Assignment {
    let target = Target {
        url: "http://gpu".into(),
        api: Api::Completions,
        model: Some("m".into()),
        extensions: vec![Extension::CacheSalt],
        extra_body: serde_json::from_str(r#"{"top_k": 3}"#).unwrap(),
        api_key: Some(Secret::new("CANARY")),
        headers: vec![Header {
            name: "x-key".into(),
            value: Secret::new("CANARY"),
        }],
        connection_max_age: Some(Duration::from_secs(9)),
        ..Target::default()
    };
    let recipe = Recipe {
        sessions: Some(40),
        deadline: Some(Duration::from_secs(70)),
        density: Density {
            tokens: 3.0,
            hidden: 1.0,
        },
        limits: Slo::parse("ttft.p99<2s,gap.p50<9ms").unwrap().limits(),
        ..Recipe::new(requests, Prompts::default(), Duration::from_secs(60))
    };
    Assignment {
        attempt: 5,
        recipe,
        slots: vec![Slot {
            number: 3,
            replica: 1,
            in_flight: 8,
        }],
        fleet_slots: 4,
        targets: [(1, target)].into(),
        text: None,
        rows_ticket,
    }
}

#[test]
fn every_kind_of_assignment_survives_the_link_and_prints_no_secret() {
    let varied = |source, arrivals| {
        Requests::Varied(Traffic {
            source,
            arrivals,
            stages: Stages::parse("0s:2,5s:0.5").unwrap(),
            seed: 6,
            range: PromptRange {
                least: 30,
                most: Some(4096),
            },
        })
    };
    let mix = Source::Mix(Mix::parse("coding-agent").unwrap().classes);
    let rate = |gaps| {
        Some(Arrivals::Rate {
            sessions_per_s: 2.5,
            gaps,
        })
    };
    for sent in [
        assignment(
            Requests::Fixed(Lengths {
                prompt: 900,
                shared: 100,
                output: 20,
            }),
            None,
        ),
        assignment(varied(mix.clone(), None), None),
        assignment(varied(mix, rate(Gaps::POISSON)), None),
        assignment(
            varied(Source::Rows { classes: 3 }, rate(Gaps::Constant)),
            Some(7),
        ),
        assignment(
            varied(Source::Rows { classes: 3 }, Some(Arrivals::Recorded)),
            Some(7),
        ),
    ] {
        let message = v1::Recipe::from(sent.clone());
        assert!(!format!("{sent:?} {message:?}").contains("CANARY"));
        assert_eq!(Assignment::try_from(message), Ok(sent));
    }
}

#[test]
fn a_slot_without_its_target_is_refused() {
    let message = v1::Recipe {
        slots: vec![v1::Slot::default()],
        ..v1::Recipe::default()
    };
    assert!(Assignment::try_from(message).is_err());
}
