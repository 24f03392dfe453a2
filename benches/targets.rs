//! Which benchmarks are asked for, and how a figure is held against its target.

/// Prints a figure beside its target, and says whether it is met.
pub(crate) fn against(what: &str, found: f64, most: f64, unit: &str) -> bool {
    println!(
        "{what}: {found:.3} {unit} (target: at most {most}){}",
        if found <= most { "" } else { " MISSED" }
    );
    found <= most
}

pub(crate) fn is_asked(word: &str) -> bool {
    std::env::args().any(|other| other == word)
}
