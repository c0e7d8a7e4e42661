//! The OpenAPI document, made from the routes and from the types that the calls read and write.

use std::sync::LazyLock;

use bytes::Bytes;
use http::StatusCode;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};
use tokenweir::Rule;

use super::error::Failure;
use super::reply::{self, Reply};
use super::route::Route;
use super::{Probe, decisions, forward_auth, insights, keys, paging, rules, settling, status};
use crate::auth::Role;
use crate::keys::KeySpec;
use crate::proxy::OwnUsage;

pub fn answer() -> Reply {
    static DOCUMENT: LazyLock<Bytes> = LazyLock::new(|| document().to_string().into());
    reply::json_text(DOCUMENT.clone())
}

fn calls() -> Vec<Call> {
    vec![
        Call::new("POST /api/v1/acquire", "Admit a call, and hold its estimate")
            .body::<decisions::Ask>()
            .answer::<decisions::Acquired>()
            .errors(&[429, 503]),
        Call::new("POST /api/v1/check", "Answer as acquire would, and charge nothing")
            .body::<decisions::Ask>()
            .answer::<decisions::Checked>(),
        Call::new("POST /api/v1/settle", "Charge what a call used, and free its hold")
            .body::<settling::Settlement>()
            .errors(&[404, 503]),
        Call::new("POST /api/v1/renew", "Extend a reservation")
            .body::<settling::Renewal>()
            .errors(&[404, 503]),
        Call::new("POST /api/v1/record", "Charge usage that had no reservation")
            .body::<settling::Record>()
            .errors(&[503]),
        Call::new("GET /api/v1/forward-auth", "Admit a request for nginx, Traefik or Caddy")
            .query::<forward_auth::ForwardQuery>()
            .errors(&[429, 503]),
        Call::new("GET /api/v1/status", "Show what is used and left")
            .query::<status::StatusQuery>()
            .answer::<status::StatusList>(),
        Call::new("GET /api/v1/rules", "List the rules")
            .query::<paging::Query>()
            .answer::<rules::RuleList>(),
        Call::new("PUT /api/v1/rules", "Create or edit rules, all of them or none")
            .body::<rules::Written>()
            .answer::<rules::RuleList>()
            .errors(&[503]),
        Call::new("GET /api/v1/rules/{id}", "Show a rule").answer::<Rule>().errors(&[404]),
        Call::new("DELETE /api/v1/rules/{id}", "Delete a manual rule").errors(&[404, 409, 503]),
        Call::new("POST /api/v1/rules/{id}/reset", "Clear the counts of a rule, or of one child")
            .optional_body::<rules::Reset>()
            .errors(&[404, 503]),
        Call::new("POST /api/v1/reset", "Clear the counts of every rule").errors(&[503]),
        Call::new("GET /api/v1/rules/{id}/children", "List a rule's heaviest children or callers")
            .query::<insights::SearchQuery>()
            .answer::<insights::ChildList>()
            .errors(&[404]),
        Call::new("GET /api/v1/overview", "Show this instance's traffic and its cluster")
            .answer::<insights::Overview>(),
        Call::new("GET /api/v1/overview/rules", "Search and sort the rules, with their activity")
            .query::<insights::ActivityQuery>()
            .answer::<insights::ActivityList>(),
        Call::new("GET /api/v1/refusals", "List this instance's latest refusals")
            .query::<insights::SearchQuery>()
            .answer::<insights::RefusalList>(),
        Call::new("GET /api/v1/keys", "List the managed keys")
            .query::<paging::Query>()
            .answer::<keys::KeyList>(),
        Call::new("POST /api/v1/keys", "Create a key of the proxy")
            .body::<KeySpec>()
            .answer::<keys::CreatedKey>()
            .errors(&[503]),
        Call::new("DELETE /api/v1/keys/{id}", "Revoke a key").errors(&[404, 503]),
        Call::new("GET /api/v1/openapi.json", "This document"),
        Call { media_type: "text/plain", ..Call::new("GET /metrics", "Metrics for Prometheus") }
            .answer::<String>(),
        Call::new("GET /healthz", "Tell that the process serves").answer::<Probe>(),
        Call::new("GET /readyz", "Tell whether it can decide").answer::<Probe>().errors(&[503]),
    ]
}

type SchemaOf = fn(&mut SchemaGenerator) -> Schema;

struct Call {
    /// The method and the path.
    line: &'static str,
    summary: &'static str,
    query: Option<SchemaOf>,
    /// With whether it is required.
    body: Option<(SchemaOf, bool)>,
    answer: SchemaOf,
    media_type: &'static str,
    /// Beside those that any call can have.
    errors: &'static [u16],
}

impl Call {
    fn new(line: &'static str, summary: &'static str) -> Self {
        let (answer, media_type) = (serde_json::Map::json_schema, "application/json");
        Self { line, summary, query: None, body: None, answer, media_type, errors: &[] }
    }

    fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    fn body<T: JsonSchema>(self) -> Self {
        Self { body: Some((T::json_schema, true)), ..self }
    }

    fn optional_body<T: JsonSchema>(self) -> Self {
        Self { body: Some((T::json_schema, false)), ..self }
    }

    fn answer<T: JsonSchema>(self) -> Self {
        Self { answer: SchemaGenerator::subschema_for::<T>, ..self }
    }

    fn errors(self, errors: &'static [u16]) -> Self {
        Self { errors, ..self }
    }

    fn operation(&self, route: Route, schemas: &mut Schemas) -> Value {
        let name = format!("{route:?}");
        let mut operation = json!({
            "operationId": name.split('(').next(),
            "summary": self.summary,
            "parameters": self.parameters(schemas),
            "responses": self.responses(route.role(), schemas),
        });
        match route.role() {
            Role::Anyone => operation["security"] = json!([]),
            role => {
                operation["description"] = format!("Needs the {role} token at the least.").into()
            }
        }
        if let Some((body, required)) = self.body {
            let content = json!({ "application/json": { "schema": body(&mut schemas.read) } });
            operation["requestBody"] = json!({ "required": required, "content": content });
        }
        operation
    }

    fn parameters(&self, schemas: &mut Schemas) -> Vec<Value> {
        let id = json!({ "type": "string", "pattern": "^[0-9a-f]{16}$" });
        let id = json!({ "name": "id", "in": "path", "required": true, "schema": id });
        let mut parameters = Vec::from_iter(self.line.contains("{id}").then_some(id));
        let query = self.query.and_then(|query| query(&mut schemas.read).remove("properties"));
        for (name, field) in query.iter().flat_map(Value::as_object).flatten() {
            // A query leaves a field out where JSON may write null.
            let mut schema = field.clone();
            if let Some(kind) = field["type"].get(0) {
                schema["type"] = kind.clone();
            }
            parameters.push(json!({ "name": name, "in": "query", "schema": schema }));
        }
        parameters
    }

    fn responses(&self, role: Role, schemas: &mut Schemas) -> Value {
        let mut responses = if self.line.starts_with("DELETE") {
            json!({ "204": { "description": "Done" } })
        } else {
            let schema = (self.answer)(&mut schemas.written);
            let content = json!({ self.media_type: { "schema": schema } });
            json!({ "200": { "description": "Done", "content": content } })
        };
        let failure = schemas.written.subschema_for::<Failure>();
        let of_tokens: &[u16] = if role == Role::Anyone { &[] } else { &[401, 403] };
        for code in [&[400, 408, 413], of_tokens, self.errors].concat() {
            let reason = StatusCode::from_u16(code).ok().and_then(|code| code.canonical_reason());
            let content = json!({ "application/json": { "schema": failure } });
            responses[code.to_string()] = json!({ "description": reason, "content": content });
        }
        responses
    }
}

/// A type may be read in more forms than it is written in.
struct Schemas {
    read: SchemaGenerator,
    written: SchemaGenerator,
}

/// The proxy's one call of its own. Its other paths are the vendors'.
fn own_usage(schemas: &mut Schemas) -> Value {
    let call = Call::new("GET /v1/usage", "Show a key of the proxy its own limits");
    json!({
        "operationId": "OwnUsage",
        "summary": call.summary,
        "security": [{ "key": [] }],
        "responses": call.answer::<OwnUsage>().responses(Role::Service, schemas),
    })
}

fn document() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut schemas = Schemas {
        read: settings.clone().with(|settings| settings.inline_subschemas = true).into_generator(),
        written: settings.for_serialize().into_generator(),
    };
    let mut paths = json!({});
    for call in calls() {
        if let Some((method, path)) = call.line.split_once(' ')
            && let Ok(Ok(route)) = method.parse().map(|method| Route::find(&method, path))
        {
            paths[path][method.to_lowercase()] = call.operation(route, &mut schemas);
        }
    }
    paths["/v1/usage"]["get"] = own_usage(&mut schemas);
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "tokenweir",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Rate limits and budgets for AI traffic.",
        },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": {
                "token": { "type": "http", "scheme": "bearer" },
                "key": { "type": "http", "scheme": "bearer", "description": "A key of the proxy." },
            },
            "schemas": schemas.written.take_definitions(true),
        },
    })
}
