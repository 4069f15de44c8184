//! JSON Schemas for the types that are written as text.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::{Blank, Name, Scope, ToolName};

macro_rules! text {
    ($(<$inner:ident>)? for $type:ty, $schema:tt) => {
        impl$(<$inner>)? JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

text!(for Name, {"type": "string", "pattern": "^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"});
text!(for Scope, {"type": "string", "pattern": "^(naomi|(agent|team|workflow):[A-Za-z0-9][A-Za-z0-9_-]{0,63})?$"});
text!(for ToolName, {"type": "string"});
text!(<T> for Blank<T>, {"type": "string"});
