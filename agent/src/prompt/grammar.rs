//! One page of English, from which every prompt is made.

use std::sync::LazyLock;

use fastrand::Rng;
use tokenswarm_common::seed::mix;

pub(crate) const PAGE_WORDS: usize = 600;

/// A word in its place. Words of one class can trade places and leave the sentences grammatical.
#[derive(Clone, Copy)]
pub(super) struct Word {
    pub(super) text: &'static str,
    pub(super) class: Option<usize>,
    pub(super) punctuation: &'static str,
}

pub(super) const CLASSES: [(&str, &str); 10] = [
    (
        "WHO",
        "farmer captain teacher doctor painter merchant sailor judge baker student nurse pilot writer hunter \
         driver soldier singer neighbor stranger mayor lawyer banker priest scholar guard widow clerk tailor",
    ),
    (
        "THING",
        "letter basket map ladder blanket bottle camera ticket mirror wagon journal hammer candle package \
         compass clock barrel jacket radio painting rope key bell chair report recipe coin lamp boat wheel",
    ),
    (
        "PLACE",
        "harbor village market station library garden bridge valley kitchen factory school forest river \
         castle museum farm church tower road square mill beach hospital theater workshop cellar",
    ),
    (
        "QUALITY",
        "small heavy quiet narrow bright famous modern strange simple distant broken wooden golden dusty \
         plain large familiar dark clean little precious forgotten curious common",
    ),
    (
        "MOOD",
        "tired young patient clever nervous gentle proud cheerful careful hungry brave polite serious lonely \
         busy wise stubborn friendly",
    ),
    (
        "DID",
        "carried found repaired borrowed painted opened studied sold bought measured described noticed moved \
         cleaned lost ordered examined returned dropped wrapped delivered remembered hid lifted",
    ),
    (
        "WENT",
        "waited worked rested arrived stopped stayed appeared paused slept stood wandered \
         lingered sang spoke",
    ),
    (
        "HOW",
        "slowly quietly finally carefully suddenly often rarely gladly quickly calmly proudly \
         secretly",
    ),
    (
        "NEAR",
        "near behind beside inside outside beyond above below",
    ),
    (
        "WHEN",
        "morning evening winter summer spring night week month year autumn",
    ),
];

const SENTENCES: [&str; 10] = [
    "The MOOD WHO DID the QUALITY THING NEAR the PLACE.",
    "That WHEN, a WHO from the QUALITY PLACE HOW DID our THING.",
    "Nobody knew why the WHO had WENT NEAR the PLACE, but the MOOD WHO DID the THING anyway.",
    "When the WHO WENT at the PLACE, we HOW DID a QUALITY THING and a THING.",
    "Every WHEN the WHO and the WHO WENT NEAR the QUALITY PLACE.",
    "It was a QUALITY THING, and the WHO who DID it seemed MOOD.",
    "My WHO said that she DID the THING because the PLACE was too QUALITY.",
    "Later, they WENT HOW while a MOOD WHO DID his THING.",
    "Who DID the THING last WHEN?",
    "If the PLACE had been less QUALITY, the WHO would have DID the THING there.",
];

/// Four-letter words that nearly every tokenizer takes whole, so that all tags cost the same.
const TAG_WORDS: &str = "time year work life home hand part case week fact room area book word side kind head hour \
                         game line city name team idea body back face door list form note plan food road rate land \
                         film town view wall bank rest fire star tree rock ship wind song park ball rule goal mind \
                         type unit page size cost test code data role site";

pub(super) static PAGE: LazyLock<Vec<Word>> = LazyLock::new(|| {
    let mut page = Vec::new();
    let mut used = [0; CLASSES.len()];
    for word in (0..)
        .flat_map(|sentence| SENTENCES[mix(&[sentence]) as usize % SENTENCES.len()].split(' '))
        .take(PAGE_WORDS)
    {
        let (stem, punctuation) = word.split_at(word.find(['.', ',', '?']).unwrap_or(word.len()));
        let class = CLASSES.iter().position(|(name, _)| *name == stem);
        let text = class.and_then(|class| {
            used[class] += 1;
            CLASSES[class].1.split(' ').cycle().nth(used[class])
        });
        page.push(Word {
            text: text.unwrap_or(stem),
            class,
            punctuation,
        });
    }
    page[PAGE_WORDS - 1].punctuation = ".";
    page
});

/// So many tell a text from all others at once: 36 bits.
pub(super) const PLAIN_TAG_WORDS: usize = 6;

pub(super) fn tag_words(rng: &mut Rng, count: usize) -> String {
    static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| TAG_WORDS.split(' ').collect());
    (0..count)
        .flat_map(|_| [" ", WORDS[rng.u32(..WORDS.len() as u32) as usize]])
        .collect()
}

pub(super) fn tag(rng: &mut Rng) -> String {
    tag_words(rng, PLAIN_TAG_WORDS) + ":"
}
