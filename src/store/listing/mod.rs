//! Listing runs and questions a page at a time, so that neither memory nor the wait of other work
//! grows with the store.

mod filter;
mod search;
mod text;

use std::ops::Range;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};

pub use self::filter::{InputFilter, RunFilter};
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(super) use self::text::LeftOut;
pub(super) use self::text::RunText;
use super::{Pending, StoreError};

/// The most rows that a store looks at for one page.
pub(super) const PAGE_ROWS: usize = 512;
/// A page ends with the row that brings the text read for it to this size.
pub(super) const PAGE_BYTES: usize = 128 << 10;

/// A stretch of a store's runs or questions, by the numbers that it gave them in order of arrival.
pub(crate) type Span = Range<i64>;

pub(super) const ALL: Span = 0..i64::MAX;

/// One part of a listing. It may be empty and still not be the last.
pub(crate) struct Page<T> {
    pub items: Vec<T>,
    /// Where the next page is to be found, unless this is the last.
    pub rest: Option<Span>,
}

/// A row that a store has looked at for a page.
pub(super) struct Scanned<T> {
    pub seq: i64,
    /// How much of its text was read.
    pub bytes: usize,
    /// `None` if it does not pass the filter after all.
    pub item: Option<T>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Order {
    #[default]
    NewestFirst,
    OldestFirst,
}

impl<T> Page<T> {
    /// Takes from `rows`, which lie in `span`, until it has `most_rows` of them or [`PAGE_BYTES`].
    pub(super) fn fill<E>(
        rows: impl Iterator<Item = Result<Scanned<T>, E>>,
        span: Span,
        order: Order,
        most_rows: usize,
    ) -> Result<Self, E> {
        let mut items = Vec::new();
        let mut bytes_read = 0;
        for (rows_read, row) in (1..).zip(rows) {
            let Scanned { seq, bytes, item } = row?;
            items.extend(item);
            bytes_read += bytes;
            if rows_read >= most_rows || bytes_read >= PAGE_BYTES {
                let rest = match order {
                    Order::NewestFirst => span.start..seq,
                    Order::OldestFirst => seq + 1..span.end,
                };
                return Ok(Self { items, rest: Some(rest) });
            }
        }
        Ok(Self { items, rest: None })
    }
}

/// The items of all the pages that `read_page` gives, up to `limit`. A page is read only once the
/// one before it has been used up.
pub(crate) fn items<T>(
    limit: Option<usize>,
    mut read_page: impl FnMut(Option<Span>) -> Pending<Page<T>>,
) -> impl Stream<Item = Result<T, StoreError>> {
    let pages = stream::try_unfold(Some(None), move |next| {
        let reading = next.map(&mut read_page);
        async move {
            let Some(reading) = reading else { return Ok::<_, StoreError>(None) };
            let Page { items, rest } = reading.await?;
            Ok(Some((stream::iter(items).map(Ok::<T, StoreError>), rest.map(Some))))
        }
    });
    pages.try_flatten().take(limit.unwrap_or(usize::MAX))
}
