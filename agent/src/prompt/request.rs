//! Makes the requests of a recipe.

use bytes::Bytes;
use tokenswarm_common::seed::mix;
use tokenswarm_common::traffic::{self, BLOCK_TOKENS};
use tokenswarm_proto::v1::{Calibration, Prompts, Recipe, Session, Target, Traffic, Turn};
use url::{Position, Url};

use super::body::{self, Ask};
use super::job::{Asked, Conversation, FollowUp, Job, join};
use super::text::{CLOSING_TOKENS, Writer, words_for};

/// A request depends on its session alone, and never on the agent.
pub(crate) struct Requests {
    writer: Writer,
    prompts: Prompts,
    calibration: Calibration,
    traffic: Option<Traffic>,
    concurrency: u64,
    ask: Ask,
}

impl Requests {
    pub(crate) fn new(recipe: &Recipe) -> Self {
        let mut prompts = recipe.prompts.clone().unwrap_or_default();
        Self {
            writer: Writer::new(prompts.seed),
            calibration: prompts.calibration.take().unwrap_or_default(),
            prompts,
            traffic: recipe.traffic.clone(),
            concurrency: recipe.fleet_slots.max(1).into(),
            ask: Ask {
                max_tokens: recipe.max_tokens,
                force_length: recipe.force_length,
                cache_salt: None,
            },
        }
    }

    /// A slot sends the same request again and again.
    pub(crate) fn is_warm(&self) -> bool {
        self.prompts.cold_salt.is_none()
    }

    /// The slot that a session belongs to, and its ordinal there.
    pub(crate) fn place(&self, index: u64) -> (u32, u64) {
        ((index % self.concurrency) as u32, index / self.concurrency)
    }

    /// A session that is no file's.
    pub(crate) fn session(&self, slot: u32, ordinal: u64) -> Session {
        let index = ordinal * self.concurrency + u64::from(slot);
        let turn = Turn {
            prompt_tokens: self.prompts.tokens,
            max_tokens: self.ask.max_tokens,
            think_ns: 0,
        };
        match &self.traffic {
            Some(traffic) => traffic::session(traffic, index).0,
            None => Session {
                index,
                turns: vec![turn],
                shared_tokens: self.prompts.shared_tokens,
                ..Session::default()
            },
        }
    }

    pub(crate) fn make(&self, head: &Head, session: &Session, traceparent: Option<String>) -> Job {
        let (mut first, target) = (
            session.turns.first().copied().unwrap_or_default(),
            &head.target,
        );
        first.prompt_tokens = first.prompt_tokens.max(
            self.traffic
                .as_ref()
                .map_or(0, |traffic| traffic.least_tokens),
        );
        let (salt, slot) = (
            self.prompts.cold_salt.unwrap_or(0),
            self.place(session.index).0.into(),
        );
        let is_shared = session.shared_tokens >= first.prompt_tokens;
        let own = match self.prompts.cold_salt {
            _ if is_shared => session.group,
            Some(salt) => mix(&[salt, session.index]),
            None => slot,
        };
        let id = mix(&[
            self.prompts.seed,
            if self.traffic.is_some() {
                session.index
            } else {
                slot
            },
        ]);
        let own_lines = [
            (!target.session_header.is_empty())
                .then(|| format!("{}: {id:016x}\r\n", target.session_header)),
            traceparent.map(|value| format!("traceparent: {value}\r\n")),
        ];
        let lines = [
            head.lines.clone(),
            own_lines.into_iter().flatten().collect::<String>().into(),
        ];

        let ask = Ask {
            max_tokens: first.max_tokens,
            ..self.ask
        };
        let is_sized = session.fields.is_empty();
        let cacheable_tokens = if is_sized && session.blocks.is_empty() {
            session.shared_tokens
        } else {
            first.prompt_tokens
        };
        let asked = Asked {
            session: session.index,
            turn: 0,
            class: session.class,
            prompt_tokens: first.prompt_tokens,
            is_sized,
            cacheable_tokens,
            max_tokens: first.max_tokens,
        };
        if !is_sized {
            // Real prompts keep what they share with each other, but find nothing from an earlier pass in the cache.
            let body = body::of_row(
                target,
                Ask {
                    cache_salt: Some(mix(&[salt, session.lap.into()])),
                    ..ask
                },
                &session.fields,
            );
            return Job {
                request: join(&lines, body.into(), &[], ""),
                asked,
                rest: None,
            };
        }
        let is_alone = !self.is_warm() && cacheable_tokens == 0 && session.turns.len() == 1;
        let (before, after) = body::around(
            target,
            Ask {
                cache_salt: is_alone.then_some(own),
                ..ask
            },
        );
        let words = words_for(&self.calibration, first.prompt_tokens);
        let prompt = self
            .writer
            .prompt(words, &self.beginning(session, is_shared), own);
        let rest = (session.turns.len() > 1).then(|| {
            let turns = self.follow_ups(target, session, asked).collect();
            Box::new(Conversation {
                head: lines.clone(),
                history: prompt.clone(),
                joints: body::joints(target),
                after,
                turns,
            })
        });
        Job {
            request: join(&lines, before.into(), &prompt, after),
            asked,
            rest,
        }
    }

    /// The passages that other prompts have too: the word at which each ends, and its name.
    fn beginning(&self, session: &Session, is_shared: bool) -> Vec<(usize, u64)> {
        let until =
            |tokens: u32| words_for(&self.calibration, tokens.saturating_add(CLOSING_TOKENS));
        // Prompts that are the same throughout have their tag in front, where it tells this run from others.
        let group = (session.shared_tokens > 0 && !is_shared)
            .then(|| (until(session.shared_tokens), session.group));
        let blocks = (1u32..).zip(&session.blocks).map(|(count, id)| {
            (
                until(count.saturating_mul(BLOCK_TOKENS)),
                mix(&[session.lap.into(), *id]),
            )
        });
        group.into_iter().chain(blocks).collect()
    }

    fn follow_ups<'a>(
        &'a self,
        target: &'a Target,
        session: &'a Session,
        first: Asked,
    ) -> impl Iterator<Item = FollowUp> + 'a {
        let least = self
            .calibration
            .tokens_by_words
            .get(&0)
            .copied()
            .unwrap_or(0);
        session.turns[1..].iter().scan(first, move |asked, turn| {
            let history = asked.prompt_tokens.saturating_add(asked.max_tokens);
            let prompt_tokens = history.saturating_add(turn.prompt_tokens);
            *asked = Asked {
                turn: asked.turn + 1,
                prompt_tokens,
                is_sized: false,
                cacheable_tokens: history,
                max_tokens: turn.max_tokens,
                ..first
            };
            let words = words_for(&self.calibration, least + turn.prompt_tokens).max(1);
            Some(FollowUp {
                before: body::around(
                    target,
                    Ask {
                        max_tokens: turn.max_tokens,
                        ..self.ask
                    },
                )
                .0
                .into(),
                message: self
                    .writer
                    .message(words, mix(&[session.index, asked.turn.into()])),
                asked: *asked,
                think_ns: turn.think_ns,
            })
        })
    }
}

/// What all requests to one target begin with.
#[derive(Clone)]
pub(crate) struct Head {
    target: Target,
    lines: Bytes,
}

impl Head {
    pub(crate) fn new(target: &Target, url: &Url, headers: &http::HeaderMap) -> Self {
        let mut lines = format!("POST {} HTTP/1.1\r\n", url.path()).into_bytes();
        if !headers.contains_key("host") {
            lines.extend(
                format!(
                    "host: {}\r\n",
                    &url[Position::BeforeHost..Position::AfterPort]
                )
                .bytes(),
            );
        }
        for (name, value) in headers {
            lines.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
        Self {
            target: target.clone(),
            lines: lines.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Two requests from each of 12 slots, made by `agents` makers that share nothing.
    fn requests(prompts: &Prompts, agents: u32) -> BTreeMap<(u32, u64), Vec<u8>> {
        let head = Head::new(
            &Target::default(),
            &"http://gpu/v1/chat/completions".parse().unwrap(),
            &Default::default(),
        );
        let mut all = BTreeMap::new();
        for agent in 0..agents {
            let maker = Requests::new(&Recipe {
                prompts: Some(prompts.clone()),
                fleet_slots: 12,
                ..Recipe::default()
            });
            for slot in (agent..12).step_by(agents as usize) {
                all.extend([0, 1].map(|ordinal| {
                    (
                        (slot, ordinal),
                        maker
                            .make(&head, &maker.session(slot, ordinal), None)
                            .request
                            .concat(),
                    )
                }));
            }
        }
        all
    }

    /// Sessions 0 and 1 of a recipe, with every turn.
    fn whole_requests(target: &Target, recipe: &Recipe, row: Option<Session>) -> String {
        let url = crate::target::completions_url(target).unwrap();
        let head = Head::new(target, &url, &Default::default());
        let maker = Requests::new(recipe);
        let mut text = String::new();
        for session in row.map_or_else(
            || vec![maker.session(0, 0), maker.session(1, 0)],
            |row| vec![row],
        ) {
            let mut job = maker.make(&head, &session, None);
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
        use tokenswarm_proto::v1::Extension::*;
        let mix = r#"{"prompt": "60..90", "output": "20..40", "turns": 2, "follow-up": 12, "prefix": 40, "groups": 2}"#;
        let classes = tokenswarm_common::mix::Mix::parse(mix).unwrap().classes;
        let row = |fields: &str, blocks: Vec<u64>| {
            let turns = vec![Turn {
                prompt_tokens: 70,
                max_tokens: 25,
                think_ns: 0,
            }];
            Some(Session {
                index: 3,
                lap: 1,
                turns,
                fields: fields.into(),
                blocks,
                ..Session::default()
            })
        };
        let recipe = |cold_salt, shared_tokens, traffic| {
            let calibration = Some(Calibration {
                tokens_by_words: [(0, 30), (600, 730)].into(),
                ..Default::default()
            });
            let prompts = Some(Prompts {
                calibration,
                tokens: 80,
                shared_tokens,
                seed: 7,
                cold_salt,
            });
            Recipe {
                prompts,
                max_tokens: 30,
                force_length: true,
                fleet_slots: 2,
                traffic,
                ..Recipe::default()
            }
        };
        let of_rows = recipe(
            Some(9),
            0,
            Some(Traffic {
                rows_ticket: 1,
                ..Traffic::default()
            }),
        );
        let of_mix = recipe(
            Some(9),
            0,
            Some(Traffic {
                classes,
                seed: 5,
                ..Traffic::default()
            }),
        );
        for (name, completions, extensions) in [
            (
                "chat",
                false,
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
                "completions",
                true,
                vec![
                    IncludeUsage,
                    TimingsPerToken,
                    CachePrompt,
                    MaxCompletionTokens,
                ],
            ),
        ] {
            let target = Target {
                url: "http://gpu:8000".into(),
                model: "m".into(),
                completions,
                extensions: extensions.into_iter().map(Into::into).collect(),
                extra_body: r#"{"top_k": 3, "ignore_eos": null, "metadata": {"user": null}}"#
                    .into(),
                session_header: "x-session".into(),
                ..Target::default()
            };
            let requests = [
                whole_requests(&target, &recipe(None, 50, None), None),
                whole_requests(&target, &recipe(Some(9), 0, None), None),
                whole_requests(&target, &of_mix, None),
                whole_requests(&target, &of_rows, row("", vec![4])),
                whole_requests(
                    &target,
                    &of_rows,
                    row(r#"{"prompt": "Hi", "top_k": 1, "stop": null}"#, Vec::new()),
                ),
            ];
            insta::with_settings!({prepend_module_to_snapshot => false}, {
                insta::assert_snapshot!(name, requests.concat());
            });
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

        #[test]
        fn the_requests_are_the_same_for_one_agent_or_seven(
            seed: u64, cold_salt: Option<u64>, tokens in 100..3000u32, shared_quarters in 0..=4u32,
        ) {
            let calibration = Some(Calibration { tokens_by_words: [(0, 30), (600, 730)].into(), ..Default::default() });
            let prompts = Prompts { calibration, tokens, shared_tokens: tokens * shared_quarters / 4, seed, cold_salt };
            let alone = requests(&prompts, 1);
            prop_assert_eq!(&alone, &requests(&prompts, 7));

            let distinct = if shared_quarters == 4 { 1 } else if cold_salt.is_some() { 24 } else { 12 };
            prop_assert_eq!(alone.values().collect::<BTreeSet<_>>().len(), distinct);
        }
    }
}
