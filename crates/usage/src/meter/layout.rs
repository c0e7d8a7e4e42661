//! Where answers keep what we need. One layout serves all APIs, as their keys do not clash.

/// What a JSON value is to us. The elements of an array have the array's role.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Role {
    #[default]
    Ignored,
    /// A whole answer or event.
    Root,
    /// The answer within an event.
    Envelope,
    /// Anthropic's answer within its first event, or Ollama's piece of output.
    Message,
    /// What Cohere's answer says about itself.
    Meta,
    /// The alternatives of chat and Gemini.
    Choices,
    /// A structure that holds output.
    Output(Part),
    /// Output text, or a structure that holds some.
    Text(Part),
    /// A tool call's arguments, in which every string is output.
    Arguments(Part),
    /// Token counts.
    Usage,
    /// The counts with which an Anthropic stream opens.
    OpeningUsage,
    /// A count of Ollama's, which stands outside any usage object.
    InputCount,
    OutputCount,
    /// Anthropic's rough count of the thinking that it has withheld since its last such count.
    ThinkingHint,
    /// The counts of hosted tools, and of the model that draws an SVG.
    ToolUsage,
    DrawingUsage,
    /// The request's tools, which a response repeats.
    Tools,
    Label(Label),
    /// The type of an output item.
    ItemType,
    FinishReason,
    SearchQuery,
    /// The list of an answer's images.
    Data,
    Image,
    ImageLink,
    /// The seconds of audio that were transcribed.
    Duration,
    Error,
}

/// Streams send their output piece by piece, and then often again whole.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Piece,
    Whole,
}

/// A short string that an answer says about itself.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Label {
    Id,
    Model,
    ToolModel,
    ServiceTier,
    Status,
    EventType,
}

impl Role {
    /// The role of this object's member named `key`.
    pub fn member(self, key: &[u8]) -> Self {
        use Part::{Piece, Whole};
        use Role::*;
        match (self, key) {
            (Root, b"choices" | b"candidates") => Choices,
            (Root, b"delta" | b"audio") | (Message, b"content" | b"thinking") => Text(Piece),
            (Root, b"content" | b"text" | b"transcript") => Text(Whole),
            (Root, b"response" | b"interaction" | b"x_groq") => Envelope,
            (Root, b"message") => Message,
            (Root, b"meta") => Meta,
            (Meta, b"tokens") => Usage,
            (Root, b"type") => Label(self::Label::EventType),
            (Root, b"response_id") => Label(self::Label::Id),
            (Root, b"prompt_eval_count") => InputCount,
            (Root, b"eval_count") => OutputCount,
            (Root | Envelope | Choices, b"error") => Error,
            (Root, b"data") => Data,
            (Root | Data | Output(_), b"b64_json") => Image,
            (Root | Output(_), b"svg_usage") => DrawingUsage,
            (Tools, b"model") => Label(self::Label::ToolModel),
            (Data, b"url") => ImageLink,
            (Data, _) => Output(Whole).member(key),
            (Root, b"duration") => Duration,
            (Root | Choices, b"finish_reason" | b"finishReason") => FinishReason,
            (Message, b"usage") => OpeningUsage,
            (Root | Envelope | Message, _) => match key {
                b"usage" | b"usageMetadata" => Usage,
                b"id" | b"responseId" => Label(self::Label::Id),
                b"model" | b"modelVersion" => Label(self::Label::Model),
                b"service_tier" => Label(self::Label::ServiceTier),
                b"status" => Label(self::Label::Status),
                b"output" | b"outputs" | b"steps" => Output(Whole),
                b"tool_usage" => ToolUsage,
                b"tools" => Tools,
                _ => Ignored,
            },
            (Text(Piece), b"estimated_tokens") => ThinkingHint,
            (Choices, _) => Output(Piece).member(key),
            (Output(part) | Text(part), _) => match key {
                b"content" | b"text" | b"delta" | b"arguments" | b"partial_json" | b"thinking"
                | b"reasoning" | b"reasoning_content" | b"refusal" | b"transcript" | b"code" => {
                    Text(part)
                }
                b"message" | b"parts" | b"tool_calls" | b"function" | b"function_call"
                | b"functionCall" | b"executableCode" | b"summary" | b"audio" | b"action"
                | b"groundingMetadata" => Output(part),
                b"input" | b"args" => Arguments(part),
                b"type" if part == Whole => ItemType,
                b"webSearchQueries" => SearchQuery,
                _ => Ignored,
            },
            (Arguments(_), _) => self,
            _ => Ignored,
        }
    }

    /// Whether values of this role are kept, to be read when they end.
    pub fn is_captured(self) -> bool {
        matches!(
            self,
            Self::Usage
                | Self::OpeningUsage
                | Self::ToolUsage
                | Self::DrawingUsage
                | Self::InputCount
                | Self::OutputCount
                | Self::ThinkingHint
                | Self::Label(_)
                | Self::ItemType
                | Self::Duration
        )
    }
}
