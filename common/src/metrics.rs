//! Renders metrics for Prometheus.

use metrics_exporter_prometheus::PrometheusBuilder;

/// Returns the text of a scrape, with whatever `record` sets through the macros of the `metrics` crate.
///
/// Each scrape has a recorder of its own, since a recorder cannot forget the series of a service that has gone.
pub fn render(record: impl FnOnce()) -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, record);
    recorder.handle().render()
}
