//! Where demand comes from. Every source yields the same demand records, so the planner cannot tell them apart.

pub(crate) mod database;
pub(crate) mod prometheus;
