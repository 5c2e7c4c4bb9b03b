//! The OpenAPI document. The paths and schemas come from the handlers, and this adds what all of them share.

use utoipa::PartialSchema;
use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Info, OpenApi, ResponseBuilder, Server};

const DESCRIPTION: &str = "`/api` is read-only and is served on `admin_listen`. `/system` is the API of an OpenFaaS \
    gateway. It is served on `listen`, and refuses browsers.";

/// Joins the dashboard's API and the management API, which have different listeners and logins.
pub(crate) fn document(mut dashboard: OpenApi, mut management: OpenApi) -> OpenApi {
    protect(&mut dashboard, "token", HttpAuthScheme::Bearer, "The `console-token` in the state folder");
    protect(&mut management, "admin", HttpAuthScheme::Basic, "`admin`, with the `admin-password` in the state folder");
    for path in management.paths.paths.values_mut() {
        path.servers = Some(vec![Server::new("http://127.0.0.1:8080")]);
    }
    dashboard.info = Info::new("Preheat", env!("CARGO_PKG_VERSION"));
    dashboard.info.description = Some(DESCRIPTION.into());
    dashboard.merge_from(management)
}

/// Gives every operation its login, and the plain-text response that it sends on an error.
fn protect(api: &mut OpenApi, name: &str, scheme: HttpAuthScheme, description: &str) {
    let login = HttpBuilder::new().scheme(scheme).description(Some(description)).build();
    api.components.get_or_insert_default().add_security_scheme(name, SecurityScheme::Http(login));
    let error = ResponseBuilder::new().description("The cause of the error");
    let error = error.content("text/plain", Content::new(Some(String::schema()))).build();
    for path in api.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.put, &mut path.delete].into_iter().flatten() {
            operation.security = Some(vec![SecurityRequirement::new::<_, _, &str>(name, [])]);
            operation.responses.responses.insert("default".into(), error.clone().into());
        }
    }
}
