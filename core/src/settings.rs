//! What a user can set per function, whatever runs it.

use serde::{Deserialize, Serialize};

use crate::{PolicySpec, Span};

/// The limits and preferences of one function. Stored as JSON, so new fields need defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// What sizes the pool.
    pub policy: PolicySpec,
    /// Calls that one instance serves at a time; 0 is unlimited.
    pub concurrency: u32,
    /// Instances that are always kept.
    pub min: u32,
    /// Instances that may exist at once, those on their way out included.
    pub max: u32,
    /// How long an unused instance is kept while there is no plan.
    pub idle: Span,
    /// How long an unused instance above the plan is kept. By default, its own start time.
    pub linger: Option<Span>,
    /// Calls that may wait at once.
    pub queue: u32,
    /// How long a call may wait behind other calls.
    pub queue_timeout: Span,
    /// How long an instance may take to become ready.
    pub start_timeout: Span,
    /// How long an instance may take from dispatch to its response's headers.
    pub response_timeout: Span,
    /// How long a retiring instance may take to finish its calls.
    pub drain_timeout: Span,
    /// The memory that an instance is priced at.
    pub memory_mb: u32,
    /// A call that waits longer than this for an instance is late.
    pub slo: Span,
    /// Dollars that a late call is worth. By default this slides with how busy the function is.
    pub late_cost: Option<f64>,
    /// Dollars that a start costs besides its idle time: the load that it puts on the cluster.
    pub start_cost: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: PolicySpec::HprlCas,
            concurrency: 1,
            min: 0,
            max: 20,
            idle: Span::MINUTE * 10,
            linger: None,
            queue: 1000,
            queue_timeout: Span::MINUTE,
            start_timeout: Span::MINUTE,
            response_timeout: Span::MINUTE * 5,
            drain_timeout: Span::from_secs(30),
            memory_mb: 256,
            slo: Span::SECOND,
            late_cost: None,
            start_cost: 0.0,
        }
    }
}

impl Settings {
    /// What utilisation is a share of. For unlimited concurrency it is the 100 that Knative assumes.
    pub(crate) fn nominal_concurrency(&self) -> u32 {
        if self.concurrency == 0 { 100 } else { self.concurrency }
    }

    /// Instances that it takes to serve this many calls at once.
    pub fn instances_for(&self, calls: u32) -> u32 {
        match self.concurrency {
            0 => calls.min(1),
            1 => calls,
            limit => calls.div_ceil(limit),
        }
    }
}
