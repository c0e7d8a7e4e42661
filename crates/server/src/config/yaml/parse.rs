//! Builds the tree from the parser's events.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use granit_parser::{Event, Parser, ScalarStyle, ScanError, StrInput};

use super::de::is_plain_name;
use super::variables::{self, Env};
use super::{Entry, Node, Scalar, Value, pasted};
use crate::config::Invalid;

const MAX_DEPTH: usize = 32;
/// Bounds the tree, with each alias counted as a copy of what it names.
const MAX_TREE_BYTES: usize = 512 << 20;
const NODE_BYTES: usize = 100;

/// Reads the one document of `text`. A file with none is null.
pub fn parse(text: &str, env: Env) -> Result<Rc<Node>, Invalid> {
    let text = text.trim_start_matches('\u{FEFF}');
    let events = Parser::new_from_str(text);
    let is_composed = unicode_normalization::is_nfc(text);
    let mut builder =
        Builder { text, is_composed, events, env, anchors: HashMap::new(), bytes: 0, deepest: 0 };
    let mut root = Rc::new(Node { line: 1, value: Value::Null });
    loop {
        match builder.next()? {
            (Event::StreamEnd { .. }, _) => return Ok(root),
            (event, line) if event.is_node() => {
                let document = builder.node(event, line, 0)?;
                match (&root.value, &document.value) {
                    (_, Value::Null) => {}
                    (Value::Null, _) => root = document,
                    _ => {
                        return Err(Invalid::on_line(line, "a config is one document; remove ---"));
                    }
                }
            }
            _ => {}
        }
    }
}

struct Builder<'a> {
    text: &'a str,
    is_composed: bool,
    events: Parser<'a, StrInput<'a>>,
    env: Env<'a>,
    anchors: HashMap<usize, Anchored>,
    bytes: usize,
    /// The greatest depth within the node that is being built.
    deepest: usize,
}

#[derive(Clone)]
struct Anchored {
    node: Rc<Node>,
    bytes: usize,
    /// How many levels lie below the node.
    height: usize,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), Invalid> {
        match self.events.next() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => Err(self.syntax_error(&error)),
            None => Err(Invalid::at([], "the file ends too early")),
        }
    }

    fn syntax_error(&self, error: &ScanError) -> Invalid {
        let line = error.marker().line();
        let hint = pasted::hint(self.text, line);
        Invalid::on_line(line, format!("not valid YAML: {}{hint}", error.info()))
    }

    fn node(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Rc<Node>, Invalid> {
        let refuse = |problem: &str| Invalid::on_line(line, problem);
        if event.tag().is_some_and(|tag| tag.is_custom()) {
            return Err(refuse("a value that starts with ! needs quotes; tags are not supported"));
        }
        if let Some(anchor) = event.alias_id() {
            let anchored = self.anchors.get(&anchor).cloned();
            let Anchored { node, bytes, height } =
                anchored.ok_or_else(|| refuse("an alias cannot hold itself"))?;
            self.reach(depth + height, line)?;
            self.grow(bytes, line)?;
            return Ok(node);
        }
        let anchor = event.anchor_id();
        let bytes_before = self.bytes;
        let deepest_before = std::mem::take(&mut self.deepest);
        self.reach(depth, line)?;
        self.grow(NODE_BYTES, line)?;
        let value = match event {
            Event::Scalar { value, style, .. } => self.scalar(&value, style, line)?,
            Event::SequenceStart { .. } => self.list(depth)?,
            _ => self.map(depth)?,
        };
        let node = Rc::new(Node { line, value });
        if let Some(anchor) = anchor {
            let bytes = self.bytes - bytes_before;
            let height = self.deepest - depth;
            self.anchors.insert(anchor, Anchored { node: node.clone(), bytes, height });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(node)
    }

    fn reach(&mut self, depth: usize, line: usize) -> Result<(), Invalid> {
        self.deepest = self.deepest.max(depth);
        if depth > MAX_DEPTH {
            return Err(Invalid::on_line(
                line,
                format!("is nested more than {MAX_DEPTH} levels deep"),
            ));
        }
        Ok(())
    }

    fn grow(&mut self, bytes: usize, line: usize) -> Result<(), Invalid> {
        self.bytes += bytes;
        if self.bytes > MAX_TREE_BYTES {
            return Err(Invalid::on_line(line, "the config is too large, with its aliases copied"));
        }
        Ok(())
    }

    fn scalar(&mut self, text: &str, style: ScalarStyle, line: usize) -> Result<Value, Invalid> {
        let is_plain = matches!(style, ScalarStyle::Plain { .. });
        if is_plain && matches!(text, "" | "~" | "null" | "Null" | "NULL") {
            return Ok(Value::Null);
        }
        if is_plain {
            pasted::check_plain(text).map_err(|why| Invalid::on_line(line, why))?;
        }
        let template = text.contains("${").then(|| text.to_owned());
        let text = variables::expand(text, self.env).map_err(|why| Invalid::on_line(line, why))?;
        self.grow(text.len(), line)?;
        Ok(Value::Scalar(Scalar { text, template }))
    }

    fn list(&mut self, depth: usize) -> Result<Value, Invalid> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Ok(Value::List(items)),
                (event, line) => {
                    let item = self.node(event, line, depth + 1);
                    items.push(item.map_err(|invalid| invalid.within(items.len()))?);
                }
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Value, Invalid> {
        let mut entries = Vec::new();
        let mut inherited = Vec::new();
        let mut lines = HashMap::new();
        loop {
            let (key, line) = match self.next()? {
                (Event::MappingEnd { .. }, _) => break,
                (Event::Scalar { value, .. }, line) => (value.into_owned(), line),
                (_, line) => {
                    return Err(Invalid::on_line(line, "expected a name before the colon"));
                }
            };
            self.grow(key.len(), line)?;
            let (event, value_line) = self.next()?;
            let name = if is_plain_name(&key) { &key } else { "(a key)" };
            let value = self.node(event, value_line, depth + 1);
            let value = value.map_err(|invalid| invalid.within(name))?;
            if let Value::Scalar(path) = &value.value
                && ["user_path", "subject"].iter().any(|field| key.eq_ignore_ascii_case(field))
            {
                let checked = pasted::check_path(&path.text, self.is_composed);
                checked.map_err(|why| Invalid::on_line(line, why).within(name))?;
            }
            if let Some(first) = lines.insert(key.clone(), line) {
                let problem = format!("{name} is a duplicate; it is on line {first} too");
                return Err(Invalid::on_line(line, problem));
            }
            match key.as_str() {
                "<<" => inherited = merged(&value, line)?,
                _ => entries.push(Entry { key, line, value }),
            }
        }
        let mut seen: HashSet<String> = lines.into_keys().collect();
        entries.extend(inherited.into_iter().filter(|entry| seen.insert(entry.key.clone())));
        Ok(Value::Map(entries))
    }
}

/// The entries that `<<` brings in, those that win first.
fn merged(source: &Rc<Node>, line: usize) -> Result<Vec<Entry>, Invalid> {
    let sources = match &source.value {
        Value::List(sources) => sources.as_slice(),
        _ => std::slice::from_ref(source),
    };
    sources.iter().try_fold(Vec::new(), |mut all, source| match &source.value {
        Value::Map(entries) => {
            all.extend_from_slice(entries);
            Ok(all)
        }
        _ => Err(Invalid::on_line(line, "<< takes a mapping, or a list of mappings")),
    })
}
