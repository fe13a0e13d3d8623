//! Workflow files: their formats and their checks.
