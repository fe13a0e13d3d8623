//! The images and PDFs that a provider takes, and what becomes of the others.
//!
//! A user's file that cannot be sent fails the call. A tool's gives way to a note, and so do the
//! oldest files of a history that has outgrown a limit, which would otherwise fail every later call.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::context::BYTES_PER_TOKEN;
use super::quirks::Quirk;
use super::wire::Format;
use super::{ChatRequest, Media, Parts, Role, Route, Turn};
use crate::attachment::Extent;

const MB: usize = 1_000_000;
/// Anthropic takes fewer images and pages for a model whose window is no larger.
const SMALL_WINDOW: u64 = 200_000;
/// A request with more images than this has the lower limit on their sides.
const FEW_IMAGES: usize = 20;

struct Limits {
    takes_images: bool,
    takes_pdfs: bool,
    image_bytes: usize,
    /// In pixels.
    side: usize,
    side_among_many: usize,
    /// This and the rest are for all of a request's files together.
    images: usize,
    pages: usize,
    bytes: usize,
}

/// Why each file is left out, by the number of its turn and its own number there.
type LeftOut = BTreeMap<(usize, usize), String>;

/// What some files come to.
#[derive(Clone, Copy, Default)]
struct Totals {
    images: usize,
    /// The longest of any image.
    side: usize,
    pages: usize,
    bytes: usize,
}

impl Totals {
    fn and(mut self, file: &Media) -> Self {
        self.bytes += file.bytes();
        match file.extent {
            Extent::Pages(pages) => self.pages += pages,
            Extent::Pixels(width, height) => {
                self.images += 1;
                self.side = width.max(height).max(self.side);
            }
        }
        self
    }
}

impl Limits {
    fn of(route: &Route, request: &ChatRequest<'_>) -> Self {
        let quirks = request.quirks.and(route.quirks);
        let takes_images = !quirks.has(Quirk::NoImages);
        let usual = Self {
            takes_images,
            takes_pdfs: takes_images && !quirks.has(Quirk::NoPdfs),
            image_bytes: usize::MAX,
            side: usize::MAX,
            side_among_many: usize::MAX,
            images: 1_500,
            pages: usize::MAX,
            bytes: 50 * MB,
        };
        let most = if request.window.is_some_and(|it| it <= SMALL_WINDOW) { 100 } else { 600 };
        match route.format {
            Format::Chat | Format::Responses => usual,
            Format::Ollama => Self { takes_pdfs: false, ..usual },
            // Its own limits are on base64: 10 MB for an image, and 32 MB for the whole request.
            Format::Anthropic => Self {
                image_bytes: 7_500_000,
                side: 8_000,
                side_among_many: 2_000,
                images: most,
                pages: most,
                bytes: 23 * MB,
                ..usual
            },
        }
    }

    /// Why `file` cannot be sent, even alone.
    fn refusal_of(&self, file: &Media) -> Option<String> {
        match file.extent {
            Extent::Pages(_) if !self.takes_pdfs => Some("the model takes no PDFs".into()),
            Extent::Pixels(..) if !self.takes_images => Some("the model takes no images".into()),
            Extent::Pixels(..) if file.bytes() > self.image_bytes => {
                let limit = self.image_bytes as f64 / MB as f64;
                Some(format!("the provider takes no image above {limit} MB"))
            }
            Extent::Pixels(width, height) if width.max(height) > self.side => {
                Some(format!("the provider takes no image with a side above {} pixels", self.side))
            }
            _ => self.excess_of(Totals::default().and(file)),
        }
    }

    /// Why files with these totals cannot be sent together.
    fn excess_of(&self, Totals { images, side, pages, bytes }: Totals) -> Option<String> {
        let limit = if bytes > self.bytes {
            format!("{} MB of files", self.bytes / MB)
        } else if pages > self.pages {
            format!("{} pages", self.pages)
        } else if images > self.images {
            format!("{} images", self.images)
        } else if images > FEW_IMAGES && side > self.side_among_many {
            format!("{FEW_IMAGES} images if one has a side above {} pixels", self.side_among_many)
        } else {
            return None;
        };
        Some(format!("a request to this provider can have at most {limit}"))
    }

    /// It goes through the files in order and drops many at a time. So a longer history leaves out
    /// the same ones for a long while, and the provider's cache holds.
    fn left_out(&self, turns: &[Arc<Turn>]) -> Result<LeftOut, String> {
        let task = latest_user_turns(turns);
        let mut left_out = LeftOut::new();
        let mut kept: Vec<((usize, usize), &Media)> = Vec::new();
        let mut totals = Totals::default();
        for (number, turn) in turns.iter().enumerate() {
            for (index, file) in turn.files().iter().enumerate() {
                let refuse = |why| format!("the file {file} cannot be sent: {why}");
                match self.refusal_of(file) {
                    Some(why) if turn.role() == Role::User => return Err(refuse(why)),
                    Some(why) => _ = left_out.insert((number, index), why),
                    None => {
                        kept.push(((number, index), file));
                        totals = totals.and(file);
                    }
                }
                while let Some(why) = self.excess_of(totals) {
                    let places = kept.iter().map(|(place, _)| *place);
                    let others = Vec::from_iter(places.filter(|(turn, _)| !task.contains(turn)));
                    if others.is_empty() {
                        return Err(refuse(why));
                    }
                    let older_half = &others[..others.len().div_ceil(2)];
                    left_out.extend(older_half.iter().map(|place| (*place, why.clone())));
                    kept.retain(|(place, _)| !left_out.contains_key(place));
                    totals =
                        kept.iter().map(|(_, file)| *file).fold(Totals::default(), Totals::and);
                }
            }
        }
        Ok(left_out)
    }
}

fn latest_user_turns(turns: &[Arc<Turn>]) -> Range<usize> {
    let after = |found: Option<usize>| found.map_or(0, |number| number + 1);
    let end = after(turns.iter().rposition(|turn| turn.role() == Role::User));
    after(turns[..end].iter().rposition(|turn| turn.role() != Role::User))..end
}

impl ChatRequest<'_> {
    pub(crate) fn has_files(&self) -> bool {
        self.turns.iter().any(|turn| !turn.files().is_empty())
    }

    /// Fails with the name of a user's file that `route` cannot take, and the reason.
    pub(crate) fn check_files(&self, route: &Route) -> Result<(), String> {
        Limits::of(route, self).left_out(self.turns).map(drop)
    }

    /// The turns with notes in place of the files that are left out. `None` if there are none.
    pub(super) fn turns_within_limits(&self, route: &Route) -> Option<Vec<Arc<Turn>>> {
        let left_out = Limits::of(route, self).left_out(self.turns).ok()?;
        let within_limits = |(number, turn): (usize, &Arc<Turn>)| {
            if left_out.range((number, 0)..(number + 1, 0)).next().is_none() {
                return turn.clone();
            }
            let mut parts = Parts::from(turn.content().to_owned());
            for (index, file) in turn.files().iter().enumerate() {
                match left_out.get(&(number, index)) {
                    Some(why) => parts.push_text(&format!(
                        r#"[The file {file}, under the id "{}", is not shown: {why}]"#,
                        turn.id()
                    )),
                    None => parts.files.push(file.clone()),
                }
            }
            Arc::new(turn.with_content(parts.text).with_files(parts.files))
        };
        (!left_out.is_empty()).then(|| self.turns.iter().enumerate().map(within_limits).collect())
    }

    /// The size of its body for `route`, with each file counted as a text of as many tokens. All
    /// estimates of what a call costs start from this.
    pub(crate) fn counted_bytes(&self, route: &Route, body_bytes: usize) -> usize {
        if !self.has_files() {
            return body_bytes;
        }
        self.as_sent_to(route, |request| {
            let files = request.turns.iter().flat_map(|turn| turn.files());
            files.fold(body_bytes, |bytes, file| {
                (bytes + file.tokens() * BYTES_PER_TOKEN).saturating_sub(file.data.len())
            })
        })
    }
}
