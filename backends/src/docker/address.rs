//! Where a container is reached: at its own address if we are on its network, or else at a published port.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};

use anyhow::{Context, Result};
use bollard::Docker;
use bollard::models::{ContainerInspectResponse, EndpointSettings};
use ipnet::IpNet;

use super::engine::plain;

/// What OpenFaaS, Knative and Cloud Run assume.
const USUAL_PORT: u16 = 8080;

pub(super) enum Address {
    Direct(SocketAddr),
    /// Docker takes connections here before the container does.
    Published(SocketAddr),
}

/// The one TCP port that is exposed, or else the usual one.
pub(super) fn port_among(exposed: Option<&[String]>) -> u16 {
    let ports = exposed.into_iter().flatten().filter_map(|port| port.strip_suffix("/tcp")?.parse().ok());
    if let [only] = Vec::from_iter(ports)[..] { only } else { USUAL_PORT }
}

pub(super) async fn is_on_network(docker: &Docker, network: &str) -> Result<bool> {
    let ranges = docker.inspect_network(network, None).await.map_err(plain)?.ipam.and_then(|ipam| ipam.config);
    Ok(ranges.into_iter().flatten().filter_map(|range| range.subnet?.parse().ok()).any(is_on_subnet))
}

/// Docker Desktop and rootless engines keep their networks to themselves. Connecting a UDP socket sends nothing.
fn is_on_subnet(subnet: IpNet) -> bool {
    let source = |member: IpAddr| {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
        socket.connect((member, USUAL_PORT)).and_then(|()| socket.local_addr()).ok()
    };
    subnet.hosts().nth(1).and_then(source).is_some_and(|source| subnet.contains(&source.ip()))
}

pub(super) fn find(container: &ContainerInspectResponse, port: u16, prefer_published: bool) -> Result<Address> {
    let settings = container.network_settings.clone().unwrap_or_default();
    let networks = settings.networks.unwrap_or_default();
    if networks.contains_key("host") {
        return Ok(Address::Direct((Ipv4Addr::LOCALHOST, port).into()));
    }
    let reachable = |endpoint: &EndpointSettings| {
        let address = endpoint.ip_address.as_ref()?.parse().ok()?;
        let subnet = IpNet::new(address, endpoint.ip_prefix_len?.try_into().ok()?).ok()?;
        is_on_subnet(subnet).then_some(Address::Direct((address, port).into()))
    };
    let direct = networks.values().find_map(reachable);
    let bindings = settings.ports.and_then(|mut ports| ports.remove(&format!("{port}/tcp"))).flatten();
    let published = bindings.into_iter().flatten().find_map(|binding| {
        let host: Ipv4Addr = binding.host_ip?.parse().ok()?;
        let host = if host.is_unspecified() { Ipv4Addr::LOCALHOST } else { host };
        Some(Address::Published((host, binding.host_port?.parse().ok()?).into()))
    });
    (if prefer_published { published.or(direct) } else { direct.or(published) })
        .with_context(|| format!("the gateway is on none of its networks, and its port {port} is not published"))
}
