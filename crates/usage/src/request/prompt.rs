//! Weighs the parts of a body that the model reads.

use super::cursor::{Cursor, Quoted, Result};
use super::other_models::Tool;
use super::part::{self, Part, Sealed, Source};
use crate::Api;
use crate::media::{Allowance, Detail, Kind, Media, Tariff};
use crate::text::{TOKEN, weigh_json};

/// Base64 of no known kind. Its tokens do not follow from its size, and too high an estimate could
/// refuse a request for good.
const OPAQUE: Media = Media::Text(256 * TOKEN);
/// The markers around a message.
const MESSAGE: u64 = 4 * TOKEN;
/// The markers around a tool's call or result.
const TOOL_CALL: u64 = 6 * TOKEN;
/// The punctuation around a key.
const KEY: u64 = TOKEN;
/// A tool may name a model in itself or in its `parameters`; deeper lies the user's own.
const TOOL_LEVELS: u8 = 2;

/// What a request puts before the model, by weight.
#[derive(Default)]
pub(super) struct Prompt {
    /// Messages, and the names and descriptions in schemas.
    pub text: u64,
    /// The keywords of schemas, which only some models are shown.
    pub keywords: u64,
    /// Replayed reasoning that is sealed, beyond what is shown of it.
    reasoning: u64,
    /// OpenAI's sealed reasoning since the user last spoke. It drops what is older.
    turn_reasoning: u64,
    /// The detail for media that sets none of its own.
    pub detail: Option<Detail>,
    /// The model may be named after its input, so media is counted at the end.
    media: Vec<(Media, Option<Detail>)>,
    allowance: Allowance,
    pub has_tools: bool,
    pub thinks: bool,
    /// The models that the provider's own tools are told to run.
    pub tool_models: Vec<String>,
}

impl Prompt {
    /// Adds messages, content parts, plain text or token ids.
    pub fn add_content(&mut self, cursor: &mut Cursor) -> Result {
        self.add_value(cursor, b"text")
    }

    pub fn add_images(&mut self, cursor: &mut Cursor) -> Result {
        self.add_value(cursor, b"images")
    }

    /// Adds JSON whose keys the model reads too.
    pub fn add_schema(&mut self, cursor: &mut Cursor) -> Result {
        self.add_levels(cursor, 0)
    }

    pub fn add_tools(&mut self, cursor: &mut Cursor) -> Result {
        let before = self.text;
        self.add_levels(cursor, TOOL_LEVELS)?;
        self.has_tools |= self.text > before;
        Ok(())
    }

    fn add_levels(&mut self, cursor: &mut Cursor, model_levels: u8) -> Result {
        match cursor.peek() {
            Some(b'{') => {
                let mut tool = Tool::default();
                cursor.object(|cursor, key| {
                    if model_levels > 0 {
                        tool.note(&mut self.tool_models, cursor, key)?;
                    }
                    self.add_schema_member(cursor, key.raw(), model_levels.saturating_sub(1))
                })?;
                tool.add_default(&mut self.tool_models)
            }
            Some(b'[') => cursor.array(|cursor| self.add_levels(cursor, model_levels)),
            _ => self.add_value(cursor, b""),
        }
    }

    fn add_schema_member(&mut self, cursor: &mut Cursor, key: &[u8], model_levels: u8) -> Result {
        let weight = KEY + weigh_json(key);
        match key {
            b"additionalProperties" | b"strict" | b"required" | b"title" => {
                let before = self.text;
                self.add_schema(cursor)?;
                self.keywords += weight + self.text - before;
                self.text = before;
                return Ok(());
            }
            b"type" | b"name" | b"description" | b"properties" | b"parameters" | b"function" => {
                self.keywords += weight
            }
            _ => self.text += weight,
        }
        self.add_levels(cursor, model_levels)
    }

    /// Adds a value that belongs to no part, or is one itself.
    fn add_value(&mut self, cursor: &mut Cursor, key: &[u8]) -> Result {
        let mut part = Part::default();
        self.add_member(cursor, key, &mut part)?;
        self.end_part(&mut part);
        Ok(())
    }

    fn add_member<'a>(
        &mut self,
        cursor: &mut Cursor<'a>,
        key: &[u8],
        part: &mut Part<'a>,
    ) -> Result {
        match cursor.peek() {
            Some(b'"') => self.add_string(cursor.string()?, key, part),
            // An item of the input can bring more tools.
            Some(b'{') if key == b"tools" => self.add_levels(cursor, TOOL_LEVELS)?,
            Some(b'{') if matches!(key, b"input" | b"args" | b"response") => {
                self.add_schema(cursor)?
            }
            Some(b'{') if wraps_media(key) => self.add_wrapper(cursor, key, part)?,
            Some(b'{') => {
                let mut inner = Part::default();
                self.add_members(cursor, &mut inner)?;
                self.end_part(&mut inner);
            }
            Some(b'[') => cursor.array(|cursor| self.add_member(cursor, key, part))?,
            _ if cursor.scalar()? == "null" => {}
            _ => self.text += TOKEN,
        }
        Ok(())
    }

    fn add_members<'a>(&mut self, cursor: &mut Cursor<'a>, part: &mut Part<'a>) -> Result {
        cursor.object(|cursor, key| {
            self.add_member(cursor, key.decode().unwrap_or_default().as_bytes(), part)
        })
    }

    /// Adds an object that says more of the part around it. Its `type` is only that of a source.
    fn add_wrapper<'a>(
        &mut self,
        cursor: &mut Cursor<'a>,
        key: &[u8],
        part: &mut Part<'a>,
    ) -> Result {
        let type_name = std::mem::take(&mut part.type_name);
        part.implied_kind = Kind::named(key).or(part.implied_kind);
        self.add_members(cursor, part)?;
        if part.type_name == b"text"
            && let Some(Source::Inline(text)) = part.source.take()
        {
            self.text += weigh_json(text.raw());
        }
        part.type_name = type_name;
        Ok(())
    }

    fn add_string<'a>(&mut self, string: Quoted<'a>, key: &[u8], part: &mut Part<'a>) {
        let text = string.raw();
        let sealed = |envelope| Some(Sealed { digits: text.len(), envelope });
        match key {
            // Here even base64 is read as text.
            b"text" | b"content" | b"output" | b"arguments" => self.text += weigh_json(text),
            b"role" => {
                self.text += MESSAGE;
                if text == b"user" {
                    self.turn_reasoning = 0;
                }
            }
            b"name" => self.text += TOOL_CALL + weigh_json(text),
            b"call_id" | b"tool_call_id" | b"tool_use_id" => self.text += TOOL_CALL,
            b"type" => part.type_name = text,
            b"id" | b"status" | b"encrypted_index" | b"format" => {}
            b"mime_type" | b"mimeType" | b"media_type" => part.media_type = Some(string),
            b"detail" | b"resolution" | b"level" => part.detail = Detail::named(text),
            b"thinking" => {
                part.shown_reasoning = weigh_json(text);
                self.text += part.shown_reasoning;
            }
            b"signature" => part.sealed = sealed(Sealed::ANTHROPIC_ENVELOPE),
            b"thoughtSignature" | b"thought_signature" => {
                part.sealed = sealed(Sealed::GEMINI_ENVELOPE)
            }
            b"encrypted_content" => part.sealed = sealed(Sealed::OPENAI_ENVELOPE),
            _ if part::is_inline(text) => self.set_source(Source::Inline(string), key, part),
            _ if is_link(key) => self.set_source(Source::Link(string), key, part),
            _ => self.text += weigh_json(text),
        }
    }

    fn set_source<'a>(&mut self, source: Source<'a>, key: &[u8], part: &mut Part<'a>) {
        // A list, such as Ollama's `images`, gives one part many files.
        self.add_source(part);
        part.implied_kind = Kind::named(key).or(part.implied_kind);
        part.source = Some(source);
    }

    #[inline]
    fn end_part(&mut self, part: &mut Part) {
        if part.source.is_some() {
            self.add_source(part);
        }
        if let Some(sealed) = part.sealed {
            let hidden = sealed.weight().saturating_sub(part.shown_reasoning);
            match part.type_name {
                b"reasoning" => self.turn_reasoning += hidden,
                _ => self.reasoning += hidden,
            }
        }
    }

    fn add_source(&mut self, part: &mut Part) {
        let kind = part.kind();
        let media = match part.source.take() {
            None => return,
            Some(Source::Inline(data))
                if matches!(part.type_name, b"redacted_thinking" | b"reasoning.encrypted") =>
            {
                let digits = data.raw().len();
                part.sealed = Some(Sealed { digits, envelope: Sealed::ANTHROPIC_ENVELOPE });
                return;
            }
            Some(Source::Inline(data)) => {
                Media::measure(&part::open(data, &self.allowance), kind).unwrap_or(OPAQUE)
            }
            // A link that is not to media, such as a citation's, is only text.
            Some(Source::Link(link)) => {
                kind.map_or_else(|| Media::Text(weigh_json(link.raw())), Media::unseen)
            }
        };
        match media {
            Media::Text(weight) => self.text += weight,
            _ => self.media.push((media, part.detail)),
        }
    }

    pub fn sealed_reasoning(&self) -> u64 {
        self.reasoning + self.turn_reasoning
    }

    /// The tokens that `model` makes of the images, PDFs and clips.
    pub fn media_tokens(&self, api: Api, model: &str) -> u64 {
        if self.media.is_empty() {
            return 0;
        }
        let tariff = Tariff::of(api, model);
        self.media.iter().map(|&(media, detail)| tariff.tokens(media, detail.or(self.detail))).sum()
    }
}

fn wraps_media(key: &[u8]) -> bool {
    matches!(
        key,
        b"source"
            | b"file"
            | b"images"
            | b"image_url"
            | b"audio_url"
            | b"video_url"
            | b"input_audio"
            | b"inlineData"
            | b"inline_data"
            | b"fileData"
            | b"file_data"
            | b"mediaResolution"
            | b"media_resolution"
    )
}

fn is_link(key: &[u8]) -> bool {
    key.ends_with(b"_url") || matches!(key, b"url" | b"uri" | b"file_id" | b"fileUri" | b"file_uri")
}
