//! TLS, with a client that verifies.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use preheat_gateway::{CertificateFiles, GatewayConfig};
use rcgen::{CertifiedKey, KeyPair};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::rig::*;

type Pair = CertifiedKey<KeyPair>;

async fn connect_tls(rig: &Rig, name: &'static str, trusted: &Pair, protocol: &str) -> Option<TlsStream<TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.cert.der().clone()).unwrap();
    #[expect(deprecated, reason = "there is only one provider")]
    let mut config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    let stream = TcpStream::connect(rig.tls_address).await.unwrap();
    TlsConnector::from(Arc::new(config)).connect(name.try_into().unwrap(), stream).await.ok()
}

#[tokio::test]
async fn certificates_are_chosen_by_name_and_renewed_without_a_gap() {
    let rig = Rig::empty().await;
    let [shop, wild, renewed] = ["shop.example", "*.apps.example", "shop.example"]
        .map(|name| rcgen::generate_simple_self_signed([name.into()]).unwrap());
    let save = |name: &str, certificate: &Pair, key: &Pair| {
        let path = |ending: &str| rig.folder.path().join(name).with_extension(ending);
        std::fs::write(path("crt"), format!("\u{feff}{}", certificate.cert.pem().replace('\n', "\r\n"))).unwrap();
        std::fs::write(path("key"), key.signing_key.serialize_pem()).unwrap();
        CertificateFiles { certificate: path("crt"), key: path("key") }
    };
    let config = GatewayConfig {
        certificates: vec![save("shop", &shop, &shop), save("wild", &wild, &wild)],
        ..GatewayConfig::default()
    };
    rig.control.apply(vec![rig.define(0, Script { app: echo_head(), ..Script::default() }, 0)], config, true);
    eventually("the certificates", async || connect_tls(&rig, "a.apps.example", &wild, "h2").await.is_some()).await;

    let mut http2 = http2_over(connect_tls(&rig, "shop.example", &shop, "h2").await.unwrap()).await;
    let mut call = async || {
        let request = Request::get("https://shop.example/function/f0").body(Body::empty()).unwrap();
        read(http2.send_request(request).await.unwrap()).await.body
    };
    assert!(call().await.contains(r#""x-forwarded-proto": "https""#));

    assert!(save("shop", &renewed, &shop).check().unwrap_err().to_string().contains("not a usable key"));
    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert!(connect_tls(&rig, "shop.example", &shop, "h2").await.is_some());
    save("shop", &renewed, &renewed);
    eventually("the new certificate", async || connect_tls(&rig, "shop.example", &renewed, "h2").await.is_some()).await;
    assert!(call().await.starts_with("HTTP/1.1 / "));

    let (mut http1, mut reply) =
        (connect_tls(&rig, "shop.example", &renewed, "http/1.1").await.unwrap(), String::new());
    http1.write_all(b"GET /function/f0 HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n").await.unwrap();
    http1.read_to_string(&mut reply).await.unwrap();
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
}
