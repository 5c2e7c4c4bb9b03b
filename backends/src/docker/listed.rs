//! A container as the engine lists it, and what Compose's labels say about it.

use std::collections::HashMap;

use bollard::models::{ContainerSummary, ContainerSummaryStateEnum};

pub(super) const OWNER_LABEL: &str = "preheat.owner";

/// A container that the engine has, running or not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListedContainer {
    /// The container's name.
    pub name: String,
    /// Its labels, including those of its image.
    pub labels: HashMap<String, String>,
    /// When it was created, in seconds since 1970.
    pub created: i64,
    pub(super) is_running: bool,
    pub(super) is_paused: bool,
}

impl ListedContainer {
    pub(super) fn of(container: ContainerSummary) -> Option<Self> {
        // The names with more slashes are the aliases that linked containers use.
        let name = container.names?.into_iter().min_by_key(|name| name.matches('/').count())?;
        Some(Self {
            name: name.trim_start_matches('/').to_owned(),
            labels: container.labels.unwrap_or_default(),
            created: container.created.unwrap_or_default(),
            is_running: container.state == Some(ContainerSummaryStateEnum::RUNNING),
            is_paused: container.state == Some(ContainerSummaryStateEnum::PAUSED),
        })
    }

    fn compose_label(&self, key: &str) -> Option<&str> {
        self.labels.get(&format!("com.docker.compose.{key}")).map(String::as_str)
    }

    /// The Compose project and service that the container belongs to.
    pub fn service(&self) -> Option<(&str, &str)> {
        self.compose_label("project").zip(self.compose_label("service"))
    }

    /// Whether the container is a further replica of its Compose service.
    pub fn is_replica(&self) -> bool {
        self.compose_label("container-number").is_some_and(|number| number != "1")
    }

    /// Whether the container is short-lived, because `docker compose run` made it, or a gateway did from an image.
    pub(super) fn is_temporary(&self) -> bool {
        let is_one_off = self.compose_label("oneoff").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        is_one_off || self.labels.contains_key(OWNER_LABEL)
    }

    /// The services of its project that the container depends on, each with whether it is a job that runs to its end.
    /// Compose writes them as `SERVICE:CONDITION:RESTART`, and its older releases only as `SERVICE`.
    pub fn depends_on(&self) -> impl Iterator<Item = (&str, bool)> {
        let entries = self.compose_label("depends_on").unwrap_or_default().split(',');
        entries.filter(|entry| !entry.is_empty()).map(|entry| {
            let mut parts = entry.split(':');
            (parts.next().unwrap_or_default(), parts.next() == Some("service_completed_successfully"))
        })
    }

    /// Whether the container's label names `other` as a dependency.
    pub fn names(&self, other: &Self) -> bool {
        let Some(((project, _), (others_project, service))) = self.service().zip(other.service()) else { return false };
        project == others_project && self.depends_on().any(|(needed, _)| needed == service)
    }
}
