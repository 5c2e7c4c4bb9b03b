//! Applies the API's changes, first to the database or the cluster, and then to the gateway.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use preheat_backends::{Runtime, Secret};
use preheat_core::{Time, quoted};
use preheat_storage::StoredDeployment;
use tokio::time::{sleep, timeout};

use super::{Catalog, Contents, ServingConfig};
use crate::FunctionSpec;
use crate::deployment::{DeployedFunction, Deployment, WriteMode};
use crate::error::{Error, Result};

const MAX_DEPLOYMENTS: usize = 10_000;
const MAX_SECRETS: usize = 1000;
const WATCH_TIMEOUT: Duration = Duration::from_secs(5);

impl Catalog {
    pub(crate) async fn deploy(self: Arc<Self>, deployment: Deployment, mode: WriteMode) -> Result<()> {
        let mut contents = self.contents().await?;
        let (name, now) = (deployment.service.clone(), Time::from(SystemTime::now()));
        refuse_if_from_elsewhere(&contents, &name)?;
        let created =
            contents.all_deployed().find(|earlier| earlier.deployment.service == name).map(|earlier| earlier.created);
        if created.is_none() && contents.all_deployed().count() >= MAX_DEPLOYMENTS {
            return Err(Error::Invalid(format!("at most {MAX_DEPLOYMENTS} functions can be deployed")));
        }
        if let Some(cluster) = &self.cluster {
            let configured = ServingConfig { functions: Vec::new(), ..contents.configured.clone() };
            drop(contents);
            cluster.deploy(&deployment, mode, &configured).await?;
            self.wait_until(|contents| contents.all_deployed().any(|found| found.deployment == deployment)).await;
            return Ok(());
        }
        mode.check(created.is_some(), "function", &name)?;
        let previous = contents.deployed.get(&name).and_then(|earlier| match self.has_failed(&name) {
            true => earlier.previous.clone(),
            false => Some(earlier.as_previous()),
        });
        let deployed = DeployedFunction { deployment, created: created.unwrap_or(now), deployed: now, previous };
        let declared = self.store_deployment(&mut contents, deployed).await?;
        // The same tag may now refer to a new image.
        if let Runtime::Image(image) = &declared.runtime {
            self.backends.refresh_image(&image.name);
        }
        self.apply(&mut contents).await;
        Ok(())
    }

    /// Checks a deployment, stores it and adds it to the contents. The caller must then apply them.
    pub(super) async fn store_deployment(
        &self,
        contents: &mut Contents,
        new: DeployedFunction,
    ) -> Result<FunctionSpec> {
        let declared = contents.to_spec(&new)?;
        contents.check(&declared)?;
        let stored = StoredDeployment {
            function: new.deployment.service.clone(),
            spec: serde_json::json!(new.deployment).to_string(),
            created: new.created,
            deployed: new.deployed,
            previous: new.previous.clone(),
        };
        contents.check_write(self.store.put_deployment(&stored).await)?;
        contents.deployed.insert(stored.function, new);
        Ok(declared)
    }

    pub(crate) async fn remove(self: Arc<Self>, name: String) -> Result<()> {
        let mut contents = self.contents().await?;
        if let Some(cluster) = &self.cluster {
            refuse_if_from_elsewhere(&contents, &name)?;
            drop(contents);
            cluster.remove(&name).await?;
            self.wait_until(|contents| !contents.found.contains_key(&name)).await;
            return Ok(());
        }
        if !contents.deployed.contains_key(&name) {
            return refuse_if_from_elsewhere(&contents, &name).and(Err(Error::no_function(&name)));
        }
        if let Some(dependant) = contents.served().find(|function| function.settings.depends_on.contains(&name)) {
            return Err(Error::Conflict(format!(
                "{} depends on {name}, and could not start without it",
                dependant.name
            )));
        }
        contents.check_write(self.store.remove_deployment(&name).await)?;
        contents.deployed.remove(&name);
        self.apply(&mut contents).await;
        Ok(())
    }

    /// Stores a secret, and rolls the functions that use it over to the new value.
    pub(crate) async fn put_secret(self: Arc<Self>, name: String, secret: Secret, mode: WriteMode) -> Result<()> {
        if let Some(cluster) = &self.cluster {
            return cluster.put_secret(&name, &secret, mode).await;
        }
        let mut contents = self.contents().await?;
        mode.check(contents.secrets.contains_key(&name), "secret", &name)?;
        if mode == WriteMode::Create && contents.secrets.len() >= MAX_SECRETS {
            return Err(Error::Invalid(format!("at most {MAX_SECRETS} secrets can be stored")));
        }
        let sealed = self.cipher.as_ref().and_then(|cipher| cipher.seal(&name, secret.expose().to_vec()));
        let sealed = sealed
            .ok_or_else(|| Error::Unavailable("there is no key in `state_folder` to encrypt the secret with".into()))?;
        contents.check_write(self.store.put_secret(&name, &sealed).await)?;
        contents.secrets.insert(name, Some(secret));
        self.apply(&mut contents).await;
        Ok(())
    }

    pub(crate) async fn remove_secret(self: Arc<Self>, name: String) -> Result<()> {
        let mut contents = self.contents().await?;
        if let Some(user) =
            contents.all_deployed().map(|user| &user.deployment).find(|user| user.secrets.contains(&name))
        {
            return Err(Error::Conflict(format!(
                "the function {} uses this secret, and could not start without it",
                user.service
            )));
        }
        if let Some(cluster) = &self.cluster {
            drop(contents);
            return cluster.remove_secret(&name).await;
        }
        WriteMode::Update.check(contents.secrets.contains_key(&name), "secret", &name)?;
        contents.check_write(self.store.remove_secret(&name).await)?;
        contents.secrets.remove(&name);
        Ok(())
    }

    pub(crate) async fn secret_names(&self) -> Result<Vec<String>> {
        match &self.cluster {
            Some(cluster) => Ok(cluster.secrets().await?.into_keys().collect()),
            None => Ok(self.contents().await?.secrets.keys().cloned().collect()),
        }
    }

    /// Waits until the watch has seen a change, so that the client can use the change at once. A timeout is not an
    /// error, because the API server has already accepted the change.
    async fn wait_until(&self, condition: impl Fn(&Contents) -> bool) {
        let waiting = async {
            while !condition(&*self.contents.lock().await) {
                sleep(Duration::from_millis(20)).await;
            }
        };
        let _ = timeout(WATCH_TIMEOUT, waiting).await;
    }
}

impl WriteMode {
    pub(crate) fn check(self, exists: bool, kind: &str, name: &str) -> Result<()> {
        match (self, exists) {
            (Self::Update, false) => Err(Error::Missing(format!("there is no {kind} {}", quoted(name)))),
            (Self::Create, true) => Err(Error::Conflict(format!("the {kind} {name} already exists"))),
            _ => Ok(()),
        }
    }
}

impl Contents {
    fn check_write(&mut self, written: preheat_storage::Result<()>) -> Result<()> {
        self.is_in_doubt |= written.is_err();
        Ok(written?)
    }
}

fn refuse_if_from_elsewhere(contents: &Contents, name: &str) -> Result<()> {
    let is_annotated = contents.found.get(name).is_some_and(|found| found.deployed.is_none());
    let source = match contents.in_config(name) {
        Some(_) => "the config file",
        None if is_annotated => "a Deployment's annotations",
        None if !contents.deployed.contains_key(name)
            && contents
                .served()
                .any(|function| *function.name == *name && matches!(function.runtime, Runtime::Container(_))) =>
        {
            "a container's labels"
        }
        None => return Ok(()),
    };
    Err(Error::Conflict(format!("{name} comes from {source}, and can be changed only there")))
}
