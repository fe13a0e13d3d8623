use super::*;

fn egress(entries: &[&str]) -> Result<Egress, EgressError> {
    Egress::new(&entries.iter().map(|&entry| entry.into()).collect::<Vec<_>>())
}

fn verdict(entries: &[&str], url: &str, from_data: bool) -> Result<(), String> {
    let url = url.parse().unwrap();
    egress(entries).unwrap().check_url(&url, from_data).map_err(|error| error.to_string())
}

#[test]
fn entries_match_hosts_in_any_spelling_and_nothing_else() {
    for (entry, url, allowed) in [
        ("API.Example.test", "https://api.EXAMPLE.test./v1", true),
        ("example.test", "http://example.test:8080", true),
        ("example.test", "http://api.example.test", false),
        ("example.test", "http://example.test@other.test", false),
        ("*.example.test", "http://a.b.example.test", true),
        ("*.example.test", "http://example.test", false),
        ("*.example.test", "http://badexample.test", false),
        ("*.example.test", "http://a.example.test.other.test", false),
        ("example.test:443", "https://example.test", true),
        ("example.test:443", "http://example.test", false),
        ("*.example.test:81", "http://a.example.test:81", true),
        ("bücher.test", "http://xn--bcher-kva.test", true),
        ("127.0.0.1", "http://0x7f.1:9", true),
        ("127.0.0.1", "http://[::ffff:127.0.0.1]", true),
        ("127.0.0.1", "http://localhost", false),
        ("::1", "http://[0::1]:9", true),
        ("[::1]", "http://[::1]:9", true),
        ("[::1]:8", "http://[::1]:9", false),
    ] {
        assert_eq!(verdict(&[entry], url, false).is_ok(), allowed, "{entry} and {url}");
    }
}

#[test]
fn a_refusal_names_the_host_and_the_setting() {
    assert_eq!(
        verdict(&["a.test"], "http://b.test/x?key=k", false).unwrap_err(),
        "Host 'b.test' is not in egress.allowed-hosts"
    );
    let list = HostList::new("mcp-client.allowed-hosts", &["a.test:80".into()]).unwrap();
    assert_eq!(
        list.check(&"http://a.test:81".parse().unwrap()).unwrap_err().to_string(),
        "Host 'a.test' is not in mcp-client.allowed-hosts for port 81"
    );
}

#[test]
fn a_host_from_message_data_must_be_listed() {
    assert_eq!(verdict(&[], "http://a.test", false), Ok(()));
    assert_eq!(verdict(&["a.test"], "http://a.test", true), Ok(()));
    for entries in [&[][..], &["b.test"]] {
        let refusal = verdict(entries, "http://a.test", true).unwrap_err();
        assert!(refusal.starts_with("Host 'a.test' is not in egress.allowed-hosts"), "{refusal}");
    }
}

#[test]
fn a_malformed_entry_is_refused() {
    for entry in ["", "*", "*.", "a.*.test", ".a.test", "http://a.test", "a.test/v1", "a.test:x"]
        .into_iter()
        .chain(["a.test:70000", "*.10.0.0.1", "10.0.0.0/8", "a.test,b.test"])
    {
        assert!(matches!(egress(&[entry]), Err(EgressError::BadEntry { .. })), "{entry:?}");
    }
}

#[test]
fn metadata_hosts_are_refused_in_every_spelling_even_when_listed() {
    for host in [
        "169.254.169.254",
        "169.254.0.1",
        "2852039166",
        "0xa9.0xfe.0xa9.0xfe",
        "0251.0376.0251.0376",
        "100.100.100.200",
        "168.63.129.16",
        "192.0.0.192",
        "[::ffff:169.254.169.254]",
        "[::169.254.169.254]",
        "[::ffff:0:a9fe:a9fe]",
        "[64:ff9b::a9fe:a9fe]",
        "[2002:a9fe:a9fe::]",
        "[fe80::1]",
        "[fd00:ec2::254]",
        "[fd20:ce::254]",
        "Metadata.Google.Internal.",
    ] {
        for entries in [&[][..], &[host]] {
            let refusal = verdict(entries, &format!("http://{host}/"), false).unwrap_err();
            assert!(refusal.contains("link-local or cloud metadata"), "{host}: {refusal}");
        }
    }
}

#[test]
fn resolved_addresses_may_be_loopback_or_private_but_not_link_local() {
    let allows = |ip: &str| Egress::default().check_address("a.test", ip.parse().unwrap()).is_ok();
    for ip in ["127.0.0.1", "::1", "10.0.0.1", "192.168.1.1", "100.64.0.1", "fd12::1", "192.0.2.1"]
    {
        assert!(allows(ip), "{ip}");
    }
    for ip in ["169.254.170.2", "::ffff:169.254.169.254", "febf::1"] {
        assert!(!allows(ip), "{ip}");
    }
}
