//! A real control plane with real pods, from our own images and chart. `make test-cluster` runs these inside one.

mod faults;
mod gateways;
mod helm;
mod keda_and_openfaas;
mod knative;
mod kubectl;
mod placement;
mod prometheus;
mod relay;
mod scaling;
