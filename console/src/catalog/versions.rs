//! Keeps each function's backend, and that of the version before it, for `preheat rollback`.

use std::sync::Arc;

use preheat_backends::{Backend, Runtime};

use super::{Catalog, Contents};
use crate::FunctionSpec;
use crate::deployment::DeployedFunction;
use crate::error::{Error, Result};

/// A backend is reused while its function is unchanged, because creating one looks up its image.
#[derive(Clone)]
pub(super) struct Version {
    pub(super) declared: FunctionSpec,
    pub(super) backend: Arc<dyn Backend>,
}

pub(super) struct Versions {
    pub(super) current: Version,
    pub(super) previous: Option<Box<Version>>,
    /// The config file's version, while `current` serves in its place.
    pub(super) withdrawn: Option<Box<FunctionSpec>>,
    /// Whether this gateway owns the function.
    pub(super) is_ours: bool,
}

impl Catalog {
    /// Returns the versions of a function that is now `declared`.
    pub(super) fn update_versions(
        &self,
        earlier: Option<Versions>,
        mut declared: FunctionSpec,
        is_ours: bool,
    ) -> Versions {
        let new = |declared: FunctionSpec| Version {
            backend: self.backends.backend(&declared.name, &declared.runtime, &declared.release),
            declared,
        };
        let Some(Versions { current, previous, mut withdrawn, .. }) = earlier.filter(|one| one.is_ours == is_ours)
        else {
            return Versions { current: new(declared), previous: None, withdrawn: None, is_ours };
        };
        withdrawn.take_if(|withdrawn| withdrawn.version() != declared.version());
        if withdrawn.is_some() {
            (declared.runtime, declared.release) = (current.declared.runtime.clone(), current.declared.release.clone());
            Arc::make_mut(&mut declared.http).protocol = current.declared.http.protocol;
        }
        if current.declared.version() == declared.version() {
            return Versions { current: Version { declared, ..current }, previous, withdrawn, is_ours };
        }
        let previous = if self.has_failed(&declared.name) { previous } else { Some(current.into()) };
        Versions { current: new(declared), previous, withdrawn, is_ours }
    }

    /// Whether the pool has given up on the function's newest version, which is then not one to return to.
    pub(super) fn has_failed(&self, name: &str) -> bool {
        self.control.status(name).is_some_and(|status| status.pool.rollback.is_some())
    }

    /// Rolls a function over to its previous version. Returns whether that lasts beyond a restart of the gateway.
    pub(crate) async fn roll_back(self: Arc<Self>, name: String) -> Result<bool> {
        let mut contents = self.contents().await?;
        if contents.found.contains_key(&name) {
            return Err(Error::Conflict(format!("{name} is a Deployment; use `kubectl rollout undo`")));
        }
        let is_deployed = contents.in_config(&name).is_none() && contents.deployed.contains_key(&name);
        let target = if is_deployed { Some(self.store_previous_deployment(&mut contents, &name).await?) } else { None };
        let versions = contents.versions.get_mut(&*name);
        let Some(Versions { current, previous, withdrawn, .. }) = versions else {
            self.apply(&mut contents).await;
            return if is_deployed { Ok(true) } else { Err(Error::no_function(&name)) };
        };
        // The earlier backend knows the image that it ran, even if a later deployment has moved the tag.
        let is_target = |version: &Version| match &target {
            Some(target) => target.version() == version.declared.version(),
            None => !matches!(version.declared.runtime, Runtime::Container(_)),
        };
        match previous.as_deref_mut().filter(|version| is_target(version)) {
            Some(previous) => {
                std::mem::swap(current, previous);
                *withdrawn = (!is_deployed && withdrawn.is_none()).then(|| previous.declared.clone().into());
            }
            None if is_deployed => {}
            None if matches!(current.declared.runtime, Runtime::Container(_)) => {
                return Err(Error::Conflict(format!(
                    "{name} is a container that Preheat did not create, so it has no versions; recreate the \
                    container from the earlier image"
                )));
            }
            None => return Err(Error::Conflict(format!("this gateway has run no earlier version of {name}"))),
        }
        let lasts = withdrawn.is_none();
        self.apply(&mut contents).await;
        Ok(lasts)
    }

    async fn store_previous_deployment(&self, contents: &mut Contents, name: &str) -> Result<FunctionSpec> {
        let current = &contents.deployed[name];
        let (spec, deployed) =
            current.previous.clone().ok_or_else(|| Error::Conflict(format!("{name} has had no earlier version")))?;
        let deployment = serde_json::from_str(&spec).map_err(preheat_storage::Error::from)?;
        let (created, previous) = (current.created, Some(current.as_previous()));
        self.store_deployment(contents, DeployedFunction { deployment, created, deployed, previous }).await
    }
}
