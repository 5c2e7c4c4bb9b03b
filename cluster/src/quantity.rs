//! Parses Kubernetes resource quantities, such as `100m` and `8Gi`.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

/// Parses a quantity and multiplies it by `scale` (1000 turns cores into millicores), rounding up as Kubernetes does.
pub fn quantity(text: &str, scale: f64) -> Option<u64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let (binary, decimal) = (["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"], ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]);
    let position_in = |suffixes: &[&str]| suffixes.iter().position(|suffix| *suffix == &text[number.len()..]);
    let unit = match position_in(&binary) {
        Some(index) => 1024_f64.powi(index as i32 + 1),
        None => 1000_f64.powi(position_in(&decimal)? as i32 - 3),
    };
    let amount = number.parse::<f64>().ok()? * unit * scale;
    // Floating-point error must not be rounded up: 0.1 cores is exactly 100 millicores.
    let whole = if (amount - amount.round()).abs() <= amount * 1e-12 { amount.round() } else { amount.ceil() };
    (amount.is_finite() && amount >= 0.0).then_some(whole as u64)
}

/// Adds up the memory of a pod's containers, in MiB. Returns `None` if they specify none.
pub fn megabytes<'a>(quantities: impl Iterator<Item = &'a Quantity>) -> Option<u32> {
    let quantities = quantities.filter_map(|text| quantity(&text.0, 1.0 / 1_048_576.0)?.try_into().ok());
    Some(quantities.fold(0, u32::saturating_add)).filter(|sum| *sum > 0)
}

#[test]
fn a_pods_memory_is_the_sum_of_its_containers() {
    let pods: [&[&str]; 4] = [&["1Gi", "64Mi", "much"], &["1M"], &["0"], &[]];
    assert_eq!(
        pods.map(|pod| megabytes(Vec::from_iter(pod.iter().map(|text| Quantity(text.to_string()))).iter())),
        [Some(1088), Some(1), None, None]
    );
}

#[test]
fn every_notation_is_read_exactly() {
    for (text, scale, amount) in [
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
        assert_eq!(quantity(text, scale), Some(amount), "{text}");
    }
    assert_eq!(["", "-1", "1 Gi", "1GB", "inf", "NaN", "1e999"].map(|text| quantity(text, 1.0)), [None; 7]);
}

#[test]
fn mutated_quantities_never_panic() {
    preheat_testkit::fuzz(&["1.5Gi", "128M", "100000000"], 3000, |bytes| {
        quantity(&String::from_utf8_lossy(bytes), 1000.0).is_some()
    });
}
