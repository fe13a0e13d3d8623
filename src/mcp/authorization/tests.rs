use serde_json::{from_value, json};
use url::Url;

use super::*;

fn url(text: &str) -> Url {
    Url::parse(text).unwrap()
}

#[test]
fn the_bearer_challenge_is_found_among_others() {
    let header = r#"Basic realm="a, Bearer scope=\"no\"", bearer Error = insufficient_scope,
        error_description="needs \"x, y\"", scope="a b", DPoP scope="c""#;
    let scopes = vec!["a".into(), "b".into()];
    let expected = Challenge { resource_metadata: None, scopes, is_for_more_scopes: true };
    assert_eq!(Challenge::parse(header), Some(expected));
    assert_eq!(Challenge::parse("Bearer"), Some(Challenge::default()));
    let named = Challenge::parse(r#"Bearer resource_metadata="https://a.test/m?x=1,2""#).unwrap();
    assert_eq!(named.resource_metadata.unwrap(), "https://a.test/m?x=1,2");
    for other in ["", "\"", "=", r#"Basic realm="Bearer""#] {
        assert_eq!(Challenge::parse(other), None, "{other}");
    }
}

#[test]
fn a_resource_has_to_cover_the_server() {
    let covers = |resource: &str| {
        let document = json!({ "resource": resource, "authorization_servers": [] });
        let metadata: ResourceMetadata = from_value(document).unwrap();
        metadata.check(&url("https://a.test/team/mcp?x=1")).is_ok()
    };
    for own in ["https://a.test", "https://a.test/team/", "https://A.test:443/team/mcp"] {
        assert!(covers(own), "{own}");
    }
    for other in ["https://a.test/te", "https://a.test/team/mcp/x", "http://a.test", "b", ""] {
        assert!(!covers(other), "{other}");
    }
}

#[test]
fn plain_http_stays_on_this_machine() {
    let (remote, local) = (url("https://a.test/mcp"), url("http://localhost:1/mcp"));
    assert!(check_endpoint("https://b.test/token", &local).is_ok());
    assert!(check_endpoint("http://[::1]:2/token", &local).is_ok());
    for (endpoint, server) in
        [("http://127.0.0.1:2/", &remote), ("http://b.test/", &local), ("javascript:x", &local)]
    {
        assert_eq!(
            check_endpoint(endpoint, server),
            Err(AuthorizationError::Insecure(endpoint.into()))
        );
    }
}

#[test]
fn a_login_needs_pkce() {
    let page = |methods| {
        let document = json!({
            "issuer": "https://b.test", "authorization_endpoint": "https://b.test/authorize",
            "token_endpoint": "https://b.test/token", "code_challenge_methods_supported": methods,
            "token_endpoint_auth_methods_supported": ["private_key_jwt"],
        });
        from_value::<IssuerMetadata>(document).unwrap().login_page().is_ok()
    };
    assert_eq!([json!(["S256"]), json!(["plain"]), json!(null)].map(page), [true, false, false]);
}

#[test]
fn a_redirect_counts_only_with_its_state_and_issuer() {
    let expected =
        ExpectedRedirect { state: "s".into(), issuer: "https://b.test".into(), names_issuer: true };
    let read = |query: &str| {
        let code = expected.code_in(&format!(" http://127.0.0.1:1/callback?{query}\n"));
        code.unwrap_or_else(|error| error.to_string())
    };
    assert_eq!(read("code=c%2B&state=s&iss=https://b.test"), "c+");
    assert!(read("code=c&state=t&iss=https://b.test").contains("not the address"));
    assert!(read("code=c&state=s").contains("no 'iss'"));
    assert!(read("error=denied&state=s&iss=https://b.test").ends_with("refused: denied"));
    assert!(read("error=denied&state=s&iss=https://b.test/").ends_with("is 'https://b.test/'"));
}
