//! Which column or key of a log holds which field.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use tokenweir::{Dimension, Rule};

use super::Args;
use super::field::{Field, Fields, fold};
use super::row::quoted;

/// A log may have new keys in every line, so the names that are remembered have bounds.
const MAX_NAMES: usize = 1024;
const MAX_NAME_BYTES: usize = 256;

#[derive(Clone, Debug)]
pub struct Columns<'a> {
    renamed: &'a [(Field, String)],
    /// The fields of `--column` and `--set`, which a column of their own name does not feed.
    claimed: Fields,
    /// The fields that are set, or that some column feeds.
    found: Fields,
    seen: BTreeMap<String, Fields>,
}

impl<'a> Columns<'a> {
    pub fn new(args: &'a Args) -> anyhow::Result<Self> {
        let mut claimed = Fields::default();
        for (field, _) in args.column.iter().chain(&args.set) {
            ensure!(!claimed.has(*field), "{field} is given twice with --column or --set");
            claimed |= (*field).into();
        }
        let found = args.set.iter().map(|(field, _)| *field).collect();
        Ok(Self { renamed: &args.column, claimed, found, seen: BTreeMap::new() })
    }

    /// The fields that a column of this name would feed.
    pub fn fields_of(&self, name: &str) -> Fields {
        let name = fold(name);
        let renamed = self.renamed.iter().filter(|(_, header)| fold(header) == name);
        let own = Field::named(&name).filter(|field| !self.claimed.has(*field));
        renamed.map(|(field, _)| *field).chain(own).collect()
    }

    /// Notes that the log has this column, and returns the fields that it feeds.
    pub fn meet(&mut self, name: &str) -> Fields {
        if let Some(fields) = self.seen.get(name) {
            return *fields;
        }
        let fields = self.fields_of(name);
        self.found |= fields;
        if self.seen.len() < MAX_NAMES && name.len() <= MAX_NAME_BYTES {
            self.seen.insert(name.to_owned(), fields);
        }
        fields
    }

    /// The fields whose column has a name such as `latency_ms`.
    pub fn in_milliseconds(&self) -> Fields {
        let says_so = |header: &str| {
            let header = header.trim_end_matches([')', ']', ' ']);
            let unit = header.rsplit(['_', '-', '.', '(', '[', ' ']).next().unwrap_or(header);
            unit.eq_ignore_ascii_case("ms") || unit.ends_with("Ms") || fold(unit).contains("millis")
        };
        self.renamed.iter().filter(|(_, header)| says_so(header)).map(|(field, _)| *field).collect()
    }

    pub fn has(&self, field: Field) -> bool {
        self.found.has(field)
    }

    /// Refuses a log that lacks a time, or a column that `--column` names.
    pub fn check(&self) -> anyhow::Result<()> {
        let names = || {
            let names = self.seen.keys().take(30).map(|name| quoted(name.as_bytes()));
            names.collect::<Vec<_>>().join(", ")
        };
        if let Some((field, header)) = self.renamed.iter().find(|(field, _)| !self.has(*field)) {
            let header = quoted(header.as_bytes());
            bail!("--column {field}: the log has no column {header}; it has {}", names());
        }
        if !self.has(Field::Time) {
            let option = self.option_for(Field::Time).unwrap_or("--column time=HEADER".into());
            bail!(
                "no column is named time; name the one with the times, as in {option}. The log has {}",
                names()
            );
        }
        Ok(())
    }

    /// Points out what the log lacks, or seems to have under another name.
    pub fn warnings(&self, rules: &[Rule]) -> Vec<String> {
        use Field::*;
        let missing = Field::ALL.iter().filter(|field| !self.has(**field));
        let near_miss = |field: &Field| {
            let option = self.option_for(*field)?;
            Some(format!("the log has no {field}; if a column holds it, add {option}"))
        };
        let mut warnings: Vec<_> = missing.filter_map(near_miss).collect();
        let has_any = |fields: &[Field]| fields.iter().any(|field| self.has(*field));
        let has_subjects = has_any(&[UserPath, Provider, Model, Category]);
        if !has_subjects {
            warnings.push(
                "the log has no user_path, provider, model or category, so every request is from /; \
                 use --column or --set to give one"
                    .into(),
            );
        }
        let caps_usage = |rule: &Rule| Dimension::COUNTED[1..].iter().any(|kind| rule.caps(*kind));
        if !has_any(&[InputTokens, OutputTokens, Cost])
            && (!has_subjects || rules.iter().any(caps_usage))
        {
            warnings.push(
                "the log has no input_tokens, output_tokens or cost, so no request uses any; \
                 use --column or --set to give them"
                    .into(),
            );
        }
        warnings
    }

    /// The option that would read a field from an ignored column with a similar name.
    fn option_for(&self, field: Field) -> Option<String> {
        let ignored = self.seen.iter().filter(|(_, fields)| fields.is_empty());
        let name = ignored.map(|(name, _)| name).find(|name| {
            let name = fold(name);
            Field::named(&name).is_none() && field.resembles(&name)
        })?;
        let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let name = if is_word { name.clone() } else { quoted(name.as_bytes()) };
        Some(format!("--column {field}={name}"))
    }
}
