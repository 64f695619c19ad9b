//! Makes the OpenAPI document from the routes, and gives them the words to describe themselves in.

use aide::{
    OperationInput, OperationOutput,
    generate::{GenContext, in_context},
    openapi::{
        MediaType, OpenApi, Operation, Parameter, ReferenceOr, RequestBody, Response, SchemaObject, SecurityScheme,
        StatusCode,
    },
    operation::{ParamLocation, add_parameters, parameters_from_schema, set_body},
};
use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};
use serde_json::{Value, json};

use super::{
    body::JsonBody,
    extract::{Named, Params, Segments},
    guard::Routes,
    problem::{self, Problem},
    routes,
};
use crate::model::{Kind, validate};

const JSON: &str = "application/json";
const MANIFEST_TYPES: [&str; 2] = [JSON, "application/yaml"];

pub fn document() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    in_context(|context| context.schema = settings.into_generator());
    let token = SecurityScheme::Http {
        scheme: "bearer".into(),
        bearer_format: None,
        description: Some(
            "From `--token-file`, or from Kubernetes with `--kubernetes`. A server with neither asks for none.".into(),
        ),
        extensions: Default::default(),
    };
    let mut api = OpenApi::default();
    let _ = Routes::describe(routes::declare_all).finish_api_with(&mut api, |api| {
        api.title("Sheaf")
            .version("v1")
            .description(env!("CARGO_PKG_DESCRIPTION"))
            .security_scheme("token", token)
            .security_requirement("token")
            .default_response::<Problem>()
    });
    for (path, item) in api.paths.iter_mut().flat_map(|paths| &mut paths.paths) {
        let names = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        if let Some(item) = item.as_item_mut() {
            item.parameters = names.flat_map(path_parameter).map(ReferenceOr::Item).collect();
        }
    }
    json!(api)
}

fn path_parameter(name: &str) -> Vec<Parameter> {
    let schema = match name {
        "namespace" => json!({"type": "string", "pattern": validate::NAMESPACE_PATTERN, "maxLength": 63}),
        "name" => json!({"type": "string", "pattern": validate::NAME_PATTERN, "maxLength": 253}),
        _ => json!({"type": "string"}),
    };
    let parameters = json_schema!({"properties": {name: schema}, "required": [name]});
    in_context(|context| parameters_from_schema(context, parameters, ParamLocation::Path))
}

/// The description of one route, while it is being written.
pub struct Description(Operation);

impl From<Description> for Operation {
    fn from(description: Description) -> Self {
        description.0
    }
}

impl Description {
    /// Starts from what the handler's extractors say.
    pub fn new<T: Extractors>(is_public: bool) -> Self {
        let mut operation = Operation::default();
        in_context(|context| T::describe(context, &mut operation));
        // The field `security` would leave an empty list out, and that list is what says "no token".
        operation.extensions.extend(is_public.then(|| ("security".into(), json!([]))));
        Self(operation)
    }

    pub fn named(self, id: &str, summary: &str) -> Self {
        Self(Operation { operation_id: Some(id.into()), summary: Some(summary.into()), ..self.0 })
    }

    pub fn note(self, text: &str) -> Self {
        Self(Operation { description: Some(text.into()), ..self.0 })
    }

    /// A route whose summary also says what it answers with.
    pub fn plain(self, id: &str, media_type: &str, summary: &str) -> Self {
        self.named(id, summary).raw(200, &[media_type], summary)
    }

    pub fn header(mut self, name: &str, text: &str) -> Self {
        let headers = json_schema!({"properties": {name: {"type": "string", "description": text}}});
        in_context(|context| add_from_schema(context, &mut self.0, headers, ParamLocation::Header));
        self
    }

    /// For a parameter that the handler takes, but that means nothing for this kind.
    pub fn without_parameter(mut self, name: &str) -> Self {
        self.0.parameters.retain(|it| it.as_item().is_none_or(|it| it.parameter_data_ref().name != name));
        self
    }

    pub fn takes_manifest(self, kind: Kind) -> Self {
        self.takes(&MANIFEST_TYPES, generated(|schemas| kind.schema(schemas)))
    }

    pub fn takes_manifests(self, text: &str) -> Self {
        self.takes(&MANIFEST_TYPES, json_schema!({"description": text}))
    }

    pub fn takes_any_object(self) -> Self {
        self.takes(&[JSON], json_schema!({"type": "object"}))
    }

    fn takes(mut self, media_types: &[&str], schema: Schema) -> Self {
        in_context(|context| set_body(context, &mut self.0, body(media_types, schema)));
        self
    }

    pub fn body_note(mut self, text: &str) -> Self {
        if let Some(body) = self.0.request_body.as_mut().and_then(ReferenceOr::as_item_mut) {
            body.description = Some(text.into());
        }
        self
    }

    pub fn json<T: JsonSchema>(self, status: u16, text: &str) -> Self {
        self.answers(status, response(text, &[JSON], holding(generated(SchemaGenerator::subschema_for::<T>))))
    }

    pub fn object(self, status: u16, kind: Kind, text: &str) -> Self {
        self.answers(status, response(text, &[JSON], holding(generated(|schemas| kind.schema(schemas)))))
    }

    pub fn list(self, kind: Kind) -> Self {
        let list = holding(generated(|schemas| kind.list_schema(schemas)));
        self.answers(200, response("One consistent snapshot.", &[JSON], list))
    }

    /// An answer without a schema.
    pub fn raw(self, status: u16, media_types: &[&str], text: &str) -> Self {
        self.answers(status, response(text, media_types, MediaType::default()))
    }

    /// Server-Sent Events, each with a `T` as its data.
    pub fn event_stream<T: JsonSchema>(self, text: &str) -> Self {
        let mut stream = holding(json_schema!({"type": "string"}));
        stream.extensions.insert("x-data".into(), generated(SchemaGenerator::subschema_for::<T>).into());
        self.answers(200, response(text, &["text/event-stream"], stream))
    }

    fn answers(mut self, status: u16, response: Response) -> Self {
        let responses = &mut self.0.responses.get_or_insert_default().responses;
        responses.insert(StatusCode::Code(status), ReferenceOr::Item(response));
        self
    }
}

fn generated(generate: impl FnOnce(&mut SchemaGenerator) -> Schema) -> Schema {
    in_context(|context| generate(&mut context.schema))
}

fn holding(json_schema: Schema) -> MediaType {
    MediaType { schema: Some(SchemaObject { json_schema, external_docs: None, example: None }), ..MediaType::default() }
}

fn response(text: &str, media_types: &[&str], media: MediaType) -> Response {
    let content = media_types.iter().map(|name| (name.to_string(), media.clone())).collect();
    Response { description: text.into(), content, ..Response::default() }
}

fn body(media_types: &[&str], schema: Schema) -> RequestBody {
    let content = media_types.iter().map(|name| (name.to_string(), holding(schema.clone()))).collect();
    RequestBody { content, required: true, ..RequestBody::default() }
}

fn add_from_schema(context: &mut GenContext, operation: &mut Operation, schema: Schema, location: ParamLocation) {
    let parameters = parameters_from_schema(context, schema, location);
    add_parameters(context, operation, parameters);
}

/// The arguments of a handler, as axum's `Handler` lists them: a marker, and then their types.
pub trait Extractors {
    fn describe(context: &mut GenContext, operation: &mut Operation);
}

macro_rules! extractors {
    ($(($($argument:ident),*))*) => {$(
        impl<Marker, $($argument: OperationInput),*> Extractors for (Marker, $($argument,)*) {
            fn describe(context: &mut GenContext, operation: &mut Operation) {
                <($($argument,)*)>::operation_input(context, operation);
            }
        }
    )*};
}

extractors!(()(A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E));

// The parameters in a path are described with the path.
impl OperationInput for Named {}
impl<T> OperationInput for Segments<T> {}

impl<T: JsonSchema> OperationInput for Params<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        let schema = T::json_schema(&mut context.schema);
        add_from_schema(context, operation, schema, ParamLocation::Query);
    }
}

impl<T: JsonSchema> OperationInput for JsonBody<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        let schema = context.schema.subschema_for::<T>();
        set_body(context, operation, body(&[JSON], schema));
    }
}

impl OperationOutput for Problem {
    type Inner = Self;

    fn operation_response(context: &mut GenContext, _: &mut Operation) -> Option<Response> {
        let schema = context.schema.subschema_for::<Self>();
        Some(response("The cause, and the fix.", &[problem::MEDIA_TYPE], holding(schema)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_operation_has_an_id_of_its_own_and_an_answer_besides_the_problem() {
        let (document, mut ids) = (document(), BTreeSet::new());
        for (path, item) in document["paths"].as_object().unwrap() {
            for (method, operation) in item.as_object().unwrap().iter().filter(|(key, _)| *key != "parameters") {
                assert!(ids.insert(operation["operationId"].as_str().unwrap()), "{method} {path}");
                assert!(operation["responses"].as_object().unwrap().len() > 1, "{method} {path}");
            }
        }
    }
}
