//! Kubernetes' quantities.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

/// In so many parts of its unit, rounded up as Kubernetes does.
pub fn quantity(text: &str, parts: f64) -> Option<u64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let (binary, decimal) = (["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"], ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]);
    let place = |suffixes: &[&str]| suffixes.iter().position(|suffix| *suffix == &text[number.len()..]);
    let unit = match place(&binary) {
        Some(place) => 1024_f64.powi(place as i32 + 1),
        None => 1000_f64.powi(place(&decimal)? as i32 - 3),
    };
    let amount = number.parse::<f64>().ok()? * unit * parts;
    // 0.1 cores are 100 thousandths, and not a hair more.
    let whole = if (amount - amount.round()).abs() <= amount * 1e-12 { amount.round() } else { amount.ceil() };
    (amount.is_finite() && amount >= 0.0).then_some(whole as u64)
}

/// A pod's memory, from that of its containers. Nothing if they state none.
pub fn megabytes<'a>(each: impl Iterator<Item = &'a Quantity>) -> Option<u32> {
    let each = each.filter_map(|text| quantity(&text.0, 1.0 / 1_048_576.0)?.try_into().ok());
    Some(each.fold(0, u32::saturating_add)).filter(|sum| *sum > 0)
}

#[test]
fn a_pods_memory_is_that_of_its_containers() {
    let pods: [&[&str]; 4] = [&["1Gi", "64Mi", "much"], &["1M"], &["0"], &[]];
    assert_eq!(
        pods.map(|pod| megabytes(Vec::from_iter(pod.iter().map(|text| Quantity(text.to_string()))).iter())),
        [Some(1088), Some(1), None, None]
    );
}

#[test]
fn every_notation_is_read_exactly() {
    for (text, parts, amount) in [
        ("100m", 1e3, 100),
        ("0.1", 1e3, 100),
        ("1100m", 1e3, 1100),
        ("1500u", 1e3, 2),
        ("16", 1e3, 16_000),
        ("8Gi", 1.0, 8 << 30),
        ("32863508Ki", 1.0, 32_863_508 << 10),
        ("129e6", 1.0, 129_000_000),
        ("1G", 1.0, 1_000_000_000),
    ] {
        assert_eq!(quantity(text, parts), Some(amount), "{text}");
    }
    assert_eq!(["", "-1", "1 Gi", "1GB", "inf", "NaN", "1e999"].map(|text| quantity(text, 1.0)), [None; 7]);
}

#[test]
fn damaged_quantities_are_read_or_refused() {
    preheat_testkit::fuzz(&["1.5Gi", "128M", "100000000"], 3000, |bytes| {
        quantity(&String::from_utf8_lossy(bytes), 1000.0).is_some()
    });
}
