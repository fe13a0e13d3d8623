//! The option `attach`: the files that go with the user's turn.

use serde_json::Value;

use crate::actors::host::{Context, Options};
use crate::expr::{JsonTemplate, Missing};
use crate::failure::Failure;
use crate::llm::Parts;

pub(crate) const ATTACH: &str = "attach";
/// An input to which nothing was attached may have no `files`, and then these are no mistake.
const INPUT_FILES: [&str; 2] = ["${payload.files}", "${start.files}"];

#[derive(Default)]
pub(super) struct Attach {
    /// The files that are the same for every message. The loader has read those that were paths.
    pub written: Parts,
    computed: Vec<Computed>,
}

struct Computed {
    template: JsonTemplate,
    is_input_files: bool,
}

impl Attach {
    pub(super) fn read(options: &mut Options<'_>) -> Self {
        let mut attach = Self::default();
        for item in options.raw(ATTACH).map_or(&[][..], items_of) {
            // A file comes first, since its name may look like a placeholder.
            let Err(fault) = attach.written.push_json(item) else { continue };
            let Some(template) = options.tree_in(ATTACH, item) else { continue };
            let is_a_path = item.is_string() && template.templates().iter().any(|it| !it.is_lone());
            if template.constant().is_some() || is_a_path {
                options.fault(ATTACH, format!("{ATTACH}: {fault}"));
            }
            let is_input_files = INPUT_FILES.iter().any(|it| item == it);
            attach.computed.push(Computed { template, is_input_files });
        }
        attach
    }

    pub(super) fn is_empty(&self) -> bool {
        self.written.is_empty() && self.computed.is_empty()
    }

    /// Adds the files of the message.
    pub(super) fn add_computed(&self, parts: &mut Parts, cx: &Context) -> Result<(), Failure> {
        let input_has_files =
            || cx.input().field("files").is_some_and(|it| !items_of(it).is_empty());
        for Computed { template, is_input_files } in &self.computed {
            match template.render(cx, Missing::Fail) {
                Ok(files) => parts
                    .push_json(&files)
                    .map_err(|fault| Failure::invalid(format_args!("{ATTACH}: {fault}")))?,
                Err(_) if *is_input_files && !input_has_files() => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

/// Refuses a prompt in which a placeholder has spelt out a file. It would be paid for, and not seen.
pub(super) fn refuse_file_as_text(prompt: &str) -> Result<(), Failure> {
    // A prompt may show the form of a file, with a short example.
    const LEAST_DATA_BYTES: usize = 1024;
    const TYPE: &str = r#""mediaType":""#;
    let has_data = |at: usize| {
        let mut pieces = prompt[at + TYPE.len()..].split('"').skip(2).step_by(2);
        pieces.next() == Some("data")
            && pieces.next().is_some_and(|it| it.len() >= LEAST_DATA_BYTES)
    };
    if prompt.len() > LEAST_DATA_BYTES
        && memchr::memmem::find_iter(prompt.as_bytes(), TYPE).any(has_data)
    {
        return Err(Failure::invalid(
            "prompt holds a file as base64 text; give the file to attach",
        ));
    }
    Ok(())
}

/// A list's items. Any other value but `null` is one item.
pub(crate) fn items_of(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}
