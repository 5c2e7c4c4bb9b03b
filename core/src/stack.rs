//! Orders functions by their `depends_on`.

use std::collections::{BTreeMap, HashSet};

/// The most functions in one chain of dependencies.
const MAX_DEPTH: usize = 32;

/// A function whose `depends_on` cannot be followed.
#[derive(Debug, PartialEq, Eq)]
pub struct BadDependency {
    /// The function's name.
    pub function: String,
    /// What is wrong.
    pub cause: String,
}

/// Takes each function's name and dependencies, and returns the names with every dependency before its dependants.
pub fn start_order<'a>(
    functions: impl IntoIterator<Item = (&'a str, &'a [String])>,
) -> Result<Vec<&'a str>, BadDependency> {
    let mut search = Search { graph: functions.into_iter().collect(), ..Search::default() };
    for name in Vec::from_iter(search.graph.keys().copied()) {
        search.visit(name)?;
    }
    Ok(search.order)
}

#[derive(Default)]
struct Search<'a> {
    graph: BTreeMap<&'a str, &'a [String]>,
    path: Vec<&'a str>,
    done: HashSet<&'a str>,
    order: Vec<&'a str>,
}

impl<'a> Search<'a> {
    fn visit(&mut self, name: &'a str) -> Result<(), BadDependency> {
        if self.done.contains(name) {
            return Ok(());
        }
        let error = |cause: String| Err(BadDependency { function: name.into(), cause });
        self.path.push(name);
        for dependency in self.graph[name] {
            if let Some(start) = self.path.iter().position(|earlier| earlier == dependency) {
                return error(format!("there is a circle: {} -> {dependency}", self.path[start..].join(" -> ")));
            } else if !self.graph.contains_key(dependency.as_str()) {
                return error(format!("there is no function {dependency:?}"));
            } else if self.path.len() >= MAX_DEPTH {
                return error(format!("expected a chain of at most {MAX_DEPTH} functions"));
            }
            self.visit(dependency)?;
        }
        self.path.pop();
        self.done.insert(name);
        self.order.push(name);
        Ok(())
    }
}

#[test]
fn dependencies_come_first_and_a_circle_or_an_unknown_name_is_refused() {
    let order = |edges: &[(&str, &str)]| {
        let graph = Vec::from_iter(
            edges.iter().map(|(name, needs)| (*name, Vec::from_iter(needs.split_whitespace().map(String::from)))),
        );
        let order = start_order(graph.iter().map(|(name, needs)| (*name, &needs[..])));
        order.map_or_else(|bad| format!("{}: {}", bad.function, bad.cause), |order| order.join(" "))
    };
    assert_eq!(order(&[("app", "db cache"), ("cache", "db"), ("db", ""), ("other", "db")]), "db cache app other");
    assert_eq!(order(&[("a", "b"), ("b", "c"), ("c", "b")]), "c: there is a circle: b -> c -> b");
    assert_eq!(order(&[("a", "a")]), "a: there is a circle: a -> a");
    assert_eq!(order(&[("a", "x")]), r#"a: there is no function "x""#);
}
