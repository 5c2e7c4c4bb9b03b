//! Parses memory and CPU quantities as they are written in OpenFaaS stack files.

use preheat_core::quoted;

use super::Resources;
use crate::error::{Error, Result};

const MIN_MILLICPUS: f64 = 10.0;

pub(super) fn megabytes(resources: Option<&Resources>, field: &str) -> Result<Option<u32>> {
    let bytes = |unit: &str| match unit.to_ascii_lowercase().trim_end_matches('b') {
        "" => Some(1.0),
        "k" => Some(1e3),
        // Kubernetes would read `128m` as a tenth of a byte. Stack files mean megabytes by it.
        "m" => Some(1e6),
        "g" => Some(1e9),
        "ki" => Some(1024.0),
        "mi" => Some(1024.0 * 1024.0),
        "gi" => Some(1024.0 * 1024.0 * 1024.0),
        _ => None,
    };
    let in_megabytes = |unit: &str| Some(bytes(unit)? / (1024.0 * 1024.0));
    read(resources, "memory", in_megabytes, preheat_backends::Image::MIN_MEMORY_MB.into()).map_err(|text| {
        Error::Invalid(format!("`{field}.memory`: expected 6Mi or more, such as 128Mi, found {}", quoted(text)))
    })
}

pub(super) fn millicpus(resources: Option<&Resources>, field: &str) -> Result<Option<u32>> {
    let in_millicpus =
        |unit: &str| [("", 1000.0), ("m", 1.0)].iter().find(|known| known.0 == unit).map(|known| known.1);
    read(resources, "cpu", in_millicpus, MIN_MILLICPUS).map_err(|text| {
        Error::Invalid(format!("`{field}.cpu`: expected 10m or more, such as 0.5, found {}", quoted(text)))
    })
}

/// Parses one quantity. The error is the text that is invalid.
fn read<'a>(
    resources: Option<&'a Resources>,
    key: &str,
    unit: impl Fn(&str) -> Option<f64>,
    min: f64,
) -> std::result::Result<Option<u32>, &'a str> {
    let Some(text) = resources.and_then(|resources| resources.get(key)).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let number = text.trim_end_matches(char::is_alphabetic);
    let amount = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(unit(&text[number.len()..]))
        .map(|(number, unit)| (number * unit).round());
    amount.filter(|amount| (min..=f64::from(u32::MAX)).contains(amount)).map(|amount| Some(amount as u32)).ok_or(text)
}

#[test]
fn damaged_quantities_are_read_or_refused() {
    preheat_testkit::fuzz(&["1.5Gi", "128M", "100000000"], 3000, |bytes| {
        megabytes(Some(&[("memory".into(), String::from_utf8_lossy(bytes).into())].into()), "").is_ok()
    });
}
