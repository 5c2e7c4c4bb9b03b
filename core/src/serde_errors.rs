//! Makes serde's errors readable for users.

/// Replaces the Rust type names in a serde error, which mean little to a user.
pub fn simplify_serde_error(message: &str) -> String {
    [
        ("expected u32", "expected a whole number from 0 to 4294967295"),
        ("expected a nonzero u16", "expected a port from 1 to 65535"),
        ("expected a nonzero u32", "expected a whole number above 0"),
        ("expected a nonzero u64", "expected a whole number above 0"),
        ("expected i32", "expected a whole number"),
        ("expected u64", "expected a whole number, 0 or more"),
        ("expected f32", "expected a number"),
        ("expected f64", "expected a number"),
        ("expected a sequence", r#"expected a list, such as ["one", "two"]"#),
        ("expected a map", "expected a table"),
        ("unknown field", "unknown key"),
    ]
    .iter()
    .fold(message.to_owned(), |message, (jargon, plain)| message.replace(jargon, plain))
}
