//! The `deployments` and `secrets` tables, which hold what was sent to the management API.

use preheat_core::Time;

use crate::sql::{time_micros, to_time};
use crate::{Result, Store};

/// A function that was deployed over the API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredDeployment {
    /// The function's name.
    pub function: String,
    /// The deployment request, as JSON.
    pub spec: String,
    /// When the function was first deployed.
    pub created: Time,
    /// When the function was last deployed.
    pub deployed: Time,
    /// The request of the version to roll back to, and when that was deployed.
    pub previous: Option<(String, Time)>,
}

impl Store {
    /// Returns every deployment.
    pub async fn deployments(&self) -> Result<Vec<StoredDeployment>> {
        const ALL: &str =
            "SELECT function, spec, created_us, deployed_us, previous_spec, previous_deployed_us FROM deployments";
        let decode =
            |(function, spec, created, deployed, previous, before): (_, _, _, _, String, _)| StoredDeployment {
                function,
                spec,
                created: to_time(created),
                deployed: to_time(deployed),
                previous: (!previous.is_empty()).then(|| (previous, to_time(before))),
            };
        self.with(async |pool| Ok(sqlx::query_as(ALL).fetch_all(pool).await?.into_iter().map(decode).collect())).await
    }

    /// Stores a deployment, replacing any with the same name.
    pub async fn put_deployment(&self, deployment: &StoredDeployment) -> Result<()> {
        const PUT: &str = "INSERT INTO deployments \
            (function, spec, created_us, deployed_us, previous_spec, previous_deployed_us) \
            VALUES ($1, $2, $3, $4, $5, $6) \
            ON CONFLICT (function) DO UPDATE SET spec = excluded.spec, deployed_us = excluded.deployed_us, \
            previous_spec = excluded.previous_spec, previous_deployed_us = excluded.previous_deployed_us";
        let StoredDeployment { function, spec, created, deployed, previous } = deployment;
        let (previous, before) = previous.clone().unwrap_or_default();
        let put = sqlx::query(PUT).bind(function).bind(spec).bind(time_micros(*created)).bind(time_micros(*deployed));
        self.commit(put.bind(previous).bind(time_micros(before))).await
    }

    /// Deletes a deployment.
    pub async fn remove_deployment(&self, function: &str) -> Result<()> {
        self.commit(sqlx::query("DELETE FROM deployments WHERE function = $1").bind(function)).await
    }

    /// Returns every secret's name and encrypted value.
    pub async fn secrets(&self) -> Result<Vec<(String, Vec<u8>)>> {
        self.with(async |pool| Ok(sqlx::query_as("SELECT name, sealed FROM secrets").fetch_all(pool).await?)).await
    }

    /// Stores a secret that the caller has encrypted, replacing any with the same name.
    pub async fn put_secret(&self, name: &str, sealed: &[u8]) -> Result<()> {
        const PUT: &str = "INSERT INTO secrets (name, sealed) VALUES ($1, $2) \
            ON CONFLICT (name) DO UPDATE SET sealed = excluded.sealed";
        self.commit(sqlx::query(PUT).bind(name).bind(sealed)).await
    }

    /// Deletes a secret.
    pub async fn remove_secret(&self, name: &str) -> Result<()> {
        self.commit(sqlx::query("DELETE FROM secrets WHERE name = $1").bind(name)).await
    }
}
