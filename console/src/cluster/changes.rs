//! Applies the API's changes to a cluster. Only objects that the API created are touched.

use std::time::SystemTime;

use k8s_openapi::ByteString;
use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use preheat_backends::{Runtime, Secret};
use preheat_cluster::{Cluster, Key, Object, PREFIX, ResourceExt};

use super::InCluster;
use super::manifest::{self, SPEC_KEY};
use crate::ServingConfig;
use crate::deployment::{Deployment, Secrets, WriteMode};
use crate::error::{Error, Result};

const SECRET_LABEL: &str = "com.preheat.secret";
/// How often an update is tried. The replica count may change between our read and our write.
const ATTEMPTS: u32 = 4;

impl InCluster {
    fn deploy_target(&self) -> Result<(Cluster, &str)> {
        let unset = || Error::Invalid("this gateway may not deploy: set `kubernetes.deploy_to` to a namespace".into());
        let namespace = self.deploy_to.as_deref().ok_or_else(unset)?;
        Ok((self.kubernetes.cluster().within(namespace), namespace))
    }

    /// Returns the object with this name. Fails if the object was not created over the API.
    async fn get_managed<K: Object>(&self, name: &str) -> Result<Option<K>> {
        let (cluster, namespace) = self.deploy_target()?;
        let is_ours = |object: &K| {
            object.labels().contains_key(SECRET_LABEL)
                || object.annotations().contains_key(&format!("{PREFIX}{SPEC_KEY}"))
        };
        match cluster.get(&Key::new(namespace, name)).await? {
            Some(object) if !is_ours(&object) => {
                Err(Error::Conflict(format!("{} was not created through this API", object.key())))
            }
            found => Ok(found),
        }
    }

    pub(crate) async fn deploy(&self, sent: &Deployment, mode: WriteMode, configured: &ServingConfig) -> Result<()> {
        let (cluster, namespace) = self.deploy_target()?;
        let declared = sent.to_spec(configured, &self.secrets().await?, SystemTime::now().into())?;
        if declared.settings.park.is_on() {
            return Err(Error::Invalid(preheat_core::Park::NOT_IN_CLUSTER.into()));
        }
        if !declared.settings.depends_on.is_empty() {
            return Err(Error::Invalid(super::DEPENDS_ON_NOT_IN_CLUSTER.into()));
        }
        let Runtime::Image(image) = &declared.runtime else { return Err(Error::Invalid("expected an image".into())) };
        let mut wanted = manifest::deployment(sent, image, &declared.settings, &declared.release)?;
        // Restrict the pod only if PodSecurity requires it, since many images need their own user. A dry run also
        // detects a cluster-wide default.
        let trial = cluster.dry_run(namespace, &manifest::pod(&wanted)).await;
        if trial.is_err_and(|refusal| refusal.to_string().contains("violates PodSecurity")) {
            manifest::restrict(&mut wanted);
        }
        let mut attempts = 1..ATTEMPTS;
        let made = loop {
            let earlier = self.get_managed::<apps::Deployment>(&sent.service).await?;
            mode.check(earlier.is_some(), "function", &sent.service)?;
            if let Some(earlier) = earlier {
                wanted.metadata.resource_version = earlier.metadata.resource_version;
                wanted.spec.get_or_insert_default().replicas = earlier.spec.and_then(|spec| spec.replicas);
            }
            match cluster.put(namespace, &wanted).await {
                Err(error) if error.status == Some(409) && attempts.next().is_some() => {}
                made => break made?,
            }
        };
        match cluster.put(namespace, &manifest::service(&made)).await {
            Err(error) if error.status != Some(409) => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub(crate) async fn remove(&self, name: &str) -> Result<()> {
        let found =
            if preheat_cluster::is_dns_label(name) { self.get_managed::<apps::Deployment>(name).await? } else { None };
        Ok(self
            .deploy_target()?
            .0
            .delete::<apps::Deployment>(&found.ok_or_else(|| Error::no_function(name))?.key())
            .await?)
    }

    /// Lists the secrets, with empty values.
    pub(crate) async fn secrets(&self) -> Result<Secrets> {
        let found = self.deploy_target()?.0.list::<core::Secret>(SECRET_LABEL).await?;
        Ok(found.into_iter().map(|secret| (secret.name_any(), Some(Secret::new(b"")))).collect())
    }

    /// Stores a secret. The kubelet delivers the new value to running pods within about a minute.
    pub(crate) async fn put_secret(&self, name: &str, secret: &Secret, mode: WriteMode) -> Result<()> {
        let (earlier, (cluster, namespace)) = (self.get_managed::<core::Secret>(name).await?, self.deploy_target()?);
        mode.check(earlier.is_some(), "secret", name)?;
        let metadata = ObjectMeta {
            name: Some(name.into()),
            labels: Some([(SECRET_LABEL.into(), "true".into())].into()),
            resource_version: earlier.and_then(|earlier| earlier.metadata.resource_version),
            ..Default::default()
        };
        let data = Some([(name.into(), ByteString(secret.expose().into()))].into());
        Ok(cluster.put(namespace, &core::Secret { metadata, data, ..Default::default() }).await.map(drop)?)
    }

    pub(crate) async fn remove_secret(&self, name: &str) -> Result<()> {
        let found = self.get_managed::<core::Secret>(name).await?;
        WriteMode::Update.check(found.is_some(), "secret", name)?;
        Ok(self.deploy_target()?.0.delete::<core::Secret>(&found.unwrap_or_default().key()).await?)
    }
}
