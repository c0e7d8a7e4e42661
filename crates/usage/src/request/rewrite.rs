//! Edits a body by splicing, so that a large prompt is never copied.

use std::ops::Range;

use bytes::Bytes;

use super::{ModelSyntax, Request};

/// Changes to the body of an inspected [`Request`]. All other bytes stay as they are.
#[derive(Debug, Clone)]
#[must_use]
pub struct Rewrite<'a> {
    request: &'a Request,
    model: Option<Bytes>,
    usage_edit: Option<(Range<usize>, &'static str)>,
}

impl<'a> Rewrite<'a> {
    /// Starts with no changes.
    pub fn new(request: &'a Request) -> Self {
        Self { request, model: None, usage_edit: None }
    }

    /// Replaces the model wherever the body names it. For a model in the path, see
    /// [`Endpoint::path_with_model`](crate::Endpoint::path_with_model).
    pub fn set_model(mut self, model: &str) -> Self {
        let quote = |text: &str| serde_json::Value::from(text).to_string();
        self.model = Some(Bytes::from(match self.request.model_syntax {
            ModelSyntax::JsonString => quote(model),
            ModelSyntax::JsonResource => quote(&format!("models/{model}")),
            ModelSyntax::FormField => model.replace(['\r', '\n'], ""),
        }));
        self
    }

    /// Sets `stream_options.include_usage` if the request [lacks it](Request::lacks_usage).
    pub fn ask_for_usage(mut self) -> Self {
        self.usage_edit.clone_from(&self.request.usage_edit);
        self
    }

    /// The new body, as pieces to send in order. They share `body`'s memory.
    ///
    /// # Panics
    ///
    /// May panic if `body` is not the one that was inspected.
    pub fn apply(self, body: &Bytes) -> Vec<Bytes> {
        let spans = &self.request.model_spans;
        let models = self
            .model
            .iter()
            .flat_map(|model| spans.iter().map(|span| (span.clone(), model.clone())));
        let mut edits: Vec<_> =
            models.chain(self.usage_edit.map(|(span, text)| (span, Bytes::from(text)))).collect();
        edits.retain(|(span, text)| body[span.clone()] != *text);
        edits.sort_unstable_by_key(|(span, _)| span.start);

        let mut pieces = Vec::with_capacity(2 * edits.len() + 1);
        let mut kept_from = 0;
        for (span, text) in edits {
            pieces.extend([body.slice(kept_from..span.start), text]);
            kept_from = span.end;
        }
        pieces.push(body.slice(kept_from..));
        pieces
    }
}
