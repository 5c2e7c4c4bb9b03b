//! Keeps two functions from having the same name, host, model or container.

use std::collections::HashMap;

use preheat_backends::Runtime;
use preheat_core::Floor;

use crate::FunctionSpec;

/// What the functions so far have taken.
#[derive(Default)]
pub struct Claims(HashMap<(&'static str, String), Claim>);

struct Claim {
    owner: String,
    /// The group whose functions may have this too.
    shared_in: Option<String>,
}

/// Something that a function asks for, but another one has.
pub struct Conflict {
    /// The key that asks for it.
    pub key: &'static str,
    /// A sentence that says what is wrong.
    pub cause: String,
}

impl Claims {
    /// Takes all that a function asks for, or nothing. `owner` is what messages call the function. Only functions in
    /// the same `group` may divide a host, by path or by `weight`.
    pub fn take(&mut self, function: &FunctionSpec, owner: &str, group: &str) -> Result<(), Conflict> {
        let FunctionSpec { name, settings, http, runtime, .. } = function;
        let container = if let Runtime::Container(container) = runtime { Some(container.name.clone()) } else { None };
        let floor = settings.floor.iter().map(|(Floor::Knative(service) | Floor::OpenFaas(service))| service.clone());
        let wanted = (http.hosts.iter().map(|host| ("hosts", host.to_string())))
            .chain(http.models.iter().map(|model| ("models", model.clone())))
            .chain(container.map(|container| ("container", container)))
            .chain(floor.map(|service| ("floor", service)))
            .chain([("function", name.to_string())]);
        let wanted = Vec::from_iter(wanted);
        let sites = Vec::from_iter(http.hosts.iter().map(|host| ("site", host.name().to_owned())));
        for site in &sites {
            if let Some(claim) = self.0.get(site).filter(|claim| claim.shared_in.as_deref() != Some(group)) {
                return Err(Conflict {
                    key: "hosts",
                    cause: format!("the host {} already belongs to {}", site.1, claim.owner),
                });
            }
        }
        let shared_in = |key: &str| (key == "hosts" && http.weight.is_some()).then(|| group.to_owned());
        for one @ (key, value) in &wanted {
            if let Some(claim) =
                self.0.get(one).filter(|claim| claim.shared_in.is_none() || claim.shared_in != shared_in(key))
            {
                let (noun, hint) = match *key {
                    "hosts" if claim.shared_in.is_none() || http.weight.is_none() => {
                        ("host", "; to split it, give each a `weight`")
                    }
                    "hosts" => ("host", ""),
                    "models" => ("model", ""),
                    "function" => ("name", ""),
                    "floor" => ("service", ""),
                    other => (other, ""),
                };
                return Err(Conflict {
                    key,
                    cause: format!("the {noun} {value} already belongs to {}{hint}", claim.owner),
                });
            }
        }
        self.0.extend(
            wanted.into_iter().map(|one| (one.clone(), Claim { owner: owner.into(), shared_in: shared_in(one.0) })),
        );
        for site in sites {
            self.0.entry(site).or_insert_with(|| Claim { owner: owner.into(), shared_in: Some(group.into()) });
        }
        Ok(())
    }
}
