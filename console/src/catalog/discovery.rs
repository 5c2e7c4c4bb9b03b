//! Makes functions of the containers that have `com.preheat.*` labels.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::sync::Arc;

use preheat_backends::{Container, ListedContainer, Runtime};
use preheat_cluster::PREFIX;
use preheat_gateway::HostName;

use super::Functions;
use crate::{Claims, FunctionSpec, ServingConfig, check_memory, deployment};

const MAX_NAME: usize = 63;

/// A container's labels, without their prefix.
pub(super) fn own_labels(container: &ListedContainer) -> BTreeMap<&str, &str> {
    container.labels.iter().filter_map(|(key, text)| Some((key.strip_prefix(PREFIX)?, text.trim()))).collect()
}

/// The name of a container's function if no label gives one: `PROJECT-SERVICE`, or else the container's own.
pub(super) fn default_name(container: &ListedContainer) -> String {
    let service = container.service().filter(|_| !container.is_replica());
    let name = service.map_or(container.name.clone(), |(project, service)| format!("{project}-{service}"));
    name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' }).take(MAX_NAME).collect()
}

/// Adds a function for each labelled container. A contested name or host goes to the oldest. A container with an
/// invalid label keeps the function that `earlier` returns for it, and is reported in `problems`.
pub(super) fn add_labelled(
    functions: &mut Functions,
    containers: &[ListedContainer],
    configured: &ServingConfig,
    earlier: impl Fn(&ListedContainer) -> Option<FunctionSpec>,
    problems: &mut Vec<String>,
) {
    let mut claims = Claims::default();
    functions.values().for_each(|function| _ = claims.take(function, &function.name, ""));
    for container in containers {
        let labels = own_labels(container);
        let is_off = |key: &str| labels.get(key).is_some_and(|text| text.eq_ignore_ascii_case("false"));
        if labels.is_empty() || is_off("enabled") || is_off("function") {
            continue;
        }
        let mut admit = |function: FunctionSpec| {
            let sized = functions.values().filter(|other| other.settings.memory_mb.is_some());
            check_memory(&configured.rules, [&function].into_iter().chain(sized)).map_err(|conflict| conflict.cause)?;
            claims.take(&function, &function.name, "labels").map_err(|conflict| conflict.cause)?;
            functions.insert(function.name.clone(), function);
            Ok::<_, String>(())
        };
        if let Err(cause) = read(container, &labels, configured).and_then(&mut admit) {
            let is_kept = earlier(container).is_some_and(|function| admit(function).is_ok());
            let outcome = if is_kept { "keeps its previous settings" } else { "is not served" };
            // The cause may quote a label's key, and goes to a terminal.
            problems.push(format!(
                "The container {} {outcome}: {}",
                container.name,
                cause.replace(char::is_control, " ")
            ));
        }
    }
}

fn read(
    container: &ListedContainer,
    labels: &BTreeMap<&str, &str>,
    configured: &ServingConfig,
) -> Result<FunctionSpec, String> {
    if container.is_replica() {
        return Err("only the first replica of a Compose service is a function".into());
    }
    let (mut settings, mut http) = (configured.default_settings.clone(), configured.default_http.clone());
    let (mut name, mut port) = (default_name(container), None);
    settings.depends_on.clear();
    for (&key, &text) in labels {
        let is_true = text.is_empty() || text.eq_ignore_ascii_case("true");
        let set = match key {
            "enabled" | "function" if is_true => Ok(()),
            "enabled" => Err("expected true or false".into()),
            "function" => preheat_core::check_name(text).map(|()| text.clone_into(&mut name)),
            "port" => {
                text.parse::<NonZeroU16>().map(|own| port = Some(own.get())).map_err(|_| "expected 1 to 65535".into())
            }
            "min" | "max" if text.parse().is_ok_and(|count: u32| count > 1) => {
                Err("expected at most 1, since a container is one instance".into())
            }
            _ => deployment::set_with_routes(key, text, &mut settings, &mut http),
        };
        set.map_err(|cause| format!("the label {PREFIX}{key}: {cause}"))?;
    }
    // An image can bring labels of its own, and must not capture the address at which the admin's password is sent.
    let is_gateways =
        |host: &&HostName| host.name() == "localhost" || host.name().replace('*', "0").parse::<IpAddr>().is_ok();
    if let Some(host) = http.hosts.iter().find(is_gateways) {
        return Err(format!(
            "the label {PREFIX}hosts: expected a name of the app's own, such as app.localhost, found {host}"
        ));
    }
    FunctionSpec::limit_to_one_instance(&mut settings);
    settings.check().map_err(|(key, expected)| format!("the label {PREFIX}{key}: {expected}"))?;
    let runtime = Runtime::Container(Container { name: container.name.clone(), port, is_implied: false });
    Ok(FunctionSpec { name: name.into(), settings, http: Arc::new(http), runtime, release: String::new() })
}
