//! Cuts an expression into tokens.

use serde_json::Number;

/// A parse error at a byte offset.
pub(super) struct ParseError {
    pub(super) at: usize,
    pub(super) reason: String,
}

impl ParseError {
    pub(super) fn new(at: usize, reason: impl Into<String>) -> Self {
        Self { at, reason: reason.into() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TokenKind {
    Name,
    Number,
    Quoted,
    Symbol,
    End,
}

#[derive(Clone, Copy)]
pub(super) struct Token<'s> {
    pub(super) kind: TokenKind,
    /// As written, quotes included.
    pub(super) text: &'s str,
    pub(super) at: usize,
}

/// The first match wins, so each symbol is listed before any that is a prefix of it.
const SYMBOLS: [&str; 31] = [
    "?[", "![", "^[", "$[", "?.", "?:", "==", "!=", "<=", ">=", "&&", "||", "<", ">", "+", "-",
    "*", "/", "%", "!", "?", ":", ".", ",", "(", ")", "[", "]", "{", "}", "#",
];

const NO_TEMPLATES: &str = "this option takes an expression, and ${...} templates are not for it: \
                            write payload.x in place of ${payload.x}";

pub(super) fn tokenize(source: &str) -> Result<Vec<Token<'_>>, ParseError> {
    let mut tokens = Vec::new();
    let mut rest = source.trim_start();
    while let Some(first) = rest.chars().next() {
        let at = source.len() - rest.len();
        let (kind, length) = measure(first, rest).map_err(|reason| ParseError::new(at, reason))?;
        let (text, after) = rest.split_at(length);
        if kind == TokenKind::Quoted && text.contains("${") {
            let hint = "(for the characters themselves, write '$' + '{')";
            return Err(ParseError::new(at, format!("{NO_TEMPLATES} {hint}")));
        }
        tokens.push(Token { kind, text, at });
        rest = after.trim_start();
    }
    Ok(tokens)
}

fn measure(first: char, text: &str) -> Result<(TokenKind, usize), String> {
    if let Some(symbol) = SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)) {
        return Ok((TokenKind::Symbol, symbol.len()));
    }
    match first {
        '$' if text.starts_with("${") => Err(NO_TEMPLATES.into()),
        '\'' | '"' => Ok((TokenKind::Quoted, quoted_length(text, first)?)),
        '0'..='9' => Ok((TokenKind::Number, number_length(text))),
        '=' => Err("assignment is not allowed; compare with '=='".into()),
        '@' | '&' => Err(format!("bean references ('{first}') are not allowed")),
        _ if in_name(first) => Ok((TokenKind::Name, name_length(text))),
        _ => Err(format!("unexpected {first:?}")),
    }
}

fn in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

fn name_length(text: &str) -> usize {
    let ends = |&(at, c): &(usize, char)| !in_name(c) || text[at..].starts_with("${");
    text.char_indices().find(ends).map_or(text.len(), |(at, _)| at)
}

fn quoted_length(text: &str, quote: char) -> Result<usize, &'static str> {
    let mut rest = text;
    // A doubled quote is an escaped one. It can be skipped as if one string ended and another
    // began.
    while let Some(inside) = rest.strip_prefix(quote) {
        rest = inside.split_once(quote).ok_or("the string has no closing quote")?.1;
    }
    Ok(text.len() - rest.len())
}

fn number_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let digit_at = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_digit);
    let belongs = |&(at, byte): &(usize, &u8)| match byte {
        b'.' => digit_at(at + 1),
        b'+' | b'-' => text[..at].ends_with(['e', 'E']),
        _ => byte.is_ascii_alphanumeric(),
    };
    bytes.iter().enumerate().take_while(belongs).count()
}

impl Token<'_> {
    /// The text of a quoted token.
    pub(super) fn unquoted(self) -> String {
        let quote = &self.text[..1];
        let inside = &self.text[1..self.text.len() - 1];
        inside.replace(&quote.repeat(2), quote)
    }

    /// The value of a number token, which may end in one of Java's type letters.
    pub(super) fn number(self) -> Result<Number, ParseError> {
        let whole = self.text.strip_suffix(['l', 'L']).unwrap_or(self.text);
        let number = if whole.bytes().all(|byte| byte.is_ascii_digit()) {
            whole.parse::<u64>().ok().map(Number::from)
        } else {
            let real = self.text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(self.text);
            real.parse().ok().and_then(Number::from_f64)
        };
        number.ok_or_else(|| ParseError::new(self.at, "the number is malformed or too large"))
    }
}
