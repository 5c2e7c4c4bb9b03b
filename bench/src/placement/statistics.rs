//! Confidence intervals and Welch's test, over the runs of several seeds.

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

pub(super) fn mean(values: &[f64]) -> f64 {
    values.mean()
}

/// Returns half the width of the mean's 95% confidence interval, or 0 for a single run.
pub(super) fn margin(values: &[f64]) -> f64 {
    let distribution = StudentsT::new(0.0, 1.0, values.len() as f64 - 1.0);
    distribution.map_or(0.0, |distribution| distribution.inverse_cdf(0.975) * squared_error(values).sqrt())
}

/// Returns the two-sided p-value of Welch's test, or `None` if there is only one run or no variance.
pub(super) fn welch(one: &[f64], other: &[f64]) -> Option<f64> {
    let variance = squared_error(one) + squared_error(other);
    let part = |values: &[f64]| squared_error(values).powi(2) / (values.len() as f64 - 1.0);
    let distribution = StudentsT::new(0.0, 1.0, variance.powi(2) / (part(one) + part(other))).ok()?;
    Some(2.0 * distribution.sf((mean(one) - mean(other)).abs() / variance.sqrt()))
}

fn squared_error(values: &[f64]) -> f64 {
    values.variance() / values.len() as f64
}

#[test]
fn margin_and_p_value_match_published_t_tables() {
    // The standard error is √0.5, and t is 2.776 at 4 degrees of freedom.
    let values = [1.0, 2.0, 3.0, 4.0, 5.0];
    assert!((margin(&values) - 2.776 * 0.5_f64.sqrt()).abs() < 1e-3);
    // The difference has a standard error of 1, and t is 2.306 at 8 degrees of freedom.
    assert!((welch(&values, &values.map(|value| value + 2.306)).unwrap() - 0.05).abs() < 1e-4);
    assert_eq!((margin(&[1.0]), welch(&[1.0], &[2.0]), welch(&[1.0; 2], &[1.0; 2])), (0.0, None, None));
}
