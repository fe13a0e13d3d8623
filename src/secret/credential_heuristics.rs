//! Guesses whether something is a credential, from its name or its form.

use super::SHORTEST_MASKED_IN_DATA;

/// The `user:password` of a URL, which may have placeholders or be malformed.
fn login_in(url: &str) -> Option<&str> {
    let authority = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (login, _host) = authority.split(['/', '?', '#']).next()?.rsplit_once('@')?;
    Some(login)
}

/// Whether the text of `url` itself holds a password, as opposed to a placeholder for one.
fn spells_out_a_password(url: &str) -> bool {
    let login = login_in(url).filter(|login| !login.ends_with('}'));
    login.and_then(|login| login.split_once(':')).is_some_and(|(_, password)| !password.is_empty())
}

/// Whether a header or query parameter of this name carries a key, as `X-Api-Key` does.
pub(crate) fn names_a_credential(name: &str) -> bool {
    const ENDINGS: [&str; 5] = ["authorization", "cookie", "token", "secret", "password"];
    const KEYS: [&str; 6] = ["api", "auth", "access", "secret", "private", "subscription"];
    let name = name.replace(['-', '_'], "").to_ascii_lowercase();
    match name.strip_suffix("key") {
        Some(kind) => kind.is_empty() || KEYS.iter().any(|ending| kind.ends_with(ending)),
        None => ENDINGS.iter().any(|ending| name.ends_with(ending)),
    }
}

/// Whether an environment variable for a child process should be treated as a secret. Not all are,
/// because masking one such as `STAGE=production` would garble the program's and the model's
/// output.
pub(crate) fn may_hold_a_key(name: &str, value: &str) -> bool {
    const HINTS: [&str; 7] = ["key", "token", "secret", "pass", "pwd", "auth", "cred"];
    const SHORTEST_TOKEN: usize = 16;
    let name = name.to_ascii_lowercase();
    let is_a_token = value.len() >= SHORTEST_TOKEN
        && value.contains(|c: char| c.is_ascii_digit())
        && !value.starts_with(['/', '.', '~']);
    is_a_token || spells_out_a_password(value) || HINTS.iter().any(|hint| name.contains(hint))
}

/// The key in a header's value such as `Bearer abc`. A server may repeat the key alone.
pub(crate) fn without_scheme(value: &str) -> &str {
    const SCHEMES: [&str; 3] = ["bearer", "basic", "token"];
    let is_a_scheme = |word: &str| SCHEMES.iter().any(|scheme| word.eq_ignore_ascii_case(scheme));
    let parts = value.trim().split_once(' ').filter(|(first, _)| is_a_scheme(first));
    parts.map_or(value, |(_, key)| key).trim()
}

/// Whether the text of `url` itself holds a password or a key.
pub(crate) fn spells_out_a_credential(url: &str) -> bool {
    let query = url.split_once('?').map_or("", |(_, query)| query);
    spells_out_a_password(url) || keys_in_query(query).any(|key| !key.contains("${"))
}

/// The values of a query's credential parameters, except those short enough to be ordinary words.
pub(crate) fn keys_in_query(query: &str) -> impl Iterator<Item = &str> {
    query.split('&').filter_map(|pair| {
        let (name, value) = pair.split_once('=')?;
        (names_a_credential(name) && value.len() >= SHORTEST_MASKED_IN_DATA).then_some(value)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_known_by_its_name() {
        for name in [
            "Authorization",
            "X-Api-Key",
            "crmApiKey",
            "access_token",
            "key",
            "X-Auth-Key",
            "Cookie",
        ] {
            assert!(names_a_credential(name), "{name}");
        }
        for name in ["Idempotency-Key", "api-version", "max_tokens", "x-team"] {
            assert!(!names_a_credential(name), "{name}");
        }
    }

    #[test]
    fn a_programs_variable_is_a_secret_by_its_name_or_its_looks() {
        for (name, value, is_secret) in [
            ("STAGE", "production", false),
            ("DATA", "/home/ada/data/2027/01", false),
            ("DB_PASS", "production", true),
            ("GITHUB_PAT", "ghp_abcdefgh12345678", true),
            ("DATABASE", "postgres://a:b@c", true),
        ] {
            assert_eq!(may_hold_a_key(name, value), is_secret, "{name}");
        }
    }
}
