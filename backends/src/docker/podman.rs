//! Reads the replies of Podman, which has container states that Docker's API does not.

use bollard::errors::Error;
use bollard::models::ContainerStateStatusEnum;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Takes a list or an inspection that the client rejected, and reads each unknown state in it as `exited`.
/// Podman's own states, such as `stopped` and `configured`, are all those of a container that does not run.
pub(super) fn accept_podman_states<T: DeserializeOwned>(reply: Result<T, Error>) -> Result<T, Error> {
    let Err(Error::JsonDataError { contents, .. }) = reply else { return reply };
    let mut reply: Value = serde_json::from_str(&contents)?;
    let states = match &mut reply {
        Value::Array(listed) => Vec::from_iter(listed.iter_mut().filter_map(|container| container.get_mut("State"))),
        inspected => Vec::from_iter(inspected.pointer_mut("/State/Status")),
    };
    let is_known = |state: &Value| state.as_str().is_some_and(|name| name.parse::<ContainerStateStatusEnum>().is_ok());
    states.into_iter().filter(|state| !is_known(state)).for_each(|state| *state = "exited".into());
    Ok(serde_json::from_value(reply)?)
}
