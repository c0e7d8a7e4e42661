//! Builds the tree from the parser's events.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use granit_parser::{Event, Parser, ScalarStyle, ScanError, StrInput};

use super::de::is_plain_name;
use super::variables::{self, Env};
use super::{Entry, Node, Scalar, Value};
use crate::config::Invalid;

const MAX_DEPTH: usize = 32;
/// Bounds the tree, with each alias counted as a copy of what it names.
const MAX_TREE_BYTES: usize = 512 << 20;
const NODE_BYTES: usize = 100;
/// What to add to a syntax error, by what is near it.
const HINTS: [(&str, &str); 4] = [
    ("\u{A0}", "; this line or the one before has a no-break space, as pasted text often does"),
    ("\t", "; indent with spaces, not tabs"),
    (" // ", "; a comment starts with #"),
    (" ${", "; inside { } or [ ], put quotes around \"${VAR}\""),
];

/// Reads the one document of `text`. A file with none is null.
pub fn parse(text: &str, env: Env) -> Result<Rc<Node>, Invalid> {
    let text = text.trim_start_matches('\u{FEFF}');
    let events = Parser::new_from_str(text);
    let mut builder = Builder { text, events, env, anchors: HashMap::new(), bytes: 0 };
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
    events: Parser<'a, StrInput<'a>>,
    env: Env<'a>,
    /// Each anchored node, with its size.
    anchors: HashMap<usize, (Rc<Node>, usize)>,
    bytes: usize,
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
        // A line that has lost its colon runs on into the next, where the parser then stops.
        let nearby = || self.text.lines().take(line).skip(line.saturating_sub(2));
        let hint = HINTS.iter().find(|(sign, _)| nearby().any(|source| source.contains(sign)));
        let hint = hint.map_or("", |(_, hint)| hint);
        Invalid::on_line(line, format!("not valid YAML: {}{hint}", error.info()))
    }

    fn node(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Rc<Node>, Invalid> {
        let refuse = |problem: &str| Invalid::on_line(line, problem);
        if depth > MAX_DEPTH {
            let problem = format!("is nested more than {MAX_DEPTH} levels deep");
            return Err(refuse(&problem));
        }
        if event.tag().is_some_and(|tag| tag.is_custom()) {
            return Err(refuse("a value that starts with ! needs quotes; tags are not supported"));
        }
        if let Some(anchor) = event.alias_id() {
            let anchored = self.anchors.get(&anchor).cloned();
            let (node, bytes) = anchored.ok_or_else(|| refuse("an alias cannot hold itself"))?;
            self.grow(bytes, line)?;
            return Ok(node);
        }
        let (anchor, bytes_before) = (event.anchor_id(), self.bytes);
        self.grow(NODE_BYTES, line)?;
        let value = match event {
            Event::Scalar { value, style, .. } => self.scalar(&value, style, line)?,
            Event::SequenceStart { .. } => self.list(depth)?,
            _ => self.map(depth)?,
        };
        let node = Rc::new(Node { line, value });
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, (node.clone(), self.bytes - bytes_before));
        }
        Ok(node)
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
        let (mut entries, mut inherited) = (Vec::new(), Vec::new());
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
