//! The table of known paths, and matching against it.

use std::ops::Range;

use super::{Api, Endpoint, Operation, Place};

/// Patterns below an API's prefix. `{model}` may hold slashes; `{id}` is one segment.
type Routes = &'static [(&'static str, &'static str, Operation)];

const OPENAI: Routes = &[
    ("POST", "/chat/completions", Operation::Chat),
    ("POST", "/responses", Operation::Responses),
    ("POST", "/embeddings", Operation::Embeddings),
    ("POST", "/completions", Operation::Completions),
    ("POST", "/rerank", Operation::Rerank),
    ("POST", "/responses/compact", Operation::Compact),
    ("POST", "/responses/input_tokens", Operation::CountTokens),
    ("POST", "/responses/{id}/cancel", Operation::CancelResponse),
    ("POST", "/audio/transcriptions", Operation::Transcription),
    ("POST", "/audio/translations", Operation::Transcription),
    ("POST", "/audio/speech", Operation::Speech),
    ("POST", "/images/generations", Operation::Images),
    ("POST", "/images/edits", Operation::Images),
    ("POST", "/images/variations", Operation::Images),
    ("POST", "/moderations", Operation::Moderations),
    ("POST", "/alpha/search", Operation::Search),
    ("GET", "/responses", Operation::ResponsesSocket),
    ("GET", "/responses/{id}", Operation::FetchResponse),
    ("GET", "/realtime", Operation::Realtime),
    ("GET", "/models", Operation::ListModels),
    ("GET", "/models/{model}", Operation::ListModels),
];

const ANTHROPIC: Routes =
    &[("POST", "", Operation::Messages), ("POST", "/count_tokens", Operation::CountTokens)];

const ANTHROPIC_ON_VERTEX: Routes = &[
    ("POST", "/models/count-tokens:rawPredict", Operation::CountTokens),
    ("POST", "/models/{model}:rawPredict", Operation::Messages),
    ("POST", "/models/{model}:streamRawPredict", Operation::Messages),
];

const GEMINI: Routes = &[
    ("POST", "/models/{model}:generateContent", Operation::Generate),
    ("POST", "/models/{model}:streamGenerateContent", Operation::StreamGenerate),
    ("POST", "/models/{model}:embedContent", Operation::Embed),
    ("POST", "/models/{model}:batchEmbedContents", Operation::Embed),
    ("POST", "/models/{model}:countTokens", Operation::CountTokens),
    ("POST", "/interactions", Operation::Responses),
    ("POST", "/interactions/{id}/cancel", Operation::CancelResponse),
    ("GET", "/interactions/{id}", Operation::FetchResponse),
    ("GET", "/models", Operation::ListModels),
    ("GET", "/models/{model}", Operation::ListModels),
];

/// Prefixes, in which `*` is any one segment, and `{model}` one that names the model.
const PREFIXES: &[(&str, Api, Routes)] = &[
    ("/v1/messages", Api::Anthropic, ANTHROPIC),
    ("/v1", Api::OpenAi, OPENAI),
    ("/v1beta/openai", Api::OpenAi, OPENAI),
    ("/v1beta", Api::Gemini, GEMINI),
    ("/v1alpha", Api::Gemini, GEMINI),
    ("/v1", Api::Gemini, GEMINI),
    ("/openai/v1", Api::OpenAi, OPENAI),
    ("/openai/deployments/{model}", Api::OpenAi, OPENAI),
    ("/openai", Api::OpenAi, OPENAI),
    ("/*/publishers/google", Api::Gemini, GEMINI),
    ("/*/projects/*/locations/*/publishers/google", Api::Gemini, GEMINI),
    ("/*/projects/*/locations/*/publishers/anthropic", Api::Anthropic, ANTHROPIC_ON_VERTEX),
    ("/v2", Api::OpenAi, &[("POST", "/rerank", Operation::Rerank)]),
    ("", Api::OpenAi, OPENAI),
];

type Same = fn(&str, &str) -> bool;

pub(super) fn route(method: &str, path: &str, same: Same) -> Endpoint {
    let mut family = None;
    for &(prefix, api, routes) in PREFIXES {
        let Some((start, mut model)) = match_prefix(prefix, path, same) else {
            continue;
        };
        family.get_or_insert(api);
        for &(_, pattern, operation) in routes.iter().filter(|route| same(route.0, method)) {
            let Some(hole) = match_route(pattern, &path[start..], same) else {
                continue;
            };
            let hole = start + hole.start..start + hole.end;
            let mut response_id = None;
            if pattern.contains("{id}") {
                response_id = Some(path[hole].to_owned());
            } else if !hole.is_empty() {
                // After a colon may come a verb, which some servers run whatever the method or suffix.
                if !operation.costs_tokens() && names_verb(&path[hole.clone()], api) {
                    continue;
                }
                model = Some(hole);
            }
            return Endpoint {
                api,
                operation,
                model: model.clone().map(|span| path[span].to_owned()),
                response_id,
                model_place: model.map(Place::Path),
            };
        }
    }
    Endpoint {
        api: family.unwrap_or(Api::OpenAi),
        operation: Operation::Unmeterable,
        model: None,
        response_id: None,
        model_place: None,
    }
}

fn names_verb(model: &str, api: Api) -> bool {
    model.rsplit_once(':').is_some_and(|(_, verb)| {
        let is_verb = |pattern: &str| {
            pattern.rsplit(':').next().is_some_and(|known| known.eq_ignore_ascii_case(verb))
        };
        api == Api::Gemini || GEMINI.iter().any(|route| is_verb(route.1))
    })
}

/// Where the prefix ends in `path`, and the model's span if the prefix has one.
fn match_prefix(prefix: &str, path: &str, same: Same) -> Option<(usize, Option<Range<usize>>)> {
    let mut segments = path.split('/').skip(1);
    let mut end = 0;
    let mut model = None;
    for expected in prefix.split('/').skip(1) {
        let segment = segments.next()?;
        let span = end + 1..end + 1 + segment.len();
        end = span.end;
        match expected {
            "*" => {}
            "{model}" => model = Some(span),
            _ if same(expected, segment) => {}
            _ => return None,
        }
    }
    Some((end, model))
}

/// The span of `rest` that fills the pattern's hole; an empty one if it has no hole.
fn match_route(pattern: &str, rest: &str, same: Same) -> Option<Range<usize>> {
    let Some((before, hole)) = pattern.split_once('{') else {
        return same(pattern, rest).then_some(0..0);
    };
    let (name, after) = hole.split_once('}')?;
    let span = before.len()..rest.len().checked_sub(after.len())?;
    let filling = rest.get(span.clone()).filter(|filling| !filling.is_empty())?;
    let fits = name == "model" || !filling.contains('/');
    (fits && same(before, &rest[..span.start]) && same(after, &rest[span.end..])).then_some(span)
}
