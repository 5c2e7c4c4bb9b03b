//! Tests of the placer behind a real kube-scheduler, with agents and an aggregator.

mod chart;
mod extender;
mod fake_nodes;
mod federation;
mod programs;
