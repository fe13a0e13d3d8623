//! Recognises rows that are no longer exactly what their runs were started on.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use callboard::Value;

use super::history::Fit;
use super::rows::NAME_KEY;
use crate::attach::{self, FILES_KEY};

/// Bounds the work on JSON rows that all have different keys.
const MOST_TRIES: usize = 64;
/// In fewer rows, a column may well have no repeats by chance.
const ROWS_TO_TRUST_ANY_COLUMN: usize = 5;

/// The digest of a column's name.
pub type Column = u64;

/// A row as digests: each column, with its value unless the cell is empty.
pub struct Cells(Vec<(Column, Option<u64>)>);

impl Cells {
    pub fn of(row: &Value) -> Self {
        let fields = row.as_object().into_iter().flatten();
        Self(fields.map(|(name, value)| (digest(name), meaning(value))).collect())
    }

    pub fn columns(&self) -> impl Iterator<Item = Column> {
        self.0.iter().map(|(column, _)| *column)
    }

    /// Whether `other` has at least half of its filled cells too.
    fn resembles(&self, other: &Self) -> bool {
        let filled = HashSet::<_>::from_iter(self.0.iter().filter(|(_, value)| value.is_some()));
        other.0.iter().filter(|cell| filled.contains(cell)).count() * 2 >= filled.len()
    }

    /// Its columns, but for those that were empty and are no longer `present`.
    fn layout(&self, present: &BTreeSet<Column>) -> BTreeSet<Column> {
        let cells =
            self.0.iter().filter(|(column, value)| value.is_some() || present.contains(column));
        cells.map(|(column, _)| *column).collect()
    }

    fn get(&self, wanted: Column) -> Option<u64> {
        self.0.iter().find(|(column, _)| *column == wanted)?.1
    }

    /// One digest of the filled cells in `columns`. With `None`, of all values whatever their names.
    fn summary(&self, columns: Option<&BTreeSet<Column>>) -> Option<u64> {
        let cells = self.0.iter().filter_map(|&(column, value)| match columns {
            Some(columns) => columns.contains(&column).then_some(digest((column, value?))),
            None => value,
        });
        let mut cells = Vec::from_iter(cells);
        cells.sort_unstable();
        (!cells.is_empty()).then(|| digest(cells))
    }
}

fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// What a cell says, apart from what saving it from a spreadsheet or renaming a file changes.
fn meaning(cell: &Value) -> Option<u64> {
    let text = match cell {
        Value::Null => return None,
        Value::String(text) => text.trim().replace("\r\n", "\n"),
        Value::Bool(_) | Value::Number(_) => cell.to_string(),
        _ => return Some(attach::contents(cell).map_or_else(|| digest(cell), digest)),
    };
    let truth = ["true", "false"].into_iter().find(|word| text.eq_ignore_ascii_case(word));
    let plain = truth.map(String::from).or_else(|| without_idle_zeros(&text)).unwrap_or(text);
    (!plain.is_empty()).then(|| digest(plain))
}

/// `007` as `7`, and `12,50` as `12,5`. Three digits after the mark may be thousands, and stay.
fn without_idle_zeros(text: &str) -> Option<String> {
    let (sign, number) = text.split_at(usize::from(text.starts_with('-')));
    let (whole, rest) = number.split_at(number.find(['.', ',']).unwrap_or(number.len()));
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let fraction = rest.get(1..).unwrap_or_default();
    (!whole.is_empty() && is_digits(whole) && is_digits(fraction) && fraction.len() != 3).then(
        || {
            let rest = rest.trim_end_matches('0').trim_end_matches(['.', ',']);
            format!("{sign}0{}{rest}", whole.trim_start_matches('0'))
        },
    )
}

/// A run and a row, by the numbers that they were given with.
#[derive(Debug, PartialEq)]
pub struct Pair {
    pub run: usize,
    pub row: usize,
    pub fit: Fit,
}

/// Pairs the runs that have lost their rows with the rows that have no run. `rows` is the whole
/// file, and `new` are places in it. A row that has gained one of the `known` columns has been edited,
/// whereas any other has been added to the file as a whole.
pub fn pair(
    runs: BTreeMap<usize, Cells>,
    rows: &[Cells],
    new: &[usize],
    known: &BTreeSet<Column>,
) -> Vec<Pair> {
    let new = new.iter().filter_map(|&place| Some((place, rows.get(place)?))).collect();
    let mut seen = HashSet::new();
    let columns = rows.iter().flat_map(Cells::columns);
    let columns = Vec::from_iter(columns.filter(|column| seen.insert(*column)));
    let present = BTreeSet::from_iter(columns.iter().copied());
    let layouts = BTreeSet::from_iter(runs.values().map(|run| run.layout(&present)));
    let mut unpaired = Unpaired { runs, rows: new, pairs: Vec::new() };
    for layout in layouts.iter().take(MOST_TRIES) {
        // Columns that have both gone and come may have been renamed.
        let is_renamed = !layout.is_subset(&present) && !present.is_subset(layout);
        let shared = (!is_renamed).then(|| &(layout | known) & &present);
        let summary = |cells: &Cells| cells.summary(shared.as_ref());
        let of_run = |cells: &Cells| summary(cells).filter(|_| cells.layout(&present) == *layout);
        unpaired.pair_by(&of_run, &summary, Fit::Resaved, ANY_PAIR);
    }
    if columns == [NAME_KEY, FILES_KEY].map(digest) {
        // A file that has been renamed is still the same file.
        let content = |cells: &Cells| cells.get(digest(FILES_KEY));
        unpaired.pair_by(&content, &content, Fit::Resaved, ANY_PAIR);
    }
    let keys = columns.into_iter().take(MOST_TRIES).filter(|column| is_a_key(*column, rows));
    let keys = keys.take(if rows.len() < ROWS_TO_TRUST_ANY_COLUMN { 1 } else { usize::MAX });
    for (rank, key) in keys.enumerate() {
        let value = |cells: &Cells| cells.get(key);
        // Once the first key has told two rows apart, one equal cell may well be chance.
        let is_plausible = if rank == 0 { ANY_PAIR } else { Cells::resembles };
        unpaired.pair_by(&value, &value, Fit::Changed, is_plausible);
    }
    unpaired.pairs
}

/// Whether the column tells nearly all rows apart, as an id does.
fn is_a_key(column: Column, rows: &[Cells]) -> bool {
    let values = HashSet::<u64>::from_iter(rows.iter().filter_map(|row| row.get(column)));
    values.len() * 10 >= rows.len() * 9
}

struct Unpaired<'a> {
    runs: BTreeMap<usize, Cells>,
    rows: BTreeMap<usize, &'a Cells>,
    pairs: Vec<Pair>,
}

type Marker<'a> = &'a dyn Fn(&Cells) -> Option<u64>;
type PairTest = fn(&Cells, &Cells) -> bool;

const ANY_PAIR: PairTest = |_, _| true;

impl Unpaired<'_> {
    fn pair_by(&mut self, of_run: Marker<'_>, of_row: Marker<'_>, fit: Fit, test: PairTest) {
        let mut runs = HashMap::<u64, Vec<usize>>::new();
        for (&run, cells) in self.runs.iter().rev() {
            if let Some(mark) = of_run(cells) {
                runs.entry(mark).or_default().push(run);
            }
        }
        self.rows.retain(|&row, cells| {
            let passes = |run: &mut usize| self.runs.get(run).is_some_and(|run| test(run, cells));
            let Some(run) = of_row(cells).and_then(|mark| runs.get_mut(&mark)?.pop_if(passes))
            else {
                return true;
            };
            self.runs.remove(&run);
            self.pairs.push(Pair { run, row, fit });
            false
        });
    }
}

#[cfg(test)]
mod tests {
    use callboard::json;

    use super::*;

    fn fit_of(run: Value, row: Value) -> Option<Fit> {
        let pairs = pair([(0, Cells::of(&run))].into(), &[Cells::of(&row)], &[0], &[].into());
        pairs.first().map(|pair| pair.fit)
    }

    #[test]
    fn a_row_is_the_same_however_it_was_saved_again() {
        let run = json!({ "id": "007", "sum": "12,50", "paid": "true", "text": "a\nb" });
        for row in [
            json!({ "text": " a\r\nb", "paid": "TRUE", "sum": "12,5", "id": "7" }),
            json!({ "id": 7, "sum": "12,50", "paid": true, "text": "a\nb", "note": "checked" }),
            json!({ "id": "007", "text": "a\nb" }),
            json!({ "Order": "007", "sum": "12,50", "paid": "true", "text": "a\nb", "note": "" }),
        ] {
            assert_eq!(fit_of(run.clone(), row.clone()), Some(Fit::Resaved), "{row}");
        }
    }

    #[test]
    fn an_edited_row_is_known_by_its_id_and_another_row_is_not() {
        let row = |id: &str, sum: &str| json!({ "id": id, "sum": sum });
        for sum in ["1", "100", "10,000", "-10", "10.5", ""] {
            assert_eq!(fit_of(row("1", "10"), row("1", sum)), Some(Fit::Changed), "{sum}");
        }
        assert_eq!(fit_of(row("1", "10"), row("2", "10")), None);
        assert_eq!(fit_of(json!("text"), json!("other text")), None);
    }
}
