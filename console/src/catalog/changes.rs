//! What the API changes: first in the database, and then in the gateway.

use std::sync::Arc;
use std::time::SystemTime;

use axum::http::Method;
use preheat_backends::{Runtime, Secret};
use preheat_core::Time;
use preheat_storage::StoredDeployment;

use super::{Catalog, Contents, Deployed};
use crate::deployment::Deployment;
use crate::error::{Error, Result};

const MOST_DEPLOYMENTS: usize = 10_000;
const MOST_SECRETS: usize = 1000;

/// Whether a change is an update or makes something new.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Existing {
    Required,
    Refused,
}

impl Catalog {
    pub(crate) async fn deploy(self: Arc<Self>, deployment: Deployment, existing: Existing) -> Result<()> {
        let mut contents = self.contents().await?;
        let (name, now) = (deployment.service.clone(), Time::from(SystemTime::now()));
        refuse_if_configured(&contents, &name)?;
        let created = contents.deployed.get(&name).map(|earlier| earlier.created);
        existing.check(created.is_some(), "function", &name)?;
        if created.is_none() && contents.deployed.len() >= MOST_DEPLOYMENTS {
            return Err(Error::Invalid(format!("at most {MOST_DEPLOYMENTS} functions can be deployed")));
        }
        let deployed = Deployed { deployment, created: created.unwrap_or(now), deployed: now };
        let declared = contents.declare(&deployed)?;

        let spec = serde_json::json!(deployed.deployment).to_string();
        let stored = StoredDeployment { function: name.clone(), spec, created: deployed.created, deployed: now };
        contents.note(self.store.put_deployment(&stored).await)?;
        // The same tag may stand for a new image.
        if let Runtime::Image(image) = &declared.runtime {
            self.backends.pull_again(&image.name);
        }
        contents.deployed.insert(name, deployed);
        self.apply(&mut contents).await;
        Ok(())
    }

    pub(crate) async fn remove(self: Arc<Self>, name: String) -> Result<()> {
        let mut contents = self.contents().await?;
        if !contents.deployed.contains_key(&name) {
            return refuse_if_configured(&contents, &name).and(Err(Error::no_function(&name)));
        }
        contents.note(self.store.remove_deployment(&name).await)?;
        contents.deployed.remove(&name);
        self.apply(&mut contents).await;
        Ok(())
    }

    /// The functions that use it are rolled over to the new value.
    pub(crate) async fn put_secret(self: Arc<Self>, name: String, secret: Secret, existing: Existing) -> Result<()> {
        let mut contents = self.contents().await?;
        existing.check(contents.secrets.contains_key(&name), "secret", &name)?;
        if existing == Existing::Refused && contents.secrets.len() >= MOST_SECRETS {
            return Err(Error::Invalid(format!("at most {MOST_SECRETS} secrets can be stored")));
        }
        let sealed = self.vault.as_ref().and_then(|vault| vault.seal(&name, &secret));
        let sealed = sealed.ok_or_else(|| Error::Unavailable("there is no key to encrypt it with".into()))?;
        contents.note(self.store.put_secret(&name, &sealed).await)?;
        contents.secrets.insert(name, Some(secret));
        self.apply(&mut contents).await;
        Ok(())
    }

    pub(crate) async fn remove_secret(self: Arc<Self>, name: String) -> Result<()> {
        let mut contents = self.contents().await?;
        Existing::Required.check(contents.secrets.contains_key(&name), "secret", &name)?;
        if let Some((user, _)) =
            contents.deployed.iter().find(|(_, deployed)| deployed.deployment.secrets.contains(&name))
        {
            return Err(Error::Conflict(format!("the function {user} uses it, and could not start without it")));
        }
        contents.note(self.store.remove_secret(&name).await)?;
        contents.secrets.remove(&name);
        Ok(())
    }
}

impl Existing {
    pub(crate) fn for_method(method: &Method) -> Self {
        if method == Method::PUT { Self::Required } else { Self::Refused }
    }

    fn check(self, exists: bool, kind: &str, name: &str) -> Result<()> {
        match (self, exists) {
            (Self::Required, false) => Err(Error::Missing(format!("there is no {kind} {name:.80?}"))),
            (Self::Refused, true) => Err(Error::Conflict(format!("the {kind} {name} exists already"))),
            _ => Ok(()),
        }
    }
}

impl Contents {
    fn note(&mut self, written: preheat_storage::Result<()>) -> Result<()> {
        self.is_in_doubt |= written.is_err();
        Ok(written?)
    }
}

fn refuse_if_configured(contents: &Contents, name: &str) -> Result<()> {
    match contents.in_config(name) {
        Some(_) => Err(Error::Conflict(format!("{name} comes from the config file, and can be changed only there"))),
        None => Ok(()),
    }
}
