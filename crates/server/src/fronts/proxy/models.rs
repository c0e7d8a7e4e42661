//! `GET /v1/models`: every model that this caller may name, in the form of the call's API.

use std::collections::HashSet;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::Response;
use serde_json::{Value, json};
use tokenweir::Refusal;
use tokenweir::route::Target;
use tokenweir_usage::Api;
use tokio::time::timeout;

use super::context::RequestContext;
use super::upstream::{Outgoing, Provider, forwarded_query};
use super::{ProxyBody, intake};
use crate::call;

/// How long one provider may hold up the list.
const LISTING_TIME_MAX: Duration = Duration::from_secs(10);
const PAGES_MAX: usize = 50;
const PAGE_BYTES_MAX: usize = 16 << 20;
/// The answer is one page, so a client's paging is not passed on.
const PAGING_PARAMETERS: [&str; 5] = ["limit", "after_id", "before_id", "pageSize", "pageToken"];

/// Joins the providers' lists and the routes. With neither, there is nothing to answer with.
pub async fn list(context: &RequestContext, asked: &Outgoing) -> Option<Response<ProxyBody>> {
    let api = asked.endpoint.api;
    let providers = context.settings.directory.providers_of(api);
    let allowed = providers.filter(|provider| may_use(context, &Target::new(&provider.name, "")));
    let lists = join_all(allowed.map(|provider| models_of(context, provider, asked))).await;
    let mut models = routes(context, api);
    if models.is_empty() && lists.iter().all(Option::is_none) {
        return None;
    }
    models.extend(lists.into_iter().flatten().flatten());
    // Several providers of one wildcard route may list the same model.
    let mut names = HashSet::new();
    models.retain(|model| names.insert(model[name_field(api)].to_string()));
    let id_of = |model: Option<&Value>| model.map(|model| model["id"].clone());
    Some(ProxyBody::json(&match api {
        Api::OpenAi => json!({ "object": "list", "data": models }),
        Api::Anthropic => json!({
            "first_id": id_of(models.first()),
            "last_id": id_of(models.last()),
            "has_more": false,
            "data": models,
        }),
        Api::Gemini => json!({ "models": models }),
    }))
}

/// A spent cap hides no model, since it lifts by itself.
fn may_use(context: &RequestContext, target: &Target) -> bool {
    let verdict = context.service().check(&call::free_request(context.subjects(target)));
    matches!(verdict, Ok(_) | Err(Refusal::Exceeded(_)))
}

/// The routes that have a target which the caller may use.
fn routes(context: &RequestContext, api: Api) -> Vec<Value> {
    let is_open = |name: &&str| {
        let route = context.settings.directory.named_route(api, name);
        route.is_some_and(|route| route.targets().any(|target| may_use(context, target)))
    };
    let describe = |name: &str| match api {
        Api::OpenAi => {
            json!({ "id": name, "object": "model", "created": 0, "owned_by": "tokenweir" })
        }
        Api::Anthropic => json!({
            "id": name,
            "type": "model",
            "display_name": name,
            "created_at": "1970-01-01T00:00:00Z",
        }),
        Api::Gemini => json!({
            "name": format!("models/{name}"),
            "displayName": name,
            "supportedGenerationMethods": ["generateContent", "countTokens"],
        }),
    };
    context.config().routes.keys().map(|name| name.trim()).filter(is_open).map(describe).collect()
}

/// The models of one provider that the caller may use, under the names that lead to them.
async fn models_of(
    context: &RequestContext,
    provider: &Provider,
    asked: &Outgoing,
) -> Option<Vec<Value>> {
    let Ok(Some(listed)) = timeout(LISTING_TIME_MAX, fetch_all(context, provider, asked)).await
    else {
        tracing::warn!(provider = provider.name, "the provider did not list its models");
        return None;
    };
    let field = name_field(provider.api);
    let prefix = if provider.api == Api::Gemini { "models/" } else { "" };
    let under_each_name = |model: Value| {
        let own_name = model.get(field)?.as_str()?.strip_prefix(prefix)?;
        let renamed = |name: String| {
            let mut model = model.clone();
            model[field] = format!("{prefix}{name}").into();
            model
        };
        Some(Vec::from_iter(names_for(context, provider, own_name).into_iter().map(renamed)))
    };
    Some(listed.into_iter().filter_map(under_each_name).flatten().collect())
}

/// The names by which the caller gets this model of this provider.
fn names_for(context: &RequestContext, provider: &Provider, model: &str) -> Vec<String> {
    if !may_use(context, &Target::new(&provider.name, model)) {
        return Vec::new();
    }
    let directory = &context.settings.directory;
    let mut names = directory.wildcard_names_for(provider, model);
    names.push(directory.name_for(provider, model));
    names
}

fn name_field(api: Api) -> &'static str {
    if api == Api::Gemini { "name" } else { "id" }
}

async fn fetch_all(
    context: &RequestContext,
    provider: &Provider,
    asked: &Outgoing,
) -> Option<Vec<Value>> {
    let field = if provider.api == Api::Gemini { "models" } else { "data" };
    let mut models = Vec::new();
    let mut cursor = None;
    for _ in 0..PAGES_MAX {
        let mut page = fetch_page(context, provider, asked, cursor.as_deref()).await?;
        let next = next_cursor(&page);
        // Together AI answers with a bare list.
        let listed = if page.is_array() { &mut page } else { page.get_mut(field)? };
        models.append(listed.as_array_mut()?);
        if next.is_none() || next == cursor {
            break;
        }
        cursor = next;
    }
    Some(models)
}

/// The query parameter that asks for the page after this one.
fn next_cursor(page: &Value) -> Option<String> {
    let (name, value) = if page["has_more"] == true {
        ("after_id", &page["last_id"])
    } else {
        ("pageToken", &page["nextPageToken"])
    };
    let value = value.as_str().filter(|value| !value.is_empty())?;
    Some(form_urlencoded::Serializer::new(String::new()).append_pair(name, value).finish())
}

async fn fetch_page(
    context: &RequestContext,
    provider: &Provider,
    asked: &Outgoing,
    cursor: Option<&str>,
) -> Option<Value> {
    let is_paging =
        |pair: &str| PAGING_PARAMETERS.contains(&pair.split('=').next().unwrap_or(pair));
    let kept = forwarded_query(&asked.head.uri).filter(|pair| !is_paging(pair));
    let query = kept.chain(cursor).collect::<Vec<_>>().join("&");
    let mut head = asked.head.clone();
    head.uri = format!("{}?{query}", head.uri.path()).parse().ok()?;
    let outgoing = intake::inspect(asked.endpoint.clone(), head, Bytes::new()).ok()?;

    let target = Target::new(&provider.name, "");
    let answer = context.settings.directory.send(&target, &outgoing).await.ok()?;
    if !answer.status().is_success() {
        return None;
    }
    let mut reply = answer.into_body();
    let mut text = Vec::new();
    while reply.end().is_none() && text.len() <= PAGE_BYTES_MAX {
        text.extend_from_slice(&reply.read().await);
    }
    serde_json::from_slice(&text).ok()
}
