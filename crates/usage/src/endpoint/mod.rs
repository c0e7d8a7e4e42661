//! Tells from a method and a path what a call does.

mod routes;

use std::ops::Range;

use percent_encoding::percent_decode_str;
use routes::route;

/// A family of paths, bodies and error shapes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Api {
    /// OpenAI, Azure and compatible servers.
    OpenAi,
    /// Anthropic, also on Vertex AI.
    Anthropic,
    /// Gemini, also on Vertex AI.
    Gemini,
}

/// What a call does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Operation {
    /// Chat completions.
    Chat,
    /// Legacy completions.
    Completions,
    /// Creates a response, or an interaction, which is Gemini's name for one.
    Responses,
    /// Opens a WebSocket that creates responses.
    ResponsesSocket,
    /// Fetches a response, and so repeats its usage: charge once for each id.
    FetchResponse,
    /// Cancels a background response, which may report its usage: charge once for each id.
    CancelResponse,
    /// Compacts a conversation.
    Compact,
    /// OpenAI's embeddings.
    Embeddings,
    /// Ranks documents by a query, at a compatible server.
    Rerank,
    /// Transcribes or translates audio.
    Transcription,
    /// Speaks text.
    Speech,
    /// Generates, edits or varies images.
    Images,
    /// Classifies content.
    Moderations,
    /// Opens a Realtime WebSocket.
    Realtime,
    /// Anthropic's messages.
    Messages,
    /// Gemini's `generateContent`.
    Generate,
    /// Gemini's `streamGenerateContent`.
    StreamGenerate,
    /// Gemini's `embedContent` and `batchEmbedContents`.
    Embed,
    /// Searches the web for Codex. Its answer tells no usage.
    Search,
    /// Counts tokens, and consumes none.
    CountTokens,
    /// Lists models or describes one.
    ListModels,
    /// Anything else, such as files and batches. Its answer does not tell what it consumes.
    Unmeterable,
}

impl Operation {
    /// Whether the call is charged tokens.
    pub fn costs_tokens(self) -> bool {
        !matches!(self, Self::Search | Self::CountTokens | Self::ListModels | Self::Unmeterable)
    }

    /// Whether the call is a WebSocket handshake.
    pub fn is_websocket(self) -> bool {
        matches!(self, Self::Realtime | Self::ResponsesSocket)
    }

    pub(crate) fn has_output(self) -> bool {
        self.costs_tokens()
            && !matches!(self, Self::Embeddings | Self::Embed | Self::Rerank | Self::Moderations)
    }
}

/// A path that servers may read in different ways. Never forward one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OddPath {
    /// A doubled or trailing slash, a dot segment, or no leading slash.
    #[error(
        "the path must start with a slash, and have no doubled or trailing slash and no segment that ends in a dot"
    )]
    Segment,
    /// A percent escape outside the model's name, a backslash, a semicolon or the like.
    #[error("the path may hold only letters, digits and the characters / - _ . : @ ~ + =")]
    Character,
    /// A known endpoint in other letter case.
    #[error("the path names an endpoint in the wrong letter case")]
    LetterCase,
    /// The query names more than one model.
    #[error("the query names the model more than once")]
    RepeatedModel,
}

/// A classified call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    /// The API that the path belongs to. Paths that several share, such as `/v1/models` and
    /// `/v1/files`, are given as OpenAI's; only the headers can tell more.
    pub api: Api,
    /// What the call does.
    pub operation: Operation,
    /// The model, if the path names it (Gemini, Vertex AI, Azure) or the query does (Realtime).
    pub model: Option<String>,
    /// The response that is fetched or cancelled.
    pub response_id: Option<String>,
    model_place: Option<Place>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Place {
    Path(Range<usize>),
    Query(Range<usize>),
}

impl Endpoint {
    /// Classifies a call by its method and its path, with the query if it has one.
    ///
    /// # Errors
    ///
    /// A server might resolve an odd path to any endpoint, so none is classified, not even as
    /// [`Operation::Unmeterable`].
    pub fn classify(method: &str, path_and_query: &str) -> Result<Self, OddPath> {
        let path = path_and_query.split_once('?').map_or(path_and_query, |(path, _)| path);
        if !path.starts_with('/') {
            return Err(OddPath::Segment);
        }
        let mut endpoint = route(method, path, str::eq);
        if path.contains('%') {
            endpoint.decode_model(method, path)?;
        } else {
            check_plain(path)?;
        }
        match endpoint.operation {
            Operation::Realtime => endpoint.read_query(path_and_query, path.len() + 1)?,
            Operation::Unmeterable
                if route(method, path, str::eq_ignore_ascii_case).operation
                    != Operation::Unmeterable =>
            {
                return Err(OddPath::LetterCase);
            }
            _ => {}
        }
        Ok(endpoint)
    }

    /// The path and query that were classified, with `model` in place of the one that they name.
    pub fn path_with_model(&self, path_and_query: &str, model: &str) -> String {
        let encode =
            |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let (span, model) = match &self.model_place {
            None => return path_and_query.to_owned(),
            Some(Place::Query(span)) => (span, encode(model)),
            Some(Place::Path(span)) if check_plain(&format!("/{model}")).is_ok() => {
                let is_one_segment = path_and_query[span.clone()].contains('%')
                    || path_and_query[..span.start].ends_with("/deployments/");
                (span, if is_one_segment { model.replace('/', "%2F") } else { model.to_owned() })
            }
            Some(Place::Path(span)) => (span, encode(model)),
        };
        [&path_and_query[..span.start], &model, &path_and_query[span.end..]].concat()
    }

    /// SDKs escape the slashes in a model's name. Servers may undo that before or after they
    /// route, so the decoded path must be plain, and must not be another call.
    fn decode_model(&mut self, method: &str, path: &str) -> Result<(), OddPath> {
        let Some(Place::Path(span)) = &self.model_place else { return Err(OddPath::Character) };
        let model = percent_decode_str(&path[span.clone()]).decode_utf8_lossy();
        let decoded = [&path[..span.start], &model, &path[span.end..]].concat();
        check_plain(&decoded)?;
        let other = route(method, &decoded, str::eq_ignore_ascii_case);
        let is_same = other.operation == self.operation && other.model.as_deref() == Some(&model);
        // An Azure deployment with a slash in its name leads nowhere once decoded.
        let leads_nowhere =
            other.operation == Operation::Unmeterable && self.operation.costs_tokens();
        if !is_same && !leads_nowhere {
            return Err(OddPath::Character);
        }
        self.model = Some(model.into_owned());
        Ok(())
    }

    fn read_query(&mut self, target: &str, mut at: usize) -> Result<(), OddPath> {
        for pair in target.get(at..).unwrap_or_default().split('&') {
            if let Some((name, value)) = form_urlencoded::parse(pair.as_bytes()).next()
                && let Some(equals) = pair.find('=')
                && ["model", "deployment"].iter().any(|known| name.eq_ignore_ascii_case(known))
            {
                if self.model.replace(value.into_owned()).is_some() {
                    return Err(OddPath::RepeatedModel);
                }
                self.model_place = Some(Place::Query(at + equals + 1..at + pair.len()));
            }
            at += pair.len() + 1;
        }
        Ok(())
    }
}

fn check_plain(path: &str) -> Result<(), OddPath> {
    if !path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_.:@~+=".contains(&byte)) {
        return Err(OddPath::Character);
    }
    let mut segments = path.strip_prefix('/').ok_or(OddPath::Segment)?.split('/');
    if path != "/" && segments.any(|segment| segment.is_empty() || segment.ends_with('.')) {
        return Err(OddPath::Segment);
    }
    Ok(())
}
