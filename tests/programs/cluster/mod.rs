//! Tests on a real control plane with real pods, using Preheat's images and chart. `make test-cluster` runs them.

mod admission;
mod chart;
mod faults;
mod gateways;
mod helm;
mod keda;
mod keda_and_openfaas;
mod knative;
mod knative_settings;
mod kubectl;
mod namespaces;
mod nodes;
mod placement;
mod prometheus;
mod relay;
mod rollouts;
mod scaling;
