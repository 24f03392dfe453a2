//! The code that a prompt holds under `--verify`, and that its reply is to repeat.
//!
//! Neighbouring requests' codes are one step apart. So any agent can tell another request's code from a wrong
//! guess, without a list of them.

const LEAST: u64 = 10_000_000;
const CODES: u64 = 90_000_000;
/// Their product is 1, modulo the number of codes.
const STEP: u64 = 55_623_059;
const INVERSE_STEP: u64 = 33_437_339;
/// Requests that are so many apart may meet in a server. A guess hits one of them once in 10,000.
const NEIGHBOURS: u64 = 4096;
/// A number with so many of a code's digits in their places is that code, misread.
const MISREAD_DIGITS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Code(u32);

impl Code {
    pub(crate) const DIGITS: u32 = 8;

    /// Of the request with this number, among those of one key.
    pub(crate) fn of(key: u64, number: u64) -> Self {
        Self((LEAST + (key % CODES + number % CODES * STEP) % CODES) as u32)
    }

    pub(crate) fn digits(self) -> u32 {
        self.0
    }

    /// Whether these eight digits are the code of another request.
    pub(crate) fn has_neighbour(self, digits: u32) -> bool {
        let steps = (u64::from(digits) + CODES - u64::from(self.0)) * INVERSE_STEP % CODES;
        let is_same_at =
            |place: &u32| digits / 10u32.pow(*place) % 10 == self.0 / 10u32.pow(*place) % 10;
        u64::from(digits) >= LEAST
            && steps.min(CODES - steps) <= NEIGHBOURS
            && (0..Self::DIGITS).filter(is_same_at).count() < MISREAD_DIGITS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_requests_codes_are_known_and_guesses_are_not() {
        let own = Code::of(u64::MAX, 500);
        let known = (0..1000)
            .filter(|number| own.has_neighbour(Code::of(u64::MAX, *number).digits()))
            .count();
        assert!((995..1000).contains(&known), "{known}");
        let mut rng = fastrand::Rng::with_seed(1);
        let guessed = (0..100_000)
            .filter(|_| own.has_neighbour(rng.u32(..100_000_000)))
            .count();
        assert!(guessed < 20, "{guessed}");
    }
}
