//! The sessions and the schedule that follow from a recipe. Neither depends on who computes them.

use std::fmt;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_distr::Gamma;
use rand_pcg::Pcg64Mcg;

/// A file has millions of these, so they stay as the protocol and the spool have them.
pub use tokenswarm_proto::v1::{Session, Turn};

use crate::distribution::generator;
use crate::mix::{Class, MOST_TURNS};
use crate::seed::mix;

/// The tokens of one of a trace's blocks, unless its session says otherwise.
pub const BLOCK_TOKENS: u32 = 512;
/// What the chat template may add to each turn.
const TEMPLATE_TOKENS: u32 = 16;
/// These keep the schedule's draws apart from the sessions', under one seed.
const SCHEDULE_STREAM: u64 = 1;
const SESSION_STREAM: u64 = 2;

/// When an open loop's sessions begin. The first is at the start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrivals {
    Rate {
        sessions_per_s: f64,
        gaps: Gaps,
    },
    /// Each row of a trace has its own time.
    Recorded,
}

/// The gaps between arrivals.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gaps {
    Constant,
    /// With the shape of their gamma distribution, which is burstier below 1.
    Gamma(f64),
}

impl Gaps {
    pub const POISSON: Self = Self::Gamma(1.0);

    /// Reads `poisson`, `constant` or `gamma:SHAPE`.
    pub fn parse(text: &str) -> Option<Self> {
        match text {
            "poisson" => Some(Self::POISSON),
            "constant" => Some(Self::Constant),
            other => other.strip_prefix("gamma:")?.parse().ok().map(Self::Gamma),
        }
    }

    /// None if they aren't random.
    pub fn shape(self) -> Option<f64> {
        match self {
            Self::Constant => None,
            Self::Gamma(shape) => Some(shape),
        }
    }
}

impl fmt::Display for Gaps {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Constant => f.write_str("constant"),
            Self::POISSON => f.write_str("poisson"),
            Self::Gamma(shape) => write!(f, "gamma:{shape}"),
        }
    }
}

/// The times of sessions 0, 1, 2 and so on, in nanoseconds since the start.
pub fn schedule(
    sessions_per_s: f64,
    gaps: Gaps,
    seed: u64,
) -> impl Iterator<Item = u64> + Send + use<> {
    let mut rng = generator(&[seed, SCHEDULE_STREAM]);
    let gamma = gaps
        .shape()
        .and_then(|shape| Gamma::new(shape, 1.0 / shape).ok());
    let in_mean_gaps = std::iter::successors(Some(0.0), move |at| {
        let gap = gamma.map_or(1.0, |gamma| rng.sample(gamma));
        Some(at + gap)
    });
    in_mean_gaps.map(move |at: f64| (at / sessions_per_s * 1e9).round() as u64)
}

/// One session of an open loop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Arrival {
    pub at_ns: u64,
    /// The place of its class, if that has a rate of its own.
    own: Option<usize>,
    /// How many came before it, of that class or else of all those without a rate.
    ordinal: u64,
}

impl Arrival {
    /// On a schedule that all classes share.
    pub fn in_turn(
        times: impl Iterator<Item = u64> + Send + 'static,
    ) -> Box<dyn Iterator<Item = Self> + Send> {
        Box::new(times.zip(0..).map(|(at_ns, ordinal)| Self {
            at_ns,
            own: None,
            ordinal,
        }))
    }

    /// `index` is its place among all arrivals.
    pub fn session(self, classes: &[Class], range: PromptRange, seed: u64, index: u64) -> Session {
        let seed = self
            .own
            .map_or(seed, |place| own_seed(&classes[place], seed));
        let mut rng = generator(&[seed, SESSION_STREAM, self.ordinal]);
        let place = self
            .own
            .unwrap_or_else(|| draw_class(classes, |class| class.rate.is_none(), &mut rng));
        draw_of_class(classes, place, range, rng, index).session
    }
}

/// It follows from the class's name, so that no other class moves its draws.
fn own_seed(class: &Class, seed: u64) -> u64 {
    class
        .name
        .bytes()
        .fold(seed, |seed, byte| mix(&[seed, byte.into()]))
}

/// In order. Where a class has a rate of its own, each class's weight is its sessions a second.
pub fn arrivals(
    classes: &[Class],
    sessions_per_s: f64,
    gaps: Gaps,
    seed: u64,
) -> Box<dyn Iterator<Item = Arrival> + Send> {
    if classes.iter().all(|class| class.rate.is_none()) {
        return Arrival::in_turn(schedule(sessions_per_s, gaps, seed));
    }
    let mut lanes = Vec::new();
    let shared_rate: f64 = classes
        .iter()
        .filter(|class| class.rate.is_none())
        .map(|class| class.weight)
        .sum();
    if shared_rate > 0.0 {
        lanes.push(Arrival::in_turn(schedule(shared_rate, gaps, seed)).peekable());
    }
    for (place, class) in classes
        .iter()
        .enumerate()
        .filter(|(_, class)| class.rate.is_some())
    {
        let seed = own_seed(class, seed);
        // Or classes with equal gaps would always arrive together.
        let delay_ns = (generator(&[seed]).random::<f64>() / class.weight * 1e9) as u64;
        let times = schedule(class.weight, gaps, seed).map(move |at| at.saturating_add(delay_ns));
        let own: Box<dyn Iterator<Item = _> + Send> =
            Box::new(Arrival::in_turn(times).map(move |arrival| Arrival {
                own: Some(place),
                ..arrival
            }));
        lanes.push(own.peekable());
    }
    Box::new(std::iter::from_fn(move || {
        let due = lanes
            .iter_mut()
            .filter_map(|lane| Some((lane.peek()?.at_ns, lane)));
        due.min_by_key(|(at_ns, _)| *at_ns)?.1.next()
    }))
}

/// Drawn lengths are kept within these, in tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PromptRange {
    /// The shortest prompt that can be made.
    pub least: u32,
    /// The model's limit on prompt and output together.
    pub most: Option<u32>,
}

impl PromptRange {
    /// For inputs that get no template and no reply, and so may be as long as the limit itself.
    pub fn of_inputs(least: u32, limit: Option<u32>) -> Self {
        let with_reserve = |limit: u32| {
            let most = limit.saturating_add(1 + TEMPLATE_TOKENS);
            most.saturating_add(most / 199)
        };
        Self {
            least,
            most: limit.map(with_reserve),
        }
    }

    /// Sizes between the calibrated ones can be half a percent off.
    fn room(self) -> u32 {
        self.most.map_or(u32::MAX, |most| {
            most.saturating_sub(TEMPLATE_TOKENS + most / 200)
        })
    }
}

/// A session of a mix.
pub struct Drawn {
    pub session: Session,
    /// Its lengths or its number of turns had to be changed to fit the range.
    pub was_fitted: bool,
}

/// Session `index` of a mix.
pub fn draw_session(classes: &[Class], range: PromptRange, seed: u64, index: u64) -> Drawn {
    let mut rng = generator(&[seed, SESSION_STREAM, index]);
    let place = draw_class(classes, |_| true, &mut rng);
    draw_of_class(classes, place, range, rng, index)
}

fn draw_of_class(
    classes: &[Class],
    place: usize,
    range: PromptRange,
    mut rng: Pcg64Mcg,
    index: u64,
) -> Drawn {
    let Some(class) = classes.get(place) else {
        return Drawn {
            session: Session::default(),
            was_fitted: false,
        };
    };

    // Where both don't fit, the output keeps up to a quarter of the room.
    let room = range.room();
    let wanted_prompt = class.prompt.draw_count(&mut rng);
    let wanted_output = class.output.draw_count(&mut rng);
    let output_room = room.saturating_sub(wanted_prompt).max(room / 4);
    let max_tokens = wanted_output.min(output_room).max(1);
    let prompt_tokens = wanted_prompt
        .min(room.saturating_sub(max_tokens))
        .max(range.least);
    let mut turns = vec![Turn {
        prompt_tokens,
        max_tokens,
        ..Turn::default()
    }];

    let wanted_turns = class.turns.draw_count(&mut rng).min(MOST_TURNS);
    let mut length = prompt_tokens + max_tokens;
    for _ in 1..wanted_turns {
        let message = class.follow_up.draw_count(&mut rng);
        let reply = class.output.draw_count(&mut rng);
        // A reply that is sent back may take a tenth more tokens than it was made of.
        length = length.saturating_add(message + reply + reply / 10 + TEMPLATE_TOKENS);
        if length >= room {
            break;
        }
        let think_s = class.think.map_or(0.0, |think| think.draw(&mut rng));
        turns.push(Turn {
            prompt_tokens: message,
            max_tokens: reply,
            think_ns: (think_s * 1e9) as u64,
            ..Turn::default()
        });
    }

    let was_fitted = prompt_tokens != wanted_prompt
        || max_tokens != wanted_output
        || turns.len() < wanted_turns as usize;
    let shared_tokens = class
        .prefix_tokens
        .max((f64::from(prompt_tokens) * class.prefix_share) as u32);
    let group_in_class = rng.random_range(0..u64::from(class.groups));
    let model = class.models.choose(&mut rng).cloned().unwrap_or_default();
    let session = Session {
        index,
        model,
        class: place as u32,
        turns,
        shared_tokens: shared_tokens.min(prompt_tokens),
        group: (place as u64) << 32 | group_in_class,
        ..Session::default()
    };
    Drawn {
        session,
        was_fitted,
    }
}

/// A class's place, by the weights.
fn draw_class(classes: &[Class], is_in_draw: fn(&Class) -> bool, rng: &mut Pcg64Mcg) -> usize {
    let drawn = || {
        classes
            .iter()
            .enumerate()
            .filter(|(_, class)| is_in_draw(class))
    };
    let mut left = rng.random::<f64>() * drawn().map(|(_, class)| class.weight).sum::<f64>();
    for (place, class) in drawn() {
        left -= class.weight;
        if left <= 0.0 {
            return place;
        }
    }
    0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mix::Mix;

    fn gaps(kind: Gaps) -> Vec<f64> {
        let times: Vec<_> = schedule(50.0, kind, 7).take(20_001).collect();
        times
            .windows(2)
            .map(|pair| (pair[1] - pair[0]) as f64 / 1e9)
            .collect()
    }

    #[test]
    fn gaps_follow_their_distribution() {
        assert!(gaps(Gaps::Constant).iter().all(|gap| *gap == 0.02));
        // Kolmogorov and Smirnov's test at 1%, against the gamma distributions that have a closed
        // form.
        let poisson: fn(f64) -> f64 = |gap| 1.0 - (-50.0 * gap).exp();
        let erlang: fn(f64) -> f64 = |gap| 1.0 - (-100.0 * gap).exp() * (1.0 + 100.0 * gap);
        for (shape, below) in [(1.0, poisson), (2.0, erlang)] {
            let mut gaps = gaps(Gaps::Gamma(shape));
            gaps.sort_by(f64::total_cmp);
            let distance = (0..)
                .zip(&gaps)
                .map(|(rank, gap)| (below(*gap) - f64::from(rank) / 20_000.0).abs())
                .fold(0.0, f64::max);
            assert!(distance < 1.63 / 20_000f64.sqrt(), "{shape}: {distance}");
        }
    }

    #[test]
    fn a_class_with_a_rate_keeps_its_sessions_whatever_the_others_send() {
        let of_chat = |others: &str| {
            let text = format!(
                r#"[{others} {{"name": "chat", "rate": 4, "prompt": "1..999", "output": "1..99"}}]"#
            );
            let classes = Mix::parse(&text).unwrap().classes;
            let all = arrivals(&classes, 0.0, Gaps::POISSON, 7)
                .take_while(|arrival| arrival.at_ns < 1000 * 1_000_000_000);
            let sessions = all.map(|arrival| {
                (
                    arrival.at_ns,
                    arrival.session(&classes, PromptRange::default(), 7, 0),
                )
            });
            let own = sessions.filter(|(_, session)| session.class as usize == classes.len() - 1);
            Vec::from_iter(own.map(|(at_ns, session)| (at_ns, session.turns)))
        };
        let alone = of_chat("");
        assert!((3800..4200).contains(&alone.len()), "{}", alone.len());
        for others in [
            r#"{"rate": 9, "prompt": 5, "output": 5},"#,
            r#"{"weight": 2, "prompt": 5, "output": 5},"#,
        ] {
            assert!(of_chat(others) == alone);
        }
    }

    fn sessions(preset: &str, most: Option<u32>) -> impl Iterator<Item = Session> {
        let classes = Mix::parse(preset).unwrap().classes;
        (0..).map(move |index| {
            draw_session(&classes, PromptRange { least: 0, most }, 0, index).session
        })
    }

    #[test]
    fn classes_come_by_their_weights_and_no_session_outgrows_the_model() {
        let long = sessions("long-prompt", None)
            .take(10_000)
            .filter(|session| session.class == 1)
            .count();
        assert!((900..1100).contains(&long), "{long}");
        for limit in [2048, 16_384] {
            for session in sessions("coding-agent", Some(limit)).take(1000) {
                let length: u32 = session
                    .turns
                    .iter()
                    .map(|turn| turn.prompt_tokens + turn.max_tokens)
                    .sum();
                assert!(length < limit);
            }
        }
    }
}
