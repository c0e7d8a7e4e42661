//! What each family of models adds to a prompt: tokens that are billed, but are not in the body.

use super::prompt::Prompt;
use crate::Operation;
use crate::text::tokens;

/// A chat template's overheads, in tokens.
struct Template {
    /// Added to every prompt.
    preamble: u64,
    /// Instructions for calling tools.
    tools: u64,
    /// Instructions for thinking.
    thinking: u64,
    /// Schemas are shown as JSON, not as brief type declarations.
    shows_keywords: bool,
    /// Sealed reasoning that is sent back is billed as input.
    bills_reasoning: bool,
}

const PLAIN: Template =
    Template { preamble: 3, tools: 15, thinking: 0, shows_keywords: true, bills_reasoning: true };

const GEMINI: Template = Template { preamble: 0, tools: 0, ..PLAIN };
const EARLY_GEMINI: Template = Template { shows_keywords: false, bills_reasoning: false, ..GEMINI };

/// The first whose name is part of the model's applies.
const FAMILIES: &[(&str, Template)] = &[
    ("gpt-oss", Template { preamble: 68, shows_keywords: false, ..PLAIN }),
    ("gpt-", Template { shows_keywords: false, ..PLAIN }),
    ("claude", Template { tools: 500, thinking: 30, ..PLAIN }),
    ("gemini-1", EARLY_GEMINI),
    ("gemini-2", EARLY_GEMINI),
    ("gemini", GEMINI),
    ("grok", Template { tools: 150, ..PLAIN }),
    ("deepseek-v4", Template { preamble: 80, tools: 230, ..PLAIN }),
    ("llama-3", Template { preamble: 30, ..PLAIN }),
];

/// The input tokens that `model` makes of `prompt`, without its media.
pub(super) fn estimate(prompt: &Prompt, operation: Operation, model: &str) -> u64 {
    use Operation::*;
    if !matches!(operation, Chat | Responses | Compact | Messages | Generate | StreamGenerate) {
        return tokens(prompt.text);
    }
    let model = model.to_ascii_lowercase();
    let template = FAMILIES
        .iter()
        .find(|(name, _)| model.contains(name))
        .map_or(&PLAIN, |(_, template)| template);
    tokens(prompt.text + prompt.keywords * u64::from(template.shows_keywords))
        + tokens(prompt.sealed_reasoning()) * u64::from(template.bills_reasoning)
        + template.preamble
        + template.tools * u64::from(prompt.has_tools)
        + template.thinking * u64::from(prompt.thinks)
}
