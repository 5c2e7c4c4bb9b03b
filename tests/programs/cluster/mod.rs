//! A real control plane with real pods, from our own images and chart. `make test-cluster` runs these inside one.

mod admission;
mod chart;
mod faults;
mod gateways;
mod helm;
mod keda_and_openfaas;
mod knative;
mod knative_settings;
mod kubectl;
mod namespaces;
mod placement;
mod prometheus;
mod relay;
mod rollouts;
mod scaling;
