//! Lists of turns as a journal has them.

use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Media, Turn};

/// Turns with all their files.
pub(crate) struct WholeTurns<'a>(pub &'a [Arc<Turn>]);

/// Turns whose files are described, and their data left out. The run's input, a tool's result, the
/// workflow or the conversation has that already.
pub(crate) struct Outlines<'a>(pub &'a [Arc<Turn>]);

#[derive(Serialize)]
#[serde(untagged)]
enum Form<'a> {
    Json(&'a RawValue),
    Whole(&'a Turn),
    Outline(Value),
}

impl<'a> Form<'a> {
    fn whole(turn: &'a Turn) -> Self {
        turn.kept_json().map_or(Self::Whole(turn), Self::Json)
    }

    fn outline(turn: &'a Turn) -> Self {
        if turn.files().is_empty() {
            return Self::whole(turn);
        }
        let describe = |file: &Media| {
            let Media { name, media_type, digest, .. } = file;
            json!({ "name": name, "mediaType": media_type, "bytes": file.bytes(), "digest": digest })
        };
        let mut outline = json!(turn.with_content(turn.content().into()));
        outline["attached"] = turn.files().iter().map(describe).collect();
        Self::Outline(outline)
    }
}

impl Serialize for WholeTurns<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|turn| Form::whole(turn)))
    }
}

impl Serialize for Outlines<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|turn| Form::outline(turn)))
    }
}
