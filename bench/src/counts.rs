//! Writes counts for people to read.

/// Returns `count` with commas between its thousands.
pub(crate) fn grouped(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}
