//! Checking JSON against a schema, with faults that a model or a person can act on.

use serde_json::Value;

const MAX_FAULTS: usize = 8;
const LONGEST_FAULT_CHARS: usize = 300;

/// A compiled JSON Schema. References to files and the network are never followed.
pub(crate) struct Schema {
    source: Value,
    validator: jsonschema::Validator,
}

impl Schema {
    /// Compiles a schema whose `format` is not checked, whichever draft it names.
    pub(crate) fn compile(source: &Value) -> Result<Self, String> {
        Self::build(source, jsonschema::options().should_validate_formats(false))
    }

    /// Checks formats such as `date` too.
    pub(crate) fn compile_with_formats(source: &Value) -> Result<Self, String> {
        Self::build(source, jsonschema::options().should_validate_formats(true))
    }

    fn build(source: &Value, options: jsonschema::ValidationOptions) -> Result<Self, String> {
        let validator = options.build(source).map_err(|error| error.to_string())?;
        Ok(Self { source: source.clone(), validator })
    }

    pub(crate) fn source(&self) -> &Value {
        &self.source
    }

    /// The first few ways in which `value` breaks the schema, as one line.
    pub(crate) fn check(&self, value: &Value) -> Result<(), String> {
        if self.validator.is_valid(value) {
            return Ok(());
        }
        let describe = |fault: jsonschema::ValidationError<'_>| {
            let mut text = fault.to_string();
            if text.chars().count() > LONGEST_FAULT_CHARS {
                text = fault.masked().to_string().chars().take(LONGEST_FAULT_CHARS).collect();
            }
            match fault.instance_path().as_str() {
                "" => text,
                path => format!("{path}: {text}"),
            }
        };
        let faults = self.validator.iter_errors(value).take(MAX_FAULTS).map(describe);
        Err(faults.collect::<Vec<_>>().join("; "))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_format_is_checked_only_on_request_under_any_draft() {
        let schema =
            json!({ "$schema": "http://json-schema.org/draft-07/schema#", "format": "date" });
        let passes =
            |schema: Result<Schema, String>| schema.unwrap().check(&json!("today")).is_ok();
        assert!(passes(Schema::compile(&schema)) && !passes(Schema::compile_with_formats(&schema)));
    }
}
