//! Reads the YAML that a command prints, with other code than the command's own.

use libyaml_safer::{EventData, Parser, ScalarStyle};
use serde_json::Value;

pub fn documents(text: &str) -> Vec<Value> {
    let (mut bytes, mut parser) = (text.as_bytes(), Parser::new());
    parser.set_input_string(&mut bytes);
    // The children of each list or map that is open.
    let mut open: Vec<Vec<Value>> = vec![Vec::new()];
    loop {
        let value = match parser.parse().unwrap().data {
            EventData::StreamEnd => return open.remove(0),
            EventData::SequenceStart { .. } | EventData::MappingStart { .. } => {
                open.push(Vec::new());
                continue;
            }
            EventData::SequenceEnd => open.pop().unwrap().into(),
            EventData::MappingEnd => {
                open.pop().unwrap().chunks(2).map(|it| (super::text(&it[0]), it[1].clone())).collect()
            }
            EventData::Scalar { value, style: ScalarStyle::Plain, .. } => {
                serde_json::from_str(&value).unwrap_or(value.into())
            }
            EventData::Scalar { value, .. } => value.into(),
            _ => continue,
        };
        open.last_mut().unwrap().push(value);
    }
}
