//! The `Bearer` challenge of a `WWW-Authenticate` header.

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Challenge {
    pub resource_metadata: Option<String>,
    pub scopes: Vec<String>,
    /// The token is good, but not for this request.
    pub is_for_more_scopes: bool,
}

impl Challenge {
    /// `None` if the header offers only other schemes.
    pub(crate) fn parse(header: &str) -> Option<Self> {
        let mut challenge = None;
        for item in split_at_commas(header) {
            let (scheme, parameter) = split_scheme(item.trim());
            match scheme {
                Some(_) if challenge.is_some() => break,
                Some(scheme) if scheme.eq_ignore_ascii_case("bearer") => {
                    challenge = Some(Self::default());
                }
                _ => {}
            }
            if let Some((challenge, (name, value))) =
                challenge.as_mut().zip(parameter.split_once('='))
            {
                challenge.set(name.trim(), unquote(value.trim()));
            }
        }
        challenge
    }

    fn set(&mut self, name: &str, value: String) {
        match name.to_ascii_lowercase().as_str() {
            "resource_metadata" => self.resource_metadata = Some(value),
            "scope" => self.scopes = value.split_whitespace().map(String::from).collect(),
            "error" => self.is_for_more_scopes = value == "insufficient_scope",
            _ => {}
        }
    }
}

/// A comma in quotes does not count.
fn split_at_commas(header: &str) -> impl Iterator<Item = &str> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    header.split(move |c: char| {
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        c == ',' && !is_quoted
    })
}

/// Commas part both schemes and parameters. A scheme is a first word that no `=` follows.
fn split_scheme(item: &str) -> (Option<&str>, &str) {
    let (word, rest) = item.split_at(item.find([' ', '=']).unwrap_or(item.len()));
    let is_scheme = !word.is_empty() && !rest.trim_start().starts_with('=');
    if is_scheme { (Some(word), rest) } else { (None, item) }
}

fn unquote(value: &str) -> String {
    let quoted = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.map_or_else(|| value.into(), |text| text.replace('\\', ""))
}
