//! A route whose name ends in `*`. What the `*` stands for replaces that of its targets.

use tokenweir::route::Route;
use tokenweir_usage::Api;

#[derive(Debug)]
pub struct WildcardRoute {
    /// The name before its `*`.
    pub prefix: String,
    pub api: Api,
    /// Its targets' models are as the config spells them.
    pub pattern: Route,
}

impl WildcardRoute {
    /// What the `*` stands for in a caller's model, if this route covers that.
    pub fn rest_of<'a>(&self, model: &'a str) -> Option<&'a str> {
        let (start, rest) = model.split_at_checked(self.prefix.len())?;
        let is_same = start.eq_ignore_ascii_case(&self.prefix)
            || (!start.is_ascii() && start.to_lowercase() == self.prefix.to_lowercase());
        is_same.then_some(rest)
    }

    /// The names by which this route leads to a provider's model.
    pub fn names_for(&self, provider: &str, model: &str) -> impl Iterator<Item = String> {
        let there = self.pattern.targets().filter(move |target| target.provider() == provider);
        there.filter_map(move |target| {
            let rest = model.strip_prefix(target.model().strip_suffix('*')?)?;
            Some(format!("{}{rest}", self.prefix))
        })
    }
}

/// A target's model, with `rest` in place of its `*` if it has one.
pub fn fill_in(model: &str, rest: &str) -> String {
    model.strip_suffix('*').map_or_else(|| model.to_owned(), |start| format!("{start}{rest}"))
}
