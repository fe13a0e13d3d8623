//! Finding JSON that a model has put inside other text.

const FENCE: &str = "```";

/// The insides of the code fences in `text`, without the name of their language.
pub(crate) fn fenced(text: &str) -> impl Iterator<Item = &str> {
    text.split(FENCE).skip(1).step_by(2).map(|code| {
        let language = code.get(.."json".len()).filter(|it| it.eq_ignore_ascii_case("json"));
        code[language.map_or(0, str::len)..].trim()
    })
}

/// The parts of `text` that are neither fenced nor between backticks.
pub(super) fn outside_code(text: &str) -> impl Iterator<Item = &str> {
    text.split(FENCE).step_by(2).flat_map(|prose| prose.split('`').step_by(2))
}

/// The outermost parts of `text` from a bracket or a brace to the one that closes it. Nothing inside
/// them is given, so a piece of a broken or unfinished value never passes for the whole.
pub(crate) fn bracketed(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let open = &text[text.find(['{', '['])?..];
        let (found, rest) = open.split_at(closing(open)? + 1);
        text = rest;
        Some(found)
    })
}

/// Where the bracket that `text` starts with is closed.
fn closing(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut is_escaped = false;
    text.bytes().position(|byte| {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth -= 1,
            _ => {}
        }
        depth == 0
    })
}
