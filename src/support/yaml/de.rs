//! Trees to types. Errors give the place and the field, and never quote a value of the wrong type,
//! which may be a secret.

use serde::de::{self, DeserializeSeed, IntoDeserializer, Visitor};

use super::{Error, Field, Node, Position, Value};
use crate::support::suggest;

/// Reads a node as whatever type is asked for, and refuses fields which that type lacks.
///
/// The types themselves accept unknown fields, so that an old client can read a newer server.
pub struct Strict<'a>(pub &'a Node);

impl de::Error for Error {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self { at: None, field: String::new(), message: message.to_string() }
    }

    fn missing_field(field: &'static str) -> Self {
        Self { field: field.to_owned(), ..Self::custom("is required; add it") }
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        let hint = suggest::hint(variant, expected.iter().copied());
        Self::custom(format!("{variant:?} is not one of {}{hint}", expected.join(", ")))
    }
}

impl Error {
    /// Adds one step to the front of the field's path.
    fn under(mut self, step: &str, at: Position) -> Self {
        let dot = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        self.field = format!("{step}{dot}{}", self.field);
        self.at = self.at.or(Some(at));
        self
    }
}

impl Strict<'_> {
    fn mismatch(&self, expected: &str) -> Error {
        let found = match &self.0.value {
            Value::Scalar(scalar) if scalar.is_null() => "nothing",
            Value::Scalar(scalar) if scalar.as_integer().is_some() => "a number",
            Value::Scalar(scalar) if scalar.plain => "text",
            Value::Scalar(_) => "quoted text",
            Value::List(_) => "a list",
            Value::Map(_) => "a map",
        };
        de::Error::custom(format!("expected {expected}, found {found}"))
    }
}

macro_rules! forward {
    ($to:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.$to(visitor)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Strict<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.0.value {
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
            Value::Scalar(scalar) if scalar.is_null() => visitor.visit_unit(),
            Value::Scalar(scalar) => match (scalar.as_bool(), scalar.as_integer()) {
                (Some(flag), _) => visitor.visit_bool(flag),
                (_, Some(number)) => visitor.visit_i64(number),
                _ => visitor.visit_str(&scalar.text),
            },
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.0.value {
            Value::Scalar(scalar) if let Some(flag) = scalar.as_bool() => visitor.visit_bool(flag),
            _ => Err(self.mismatch("true or false")),
        }
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.0.value {
            Value::Scalar(scalar) if let Some(number) = scalar.as_integer() => visitor.visit_i64(number),
            _ => Err(self.mismatch("a whole number")),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.0.value {
            Value::Scalar(scalar) if scalar.is_null() => visitor.visit_str(""),
            Value::Scalar(scalar) => visitor.visit_str(&scalar.text),
            _ => Err(self.mismatch("text")),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.0.value {
            Value::List(items) => visitor.visit_seq(Items(items.iter().enumerate())),
            _ => Err(self.mismatch("a list, such as [a, b]")),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.0.value {
            Value::Map(fields) => visitor.visit_map(Fields { rest: fields.iter(), current: None }),
            _ => Err(self.mismatch("a map of keys and values")),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Value::Map(fields) = &self.0.value else {
            return Err(self.mismatch(&format!("a map with fields among {}", known.join(", "))));
        };
        if let Some(unknown) = fields.iter().find(|field| !known.contains(&&*field.key.text)) {
            let mut hint = suggest::hint(&unknown.key.text, known.iter().copied());
            if hint.is_empty() {
                hint = format!("; the fields here are {}", known.join(", "));
            }
            return Err(Error::new(unknown.key_at, &unknown.key.text, format!("unknown field{hint}")));
        }
        let given = fields.iter().filter(|field| !field.value.is_null());
        visitor.visit_map(Fields { rest: given, current: None })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.0.text() {
            Some(text) => visitor.visit_enum(text.into_deserializer()),
            None => Err(self.mismatch(&format!("one of {}", variants.join(", ")))),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward!(deserialize_i64: deserialize_i32 deserialize_u32 deserialize_u64);
    forward!(deserialize_str: deserialize_string deserialize_identifier);
    serde::forward_to_deserialize_any!(i8 i16 u8 u16 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct);
}

struct Items<'a>(std::iter::Enumerate<std::slice::Iter<'a, Node>>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        let Some((index, item)) = self.0.next() else { return Ok(None) };
        seed.deserialize(Strict(item)).map(Some).map_err(|error| error.under(&format!("[{index}]"), item.at))
    }
}

struct Fields<'a, I> {
    rest: I,
    current: Option<&'a Field>,
}

impl<'de, 'a, I: Iterator<Item = &'a Field>> de::MapAccess<'de> for Fields<'a, I> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        self.current = self.rest.next();
        self.current.map(|field| seed.deserialize((*field.key.text).into_deserializer())).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let field = self.current.ok_or_else(|| de::Error::custom("a value was read before its key"))?;
        seed.deserialize(Strict(&field.value)).map_err(|error: Error| error.under(&field.key.text, field.key_at))
    }
}
