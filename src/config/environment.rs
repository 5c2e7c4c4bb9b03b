//! Settings from the environment: `PREHEAT_SCALER__MODE=shadow` stands for `mode = "shadow"` in `[scaler]`.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// The top-level config keys. Only these are read, because unrelated variables share the `PREHEAT_` prefix, such as
/// those that Kubernetes creates for a Service named `preheat-gateway`.
const TOP_LEVEL: [&str; 25] = [
    "access_log",
    "admin_listen",
    "async",
    "database",
    "defaults",
    "docker",
    "floors",
    "functions",
    "keda",
    "knative",
    "kubernetes",
    "limits",
    "listen",
    "log_format",
    "memory_limit_mb",
    "openfaas",
    "placer",
    "prometheus",
    "recording",
    "scaler",
    "state_folder",
    "time_zone",
    "tls",
    "trusted_proxies",
    "warm_budget_mb",
];

pub(super) struct Override {
    pub(super) variable: String,
    key: Vec<String>,
    value: String,
}

/// Returns the correct name for a variable that has one `_` instead of two between a table and its key. Such a variable
/// would otherwise be ignored.
pub(super) fn suggest_spelling(variable: &str) -> Option<String> {
    let lower = variable.strip_prefix("PREHEAT_")?.to_ascii_lowercase();
    let (table, key) =
        lower.split_once('_').filter(|(table, key)| TOP_LEVEL.contains(table) && !key.starts_with('_'))?;
    let schema = super::schema();
    let reference = schema["properties"][table].to_string();
    let definition = reference.split("#/definitions/").nth(1)?.split('"').next()?;
    schema["definitions"][definition]["properties"]
        .get(key)
        .map(|_| format!("PREHEAT_{table}__{key}").to_ascii_uppercase())
}

impl Override {
    /// Returns `None` if the variable is not a setting or is empty.
    pub(super) fn of(variable: String, value: String) -> Option<Self> {
        let mut key: Vec<String> = Vec::new();
        for part in variable.strip_prefix("PREHEAT_")?.split("__") {
            let names_a_variable = key.last().is_some_and(|table| table == "env" || table == "secret_env");
            key.push(if names_a_variable { part.into() } else { part.to_ascii_lowercase() });
        }
        (TOP_LEVEL.contains(&&*key[0]) && !value.is_empty()).then_some(Self { variable, key, value })
    }

    /// Whether this override sets the key with this dotted path, or a table or list that contains the key.
    pub(super) fn sets(&self, path: &str) -> bool {
        let own = self.key.join(".");
        path == own || path.strip_prefix(&own).is_some_and(|rest| rest.starts_with(['.', '[']))
    }

    /// Inserts the value into the document. The value is parsed as TOML if possible, and is otherwise a string.
    pub(super) fn apply<'a>(&'a self, mut table: &mut DeTable<'a>) {
        fn unspanned<T>(value: T) -> Spanned<T> {
            Spanned::new(0..0, value)
        }
        let Some((last, tables)) = self.key.split_last() else { return };
        for name in tables {
            let entry = table.entry(unspanned(name.into())).or_insert(unspanned(DeValue::Table(DeTable::new())));
            let DeValue::Table(inner) = entry.get_mut() else { return };
            table = inner;
        }
        let is_text = tables.last().is_some_and(|table| table == "env");
        let parsed = DeValue::parse(&self.value).ok().filter(|value| !is_text && !value.get_ref().is_datetime());
        table.insert(unspanned(last.into()), parsed.unwrap_or(unspanned(DeValue::String((&self.value).into()))));
    }
}

#[test]
fn every_key_of_the_file_can_be_set() {
    let schema = super::schema();
    assert_eq!(Vec::from_iter(schema["properties"].as_object().unwrap().keys()), TOP_LEVEL);
}
