//! Whole requests, from recipes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokenswarm_common::api::Api;
use tokenswarm_common::mix::Mix;
use tokenswarm_common::protocol::Extension::*;
use tokenswarm_common::protocol::{
    Calibration, Lengths, Prompts, Recipe, Requests, Source, Target, Traffic,
};
use tokenswarm_common::traffic::{PromptRange, Session, Turn};

use super::factory::{Place, RequestFactory};
use super::head::Head;
use crate::api;

fn recipe(requests: Requests, seed: u64, cold_salt: Option<u64>) -> Recipe {
    let calibration = Calibration {
        tokens_by_words: [(0, 30), (600, 730)].into(),
        ..Calibration::default()
    };
    Recipe::new(
        requests,
        Prompts {
            has_codes: false,
            model_calibrations: Default::default(),
            calibration,
            seed,
            cold_salt,
            first_marked_lap: None,
        },
        Duration::ZERO,
    )
}

fn head(target: &Target) -> Head {
    let url = format!("http://gpu:8000/v1{}", api::codec(target.api).route());
    Head::new(target, &url.parse().unwrap(), &Default::default())
}

/// Two requests from each of 12 slots, made by `agents` factories that share nothing.
fn requests(recipe: &Recipe, agents: u32) -> BTreeMap<(u32, u64), Vec<u8>> {
    let head = head(&Target::default());
    let mut all = BTreeMap::new();
    for agent in 0..agents {
        let factory = RequestFactory::new(recipe, 12);
        for slot in (agent..12).step_by(agents as usize) {
            for ordinal in [0, 1] {
                let job = factory.make(&head, &factory.session(Place { slot, ordinal }), None);
                all.insert((slot, ordinal), job.request.concat());
            }
        }
    }
    all
}

/// Every turn of the row, or else of the recipe's sessions 0 and 1.
fn transcript(target: &Target, recipe: &Recipe, row: Option<Session>) -> String {
    let factory = RequestFactory::new(recipe, 2);
    let sessions = match row {
        Some(row) => vec![row],
        None => [0, 1]
            .map(|slot| factory.session(Place { slot, ordinal: 0 }))
            .into(),
    };
    let mut text = String::new();
    for session in sessions {
        let mut job = factory.make(&head(target), &session, None);
        loop {
            text += &format!(
                "{}\n{:?}\n\n",
                String::from_utf8_lossy(&job.request.concat()),
                job.asked
            );
            if job.advance("A reply.".into()).is_none() {
                break;
            }
        }
    }
    text.replace("\r\n", "\n")
}

#[test]
fn a_recipe_gives_the_bytes_in_its_snapshot() {
    let fixed = |shared, cold_salt| {
        recipe(
            Requests::Fixed(Lengths {
                prompt: 80,
                shared,
                output: 30,
            }),
            7,
            cold_salt,
        )
    };
    let varied = |source| {
        recipe(
            Requests::Varied(Traffic {
                stages: Default::default(),
                source,
                arrivals: None,
                seed: 5,
                range: PromptRange::default(),
            }),
            7,
            Some(9),
        )
    };
    let mix = r#"{"prompt": "60..90", "output": "20..40", "turns": 2, "follow-up": 12,
                  "prefix": 40, "groups": 2}"#;
    let of_mix = varied(Source::Mix(Mix::parse(mix).unwrap().classes));
    let of_rows = varied(Source::Rows { classes: 0 });
    let row = |fields: &str, blocks: Vec<u64>| {
        Some(Session {
            index: 3,
            lap: 1,
            turns: vec![Turn {
                prompt_tokens: 70,
                max_tokens: 25,
                ..Turn::default()
            }],
            fields: fields.into(),
            blocks,
            ..Session::default()
        })
    };
    let extra_body = r#"{"top_k": 3, "ignore_eos": null, "metadata": {"user": null}}"#;
    for (api, extensions) in [
        (
            Api::Chat,
            vec![
                IncludeUsage,
                ContinuousUsageStats,
                IgnoreEos,
                MinTokens,
                CacheSalt,
                ReturnTokenIds,
            ],
        ),
        (
            Api::Completions,
            vec![
                IncludeUsage,
                TimingsPerToken,
                CachePrompt,
                MaxCompletionTokens,
            ],
        ),
    ] {
        let target = Target {
            api,
            model: Some("m".into()),
            extensions,
            extra_body: serde_json::from_str(extra_body).unwrap(),
            session_header: Some("x-session".into()),
            ..Target::default()
        };
        let requests = [
            transcript(&target, &fixed(50, None), None),
            transcript(&target, &fixed(0, Some(9)), None),
            transcript(&target, &of_mix, None),
            transcript(&target, &of_rows, row("", vec![4])),
            transcript(
                &target,
                &of_rows,
                row(r#"{"prompt": "Hi", "top_k": 1, "stop": null}"#, Vec::new()),
            ),
        ];
        insta::with_settings!({prepend_module_to_snapshot => false}, {
            insta::assert_snapshot!(api.name(), requests.concat());
        });
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

    #[test]
    fn the_requests_are_the_same_for_one_agent_or_seven(
        seed: u64, cold_salt: Option<u64>, tokens in 100..3000u32, shared_quarters in 0..=4u32,
    ) {
        let lengths = Lengths { prompt: tokens, shared: tokens * shared_quarters / 4, output: 0 };
        let recipe = recipe(Requests::Fixed(lengths), seed, cold_salt);
        let alone = requests(&recipe, 1);
        prop_assert_eq!(&alone, &requests(&recipe, 7));
        let distinct = if shared_quarters == 4 { 1 } else if cold_salt.is_some() { 24 } else { 12 };
        prop_assert_eq!(alone.values().collect::<BTreeSet<_>>().len(), distinct);
    }
}
