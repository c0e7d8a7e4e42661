//! `ETag`, `If-Match` and `If-None-Match` (RFC 9110, section 13), so that no edit undoes another.

use http::HeaderMap;
use http::header::{ETAG, HeaderName, HeaderValue, IF_MATCH, IF_NONE_MATCH};
use tokenweir::{Error, Expected, Revision, RuleId, Service};

use crate::fronts::json::ApiError;
use crate::fronts::json::reply::Reply;

const SYNTAX: &str = "must be *, or tags in double quotes as the ETag header gives them";

/// What a request asks of the rule's present revision.
pub struct Preconditions<'a> {
    if_match: Option<Tags<'a>>,
    if_none_match: Option<Tags<'a>>,
}

enum Tags<'a> {
    Any,
    Listed(Vec<Tag<'a>>),
}

struct Tag<'a> {
    is_weak: bool,
    /// What lies between the quotes.
    text: &'a str,
}

pub fn tagged(mut reply: Reply, revision: Revision) -> Reply {
    let tag = HeaderValue::try_from(format!("\"{revision}\""));
    reply.headers_mut().extend(tag.ok().map(|tag| (ETAG, tag)));
    reply
}

impl<'a> Preconditions<'a> {
    pub fn of(headers: &'a HeaderMap) -> Result<Self, ApiError> {
        let if_match = Tags::read(headers, IF_MATCH)
            .map_err(|Malformed| ApiError::stale(format!("If-Match {SYNTAX}")))?;
        let if_none_match = Tags::read(headers, IF_NONE_MATCH)
            .map_err(|Malformed| ApiError::invalid(None, format!("If-None-Match {SYNTAX}")))?;
        Ok(Self { if_match, if_none_match })
    }

    pub fn is_empty(&self) -> bool {
        self.if_match.is_none() && self.if_none_match.is_none()
    }

    /// A weak tag does not promise the very same rule, so it never matches here.
    pub fn passes_if_match(&self, present: Option<Revision>) -> bool {
        self.if_match.as_ref().is_none_or(|tags| tags.name(present, |tag| !tag.is_weak))
    }

    pub fn passes_if_none_match(&self, present: Option<Revision>) -> bool {
        self.if_none_match.as_ref().is_none_or(|tags| !tags.name(present, |_| true))
    }

    /// What a write must find in the store, where the service checks it in the same step.
    pub async fn expected(&self, service: &Service, id: RuleId) -> Result<Expected, Error> {
        match (&self.if_match, &self.if_none_match) {
            (None, None) => return Ok(Expected::Anything),
            (Some(Tags::Any), None) => return Ok(Expected::Something),
            (None, Some(Tags::Any)) => return Ok(Expected::Nothing),
            _ => {}
        }
        // The tag may come from another instance, whose edit this one has not yet read.
        service.refresh().await?;
        let present = service.rule_with_revision(id).map(|(_, revision)| revision);
        if self.passes_if_match(present) && self.passes_if_none_match(present) {
            Ok(present.map_or(Expected::Nothing, Expected::Revision))
        } else {
            Err(Error::Stale)
        }
    }
}

struct Malformed;

impl<'a> Tags<'a> {
    /// Reads all lines of a header as one list.
    fn read(headers: &'a HeaderMap, name: HeaderName) -> Result<Option<Self>, Malformed> {
        let lines = headers.get_all(name).iter().map(|line| line.to_str().map_err(|_| Malformed));
        match lines.collect::<Result<Vec<_>, _>>()?.as_slice() {
            [] => Ok(None),
            ["*"] => Ok(Some(Self::Any)),
            lines => {
                let tags = lines.iter().map(|line| split(line)).collect::<Result<Vec<_>, _>>()?;
                Ok(Some(Self::Listed(tags.into_iter().flatten().collect())))
            }
        }
    }

    /// Whether one of the tags that count names this revision. None names a rule that is absent.
    fn name(&self, present: Option<Revision>, counts: impl Fn(&Tag) -> bool) -> bool {
        let Some(present) = present.map(|revision| revision.to_string()) else { return false };
        match self {
            Self::Any => true,
            Self::Listed(tags) => tags.iter().any(|tag| counts(tag) && tag.text == present),
        }
    }
}

/// A tag may hold a comma, so the list is cut at its quotes.
fn split(mut list: &str) -> Result<Vec<Tag<'_>>, Malformed> {
    let mut tags = Vec::new();
    loop {
        list = list.trim_start_matches([' ', '\t', ',']);
        if list.is_empty() {
            return Ok(tags);
        }
        let after_mark = list.strip_prefix("W/");
        let opened = after_mark.unwrap_or(list).strip_prefix('"').ok_or(Malformed)?;
        let (text, rest) = opened.split_once('"').ok_or(Malformed)?;
        tags.push(Tag { is_weak: after_mark.is_some(), text });
        list = rest;
    }
}
