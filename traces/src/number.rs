//! Parses numbers as spreadsheets write them. An ambiguous number is an error.

/// The error for a number such as "2,613", whose comma may be a decimal mark or a thousands separator.
pub(super) const AMBIGUOUS: &str =
    "expected a number without thousands separators, as this one can be read in two ways";

/// What is known about a cell before it is read.
#[derive(Clone, Copy)]
pub(super) struct Notation {
    /// Whether the cell must hold a whole number.
    pub(super) whole: bool,
    /// Whether "1,5" may mean one and a half, which is so in a file that is not split by commas.
    pub(super) comma_may_be_decimal: bool,
}

/// Returns `None` for an empty cell or a placeholder such as "n/a". An error says what was expected.
pub(super) fn parse(text: &str, notation: Notation) -> Result<Option<f64>, &'static str> {
    if ["", "na", "n/a", "#n/a", "nan", "null", "none", "-"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Ok(None);
    }
    let sensible = |value: &f64| value.is_finite() && (!notation.whole || value.fract() == 0.0);
    let with_point = read(text, '.', ',').filter(sensible);
    // A decimal comma in a file split by commas is taken only where nothing else fits.
    let with_comma = || read(text, ',', '.').filter(sensible);
    match with_point {
        Some(value) if notation.comma_may_be_decimal && with_comma().is_some_and(|other| other != value) => {
            Err(AMBIGUOUS)
        }
        Some(value) => Ok(Some(value)),
        None if notation.whole && !notation.comma_may_be_decimal => Err("expected a whole number"),
        None => {
            with_comma().map(Some).ok_or(if notation.whole { "expected a whole number" } else { "expected a number" })
        }
    }
}

fn read(text: &str, decimal: char, thousands: char) -> Option<f64> {
    let (whole, fraction) = text.split_once(decimal).unwrap_or((text, ""));
    let is_separator = |c: char| c == thousands || c == '\'' || c == '’' || c.is_whitespace();
    let mut groups = whole.split(is_separator);
    let mut digits = groups.next()?.to_owned();
    let may_be_grouped = (1..=3).contains(&digits.trim_start_matches(['-', '+']).len()) && !digits.starts_with('0');
    for group in groups {
        (may_be_grouped && group.len() == 3).then(|| digits.push_str(group))?;
    }
    if !fraction.is_empty() {
        digits = format!("{digits}.{fraction}");
    }
    digits.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMAS: Notation = Notation { whole: false, comma_may_be_decimal: false };
    const SEMICOLONS: Notation = Notation { whole: false, comma_may_be_decimal: true };

    #[test]
    fn unambiguous_numbers_are_read_in_any_notation() {
        for (text, notation, value) in [
            ("2613", COMMAS, 2613.0),
            ("2,613", COMMAS, 2613.0),
            ("2.613", COMMAS, 2.613),
            ("1e3", COMMAS, 1000.0),
            ("2436,5", SEMICOLONS, 2436.5),
            ("2436.5", SEMICOLONS, 2436.5),
            ("0,125", SEMICOLONS, 0.125),
            ("2.436,5", SEMICOLONS, 2436.5),
            ("2\u{a0}436", SEMICOLONS, 2436.0),
            ("2.613", Notation { whole: true, ..SEMICOLONS }, 2613.0),
        ] {
            assert_eq!(parse(text, notation), Ok(Some(value)), "{text}");
        }
    }

    #[test]
    fn ambiguous_or_malformed_numbers_are_refused() {
        assert!(parse("2,613", SEMICOLONS).unwrap_err().contains("two ways"));
        assert!(parse("2.613", Notation { whole: true, ..COMMAS }).is_err());
        for text in ["inf", "1,23,4", "12 ms", "0x10"] {
            assert!(parse(text, COMMAS).is_err(), "{text}");
        }
    }
}
