//! Reads a Service's pods from its EndpointSlices.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::discovery::v1::{Endpoint, EndpointConditions, EndpointPort, EndpointSlice};
use preheat_cluster::{Key, Object, ResourceExt};

pub(super) const SERVICE_LABEL: &str = "kubernetes.io/service-name";

/// A pod that has an address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pod {
    /// The pod's name.
    pub name: String,
    /// The address that calls are sent to.
    pub address: SocketAddr,
    /// Whether the pod accepts new calls.
    pub is_ready: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Slice {
    pub(super) service: String,
    pub(super) version: u64,
    ports: Vec<(String, u16)>,
    /// The name, address and readiness of each endpoint.
    endpoints: Vec<(String, IpAddr, bool)>,
}

/// The EndpointSlices, keyed by Service and then by slice name.
#[derive(Default)]
pub(super) struct Endpoints(HashMap<Key, BTreeMap<String, Slice>>);

impl Slice {
    pub(super) fn read(slice: &EndpointSlice) -> Option<Self> {
        let port = |port: &EndpointPort| {
            let number = port.port.filter(|_| port.protocol.as_ref().is_none_or(|protocol| protocol == "TCP"))?;
            Some((port.name.clone().unwrap_or_default(), number.try_into().ok()?))
        };
        let endpoint = |endpoint: &Endpoint| {
            let address: IpAddr = endpoint.addresses.first()?.parse().ok()?;
            let EndpointConditions { ready, serving, terminating } = endpoint.conditions.clone().unwrap_or_default();
            // `ready` alone is always true under `publishNotReadyAddresses`.
            let is_ready = serving.or(ready).unwrap_or(true) && terminating != Some(true);
            let name = endpoint.target_ref.as_ref().and_then(|pod| pod.name.clone());
            Some((name.unwrap_or_else(|| address.to_string()), address, is_ready))
        };
        Some(Self {
            service: slice.labels().get(SERVICE_LABEL)?.clone(),
            version: slice.revision(),
            ports: slice.ports.iter().flatten().filter_map(port).collect(),
            endpoints: slice.endpoints.iter().filter_map(endpoint).collect(),
        })
    }

    fn port(&self, wanted: Option<&str>) -> Option<u16> {
        let named = |name: &str| self.ports.iter().find(|port| port.0 == name).map(|port| port.1);
        match (wanted, &self.ports[..]) {
            (Some(wanted), _) => wanted.parse().ok().or_else(|| named(wanted)),
            (None, [(_, only)]) => Some(*only),
            (None, _) => named("http"),
        }
    }
}

impl Endpoints {
    pub(super) fn replace(&mut self, key: &Key, old: Option<&Slice>, new: Option<&Slice>) {
        let service = |slice: &Slice| Key::new(&key.namespace, &slice.service);
        if let Some(service) = old.map(service)
            && let Some(slices) = self.0.get_mut(&service)
            && slices.remove(&key.name).is_some()
            && slices.is_empty()
        {
            self.0.remove(&service);
        }
        if let Some(slice) = new {
            self.0.entry(service(slice)).or_default().insert(key.name.clone(), slice.clone());
        }
    }

    /// Returns the pods of a Service, or an error that says what is wrong with the Service.
    pub(super) fn pods(&self, service: &Key, port: Option<&str>) -> Result<Vec<Pod>, String> {
        let missing = || {
            format!("there is no Service {service} with a selector; make one, or name another in com.preheat.service")
        };
        let unclear = || format!("name one of the ports of the Service {service} in com.preheat.port");
        pods(self.0.get(service).ok_or_else(missing)?.values(), port).ok_or_else(unclear)
    }
}

/// Returns the pods sorted by name, without duplicates: a pod is in two slices while it moves between them, or if it
/// has two addresses. Returns `None` if there are pods but none has the port.
pub(super) fn pods<'a>(slices: impl Iterator<Item = &'a Slice>, port: Option<&str>) -> Option<Vec<Pod>> {
    let (mut pods, mut has_any) = (Vec::new(), false);
    for slice in slices {
        has_any |= !slice.endpoints.is_empty();
        let Some(port) = slice.port(port) else { continue };
        let pod =
            |(name, address, is_ready): (String, IpAddr, bool)| Pod { name, address: (address, port).into(), is_ready };
        pods.extend(slice.endpoints.iter().cloned().map(pod));
    }
    pods.sort();
    pods.dedup_by(|later, earlier| later.name == earlier.name);
    (!has_any || !pods.is_empty()).then_some(pods)
}

#[test]
fn a_pod_is_listed_once_and_is_ready_only_while_serving_and_not_terminating() {
    use serde_json::Value;
    let slice = |address: &str, conditions: Value, ports: Value| {
        let endpoints =
            serde_json::json!([{ "addresses": [address], "conditions": conditions, "targetRef": { "name": "a" } }]);
        let slice = serde_json::json!({
            "metadata": { "labels": { SERVICE_LABEL: "s" } }, "endpoints": endpoints, "ports": ports
        });
        Slice::read(&serde_json::from_value(slice).unwrap()).unwrap()
    };
    let ports = serde_json::json!([{ "name": "metrics", "port": 9090 }, { "name": "http", "port": 80 }]);
    for (conditions, is_ready) in [
        (r#"{}"#, true),
        (r#"{"ready": true, "serving": false}"#, false),
        (r#"{"ready": true, "serving": true, "terminating": true}"#, false),
    ] {
        let both =
            ["2001:db8::1", "192.0.2.1"].map(|address| slice(address, conditions.parse().unwrap(), ports.clone()));
        let pod = Pod { name: "a".into(), address: "192.0.2.1:80".parse().unwrap(), is_ready };
        assert_eq!(pods(both.iter(), None), Some(vec![pod]));
        assert_eq!(pods(both.iter(), Some("metrics")).unwrap()[0].address.port(), 9090);
        assert_eq!(pods(both.iter(), Some("grpc")), None);
    }
}
