//! Numbers as spreadsheets write them where the decimal mark is a comma.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// Matches a number with a decimal comma. One without a fraction matches only with one or two
/// groups after dots, since more groups, or spaces, could be an IP address or a phone number.
static WITH_COMMA: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let with_fraction = r"([0-9]+|[1-9][0-9]{0,2}([.'\p{Zs}][0-9]{3})+),[0-9]+";
    Regex::new(&format!(r"^-?({with_fraction}|[1-9][0-9]{{0,2}}(\.[0-9]{{3}}){{1,2}})$")).ok()
});

pub fn is_comma_number(cell: &str) -> bool {
    WITH_COMMA.as_ref().is_some_and(|form| form.is_match(cell.trim()))
}

/// `1.200,50` as `1200.50`. Any other cell stays as it is.
pub fn with_point(cell: Cow<'_, str>) -> Cow<'_, str> {
    if !is_comma_number(&cell) {
        return cell;
    }
    let kept = cell.chars().filter(|c| c.is_ascii_digit() || matches!(c, '-' | ','));
    kept.map(|c| if c == ',' { '.' } else { c }).collect()
}

/// Whether it is one number with a decimal point and another with a decimal comma, as `1.200` is.
pub fn is_ambiguous(cell: &str) -> bool {
    cell.trim().parse::<f64>().is_ok() && is_comma_number(cell)
}
