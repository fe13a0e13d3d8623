//! JSON Schemas for the public types that are serialised by hand.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::message::{Metadata, Payload};
use crate::timestamp::Timestamp;

macro_rules! described {
    ($($type:ty => $schema:tt),* $(,)?) => {
        $(impl JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        })*
    };
}

described! {
    Payload => {},
    Metadata => { "type": "object" },
    Timestamp => { "type": "string", "format": "date-time" },
}
