//! Checks that functions can run side by side under the memory limits.

use std::collections::HashSet;

use preheat_backends::Runtime;
use preheat_core::{Settings, check_fit};
use preheat_gateway::GatewayConfig;

use crate::FunctionSpec;

/// A function that cannot run under the memory limits.
pub struct MemoryConflict {
    /// The function's name.
    pub function: String,
    /// The key to change.
    pub key: &'static str,
    /// A sentence that says what is wrong.
    pub cause: String,
}

/// Checks that each function names a limit if there are several, declares its memory, and can fit.
pub fn check_memory<'a>(
    rules: &GatewayConfig,
    functions: impl Iterator<Item = &'a FunctionSpec> + Clone,
) -> Result<(), MemoryConflict> {
    let limits = &rules.memory_limits;
    // Something else runs a `url`, so its memory is not ours to count.
    let functions = functions.filter(|function| !matches!(function.runtime, Runtime::Remote(_)));
    let device_of = |function: &'a FunctionSpec| function.settings.device.as_deref().unwrap_or_default();
    for function in functions.clone() {
        if !limits.contains_key(device_of(function)) && (!limits.is_empty() || function.settings.device.is_some()) {
            let names = Vec::from_iter(limits.keys().filter(|name| !name.is_empty()).map(String::as_str)).join(", ");
            let cause = match &*names {
                "" => "expected a table in `memory_limit_mb` that names this device, such as { gpu0 = 24000 }".into(),
                names => format!("expected one of the devices in `memory_limit_mb`: {names}"),
            };
            return Err(MemoryConflict { function: function.name.to_string(), key: "device", cause });
        }
    }
    let dependencies: HashSet<_> =
        functions.clone().flat_map(|one| &one.settings.depends_on).map(String::as_str).collect();
    for (device, &limit_mb) in limits {
        let on_device =
            Vec::from_iter(functions.clone().filter(|function| device_of(function) == device).map(|function| {
                let is_dependency = dependencies.contains(&*function.name);
                (&*function.name, Settings { is_dependency, ..function.settings.clone() })
            }));
        check_fit(limit_mb, on_device.iter().map(|(name, settings)| (*name, settings))).map_err(
            |(function, cause)| MemoryConflict {
                function: function.into(),
                key: "memory_mb",
                cause: format!("{function} {cause}"),
            },
        )?;
    }
    Ok(())
}
