//! Guesses whether something is a credential, from its name or its form.

use super::{MASK, SHORTEST_MASKED_IN_DATA};

/// The `user:password` of a URL, which may have placeholders or be malformed.
fn login_in(url: &str) -> Option<&str> {
    let authority = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (login, _host) = authority.split(['/', '?', '#']).next()?.rsplit_once('@')?;
    Some(login)
}

/// The password in the text of `url` itself, as opposed to a placeholder for one.
fn password_in_login(url: &str) -> Option<&str> {
    let (_user, password) = login_in(url).filter(|login| !login.ends_with('}'))?.split_once(':')?;
    Some(password).filter(|password| !password.is_empty())
}

/// The passwords in a connection string, as in `db://me:abc@host` or `Host=db;Password=abc`.
pub(crate) fn passwords_in(value: &str) -> impl Iterator<Item = &str> {
    // `Ann: ann@example.com` is no login.
    let is_an_address = value.contains("://") || !value.contains([' ', '"']);
    let named = value.split([';', '&', '?', ' ']).filter_map(|pair| {
        let (name, password) = pair.split_once('=')?;
        (hints_at_a_key(name) && !password.is_empty()).then_some(password)
    });
    password_in_login(value).filter(|_| is_an_address).into_iter().chain(named)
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

/// A wider test than [`names_a_credential`]: enough to mask a value, but not to refuse a file.
pub(crate) fn hints_at_a_key(name: &str) -> bool {
    const ENDINGS: [&str; 9] =
        ["key", "secret", "pass", "passwd", "passphrase", "pwd", "auth", "cred", "credential"];
    const ORDINARY_KEYS: [&str; 5] = ["idempotency", "partition", "project", "cache", "routing"];
    const ABOUT_A_KEY: [&str; 12] = [
        "url", "uri", "host", "file", "path", "dir", "mode", "type", "method", "name", "user", "id",
    ];
    let is_a_hint = |word: &str| {
        let singular = word.strip_suffix('s').unwrap_or(word);
        let ends_like_one = |ending: &&str| word.ends_with(ending) || singular.ends_with(ending);
        word == "pat" || names_a_credential(word) || ENDINGS.iter().any(ends_like_one)
    };
    let lower = name.to_ascii_lowercase();
    let words = lower.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty());
    match *Vec::from_iter(words) {
        // The shell's name for the current folder.
        _ if name == "PWD" => false,
        [.., last] if ABOUT_A_KEY.contains(&last) => false,
        [.., kind, "key"] if ORDINARY_KEYS.contains(&kind) => false,
        ref words => words.iter().copied().any(is_a_hint),
    }
}

/// Whether `value` looks random, unlike words with a number such as `acme-corp-europe-2`.
fn looks_like_a_token(value: &str) -> bool {
    const SHORTEST_TOKEN: usize = 16;
    const LONGEST_WORD: usize = 19;
    const LONGEST_NUMBERED_WORD: usize = 9;
    const MOST_DIGITS_IN_A_WORD: usize = 2;
    const MOST_SWITCHES: usize = 3;
    let words = || value.as_bytes().split(|byte| !byte.is_ascii_alphanumeric());
    let is_random = |word: &[u8]| {
        let digits = word.iter().filter(|byte| byte.is_ascii_digit()).count();
        word.len() > LONGEST_WORD
            || (word.len() > LONGEST_NUMBERED_WORD && digits > MOST_DIGITS_IN_A_WORD)
    };
    let switches = words().flat_map(|word| word.windows(2));
    let switches = switches.filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit());
    value.len() >= SHORTEST_TOKEN
        && !value.starts_with(['/', '.', '~'])
        && (words().any(is_random) || switches.count() > MOST_SWITCHES)
}

/// Whether a header, or a variable for a child process, should be treated as a secret. Not all are,
/// because masking one such as `STAGE=production` would garble the server's and the model's output.
pub(crate) fn may_hold_a_key(name: &str, value: &str) -> bool {
    hints_at_a_key(name) || looks_like_a_token(value) || passwords_in(value).next().is_some()
}

/// Masks all of `value` if `name` suggests a key, as `SHOP_TOKEN` does. Otherwise it masks only the
/// passwords within it, as in `db://me:abc@host`.
pub(crate) fn without_keys(name: &str, value: &str) -> String {
    if hints_at_a_key(name) {
        return MASK.into();
    }
    passwords_in(value).fold(value.into(), |text: String, password| text.replace(password, MASK))
}

/// The key in a header's value such as `Bearer abc`.
pub(super) fn without_scheme(value: &str) -> Option<&str> {
    ["bearer ", "basic ", "token "].iter().find_map(|scheme| {
        let (start, key) = value.split_at_checked(scheme.len())?;
        start.eq_ignore_ascii_case(scheme).then(|| key.trim())
    })
}

/// Whether the text of `url` itself holds a password or a key.
pub(crate) fn spells_out_a_credential(url: &str) -> bool {
    let query = url.split_once('?').map_or("", |(_, query)| query);
    password_in_login(url).is_some() || keys_in_query(query).any(|key| !key.contains("${"))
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
            ("DATABASE", "Host=db;Password=abc", true),
            ("PGPASSWORD", "production", true),
            ("SECRET_KEY_BASE", "production", true),
            ("API_KEY_2", "production", true),
            ("x-key", "production", true),
            ("X-Client", "9f1c2b7e-0a4d-4e8f-b3c6-5d7a8e9f0b1c", true),
            ("HOOK", "https://chat.test/T01/B02/aBcDeFgHiJkLmNoPqRsTuVwX", true),
            ("X-Tenant", "acme-corp", false),
            ("X-Tenant", "acme-corp-europe-west2", false),
            ("X-Author", "Ann: ann2@acme-corp.test", false),
            ("X-Model", "some-model-4-5-20250929", false),
            ("Idempotency-Key", "order-seven", false),
            ("JIRA_PROJECT_KEY", "SHOP", false),
            ("MAX_TOKENS", "4096", false),
            ("AUTH_MODE", "basic", false),
            ("TOKEN_URL", "http://127.0.0.1:8080/oauth/v2", false),
        ] {
            assert_eq!(may_hold_a_key(name, value), is_secret, "{name}");
        }
    }
}
