//! Trees to JSON, typed as Kubernetes types YAML.

use std::sync::Arc;

use serde_json::{Number, Value as Json};

use super::{Node, Scalar, Value};

impl Node {
    pub fn to_json(&self) -> Json {
        match &self.value {
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(fields) => fields.iter().map(|field| (&*field.key.text, field.value.to_json())).collect(),
            Value::Scalar(scalar) if scalar.is_null() => Json::Null,
            Value::Scalar(scalar) => (scalar.as_bool().map(Json::Bool))
                .or_else(|| number(scalar).map(Json::Number))
                .unwrap_or_else(|| (*scalar.text).into()),
        }
    }
}

impl Scalar {
    /// What a key becomes when Helm or kubectl turns its map into JSON: `yes` is `true`, and `0x10` is `16`.
    pub fn as_key(&self) -> Arc<str> {
        match (self.as_bool(), number(self)) {
            (Some(flag), _) => flag.to_string().into(),
            (_, Some(number)) if number.is_f64() => number.as_f64().unwrap_or_default().to_string().into(),
            (_, Some(number)) => number.to_string().into(),
            (None, None) => self.text.clone(),
        }
    }
}

fn number(scalar: &Scalar) -> Option<Number> {
    if !scalar.is_typed_by_text() || !scalar.text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    let text = scalar.text.replace('_', "");
    let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
    let prefixed = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)].into_iter().find_map(|(prefix, radix)| {
        let digits = digits.strip_prefix(prefix).filter(|digits| !digits.starts_with(['+', '-']))?;
        i128::from_str_radix(&format!("{sign}{digits}"), radix).ok()
    });
    prefixed.and_then(Number::from_i128).or_else(|| Number::from_f64(text.parse().ok()?))
}

#[cfg(test)]
mod tests {
    #[test]
    fn scalars_are_typed_as_kubectl_types_them() {
        let text = "[yes, 'yes', 0644, 0x1f, -7, 1_000, 1.5, 1e3, 0, '5', !!str 5, ~, 1.2.3, 500m, -, +inf]";
        let expected = serde_json::json!([
            true, "yes", 420, 31, -7, 1000, 1.5, 1e3, 0, "5", "5", null, "1.2.3", "500m", "-", "+inf"
        ]);
        assert_eq!(
            crate::support::yaml::parse(text.replace(" -,", " '-',").as_bytes()).unwrap()[0].to_json(),
            expected
        );
    }
}
