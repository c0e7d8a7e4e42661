//! The parts of a model's name, and the plainer names that it also goes by.

/// Resellers such as OpenRouter put these before the name that a model has at its maker's.
const MAKERS: [&str; 8] =
    ["openai", "anthropic", "google", "gemini", "azure", "x-ai", "deepseek", "mistralai"];

/// A model, and the provider that serves it.
///
/// ```
/// use tokenweir_core::ModelName;
///
/// let name = ModelName::new("", "openrouter/openai/gpt-4o-2024-08-06:nitro");
/// assert_eq!(name.provider, "openrouter");
/// assert_eq!(name.model, "openai/gpt-4o-2024-08-06:nitro");
/// assert_eq!(name.without_variant().without_date().without_maker().model, "gpt-4o");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ModelName<'a> {
    /// Empty if none is named.
    pub provider: &'a str,
    /// The model's name at that provider, which may hold slashes.
    pub model: &'a str,
}

impl<'a> ModelName<'a> {
    /// Takes the provider off the front of `provider/model`, unless another one is named.
    pub fn new(provider: &'a str, model: &'a str) -> Self {
        match model.split_once('/') {
            Some((prefix, model)) if provider.is_empty() => Self { provider: prefix, model },
            Some((prefix, model)) if prefix.eq_ignore_ascii_case(provider) => {
                Self { provider, model }
            }
            _ => Self { provider, model },
        }
    }

    /// Drops OpenRouter's `:nitro` or `@preset/name`, Ollama's `:tag` or Vertex AI's `@version`.
    #[must_use]
    pub fn without_variant(self) -> Self {
        match memchr::memchr2(b':', b'@', self.model.as_bytes()) {
            Some(end @ 1..) => Self { model: &self.model[..end], ..self },
            _ => self,
        }
    }

    /// Drops the `-2024-08-06`, `-20250514` or `-latest` of a snapshot.
    #[must_use]
    pub fn without_date(self) -> Self {
        let is_like = |(byte, shape): (u8, u8)| {
            byte.to_ascii_lowercase() == shape || (shape == b'#' && byte.is_ascii_digit())
        };
        let without = |form: &str| {
            let length = self.model.len().checked_sub(form.len()).filter(|length| *length > 0)?;
            let (name, end) = self.model.split_at_checked(length)?;
            end.bytes().zip(form.bytes()).all(is_like).then_some(name)
        };
        let undated = ["-20##-##-##", "-20######", "-latest"].into_iter().find_map(without);
        Self { model: undated.unwrap_or(self.model), ..self }
    }

    /// Drops the maker that a reseller puts first, such as `openai/`.
    #[must_use]
    pub fn without_maker(self) -> Self {
        let is_maker = |prefix: &str| MAKERS.iter().any(|maker| maker.eq_ignore_ascii_case(prefix));
        match self.model.rsplit_once('/') {
            Some((prefixes, model)) if prefixes.rsplit('/').next().is_some_and(is_maker) => {
                Self { model, ..self }
            }
            _ => self,
        }
    }
}
