//! Targets: what they accept, and what they never show.

use super::*;

fn value_of<'t>(target: &'t Target, name: &str) -> &'t str {
    target.headers().iter().find(|(found, _)| found == name).unwrap().1.to_str().unwrap()
}

#[test]
fn a_login_in_the_url_becomes_a_concealed_header() {
    let target = target("https://ann:p%40ssword@a.test/v1?key=k3y");
    assert_eq!(value_of(&target, "authorization"), "Basic YW5uOnBAc3N3b3Jk");
    assert_eq!(target.secrets(), ["YW5uOnBAc3N3b3Jk".into(), "p@ssword".into()]);
    assert_eq!(target.url().as_str(), "https://a.test/v1?key=k3y");
}

#[test]
fn a_key_in_the_query_is_concealed_as_sent_and_as_read() {
    let target = target("https://a.test/mcp?api-version=2024-10-21&api_key=s3cret%2Bkey");
    assert_eq!(target.secrets(), ["s3cret%2Bkey".into(), "s3cret+key".into()]);
}

#[test]
fn only_origin_and_path_are_shown() {
    let mut target = target("https://t0ken@a.test/hook/s3cret?key=k3y");
    target.conceal("s3cret".into());
    assert!(target.secrets().contains(&"t0ken".into()));
    assert_eq!(format!("{target:?}"), "Target(https://a.test/hook/[redacted])");
}

#[test]
fn the_host_header_leaves_out_only_the_schemes_own_port() {
    for (url, host) in [
        ("https://a.test:443", "a.test"),
        ("http://a.test:443", "a.test:443"),
        ("http://[::1]:81", "[::1]:81"),
    ] {
        assert_eq!(value_of(&target(url), "host"), host);
    }
}

#[test]
fn bad_headers_are_refused_without_showing_a_value() {
    for (name, value, problem) in [
        ("x-key", "s3cret\r\nx: y", "header 'x-key' has a line break"),
        ("x-key: s3cret", "", "header 'x-key' has an invalid name"),
        ("Content-Length", "s3cret", "header 'Content-Length' cannot be set"),
    ] {
        let error = target("http://a.test").header(name, value).unwrap_err().to_string();
        assert!(error.starts_with(problem) && !error.contains("s3cret"), "{error}");
    }
}

#[test]
fn only_http_urls_of_a_sane_length_are_targets() {
    let long = format!("http://a.test/{}", "x".repeat(70_000));
    for url in ["ftp://a.test", "localhost:8080", "data:,x", &long] {
        assert!(matches!(Target::new(url.parse().unwrap()), Err(HttpError::Url(_))));
    }
}

#[test]
fn an_origin_is_scheme_host_and_port() {
    let target = target("https://a.test/v1");
    assert!(target.within_origin("https://A.test:443/v2").is_some());
    for location in ["http://a.test/v1", "https://a.test:8443/", "//b.test/", "//a.test@b.test/"] {
        assert!(target.within_origin(location).is_none(), "{location}");
    }
}
