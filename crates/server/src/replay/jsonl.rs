//! Reads JSON Lines.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::io::{BufRead, Read};

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::columns::Columns;
use super::field::{Field, Fields};
use super::row::{MAX_ROW_BYTES, Notation, Row, quoted};
use super::trace::Rows;
use crate::spreadsheet::{BadRow, MAX_TITLE_LINES};

/// Whether a log that starts so is meant as JSON, be it under a title or inside brackets.
pub fn is_json(head: &[u8]) -> bool {
    let lines = head.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    let mut first_lines = lines.filter(|line| !line.is_empty()).take(MAX_TITLE_LINES).enumerate();
    first_lines.any(|(index, line)| match line {
        [b'{', ..] | [b'[', b'{', ..] if index < 2 => true,
        // Within a table's cell, the quote would be doubled.
        _ => line.starts_with(b"{\"") && !line.starts_with(b"{\"\""),
    })
}

pub struct Objects<'a, R> {
    input: R,
    line: Vec<u8>,
    offset: u64,
    has_begun: bool,
    /// The keys of the line before, which the next one mostly repeats.
    keys: Vec<(String, Fields)>,
    notation: Notation<'a>,
}

impl<'a, R> Objects<'a, R> {
    pub fn new(input: R, notation: Notation<'a>) -> Self {
        Self { input, line: Vec::new(), offset: 0, has_begun: false, keys: Vec::new(), notation }
    }

    /// Whether the line is blank, a comment, a refund of the usage log, or a title above the first object.
    fn is_no_request(&self) -> bool {
        match without_mark(&self.line).trim_ascii() {
            line @ [b'{', ..] => line.starts_with(br#"{"refund":true"#),
            [] | [b'#', ..] | [b'/', b'/', ..] => true,
            line => !self.has_begun && !line.iter().any(|byte| b"{}[]".contains(byte)),
        }
    }
}

impl<R: BufRead> Rows for Objects<'_, R> {
    fn read(
        &mut self,
        row: &mut Row,
        text: &mut String,
        columns: &mut Columns,
    ) -> anyhow::Result<bool> {
        self.line.clear();
        while self.is_no_request() {
            self.line.clear();
            row.offset = self.offset;
            match self
                .input
                .by_ref()
                .take(MAX_ROW_BYTES as u64)
                .read_until(b'\n', &mut self.line)?
            {
                0 => return Ok(false),
                MAX_ROW_BYTES => return Err(BadRow::at(row.offset, "the line is over 16 MiB")),
                read => self.offset += read as u64,
            }
        }
        let offset = row.offset;
        let line = str::from_utf8(without_mark(&self.line))
            .map_err(|_| BadRow::at(offset, "the line is not UTF-8; save the log as that"))?;
        if !std::mem::replace(&mut self.has_begun, true) {
            let first: BTreeMap<String, IgnoredAny> =
                serde_json::from_str(line).unwrap_or_default();
            columns.look_for_time(&Vec::from_iter(first.into_keys()), &mut self.notation);
        }
        let mut json = serde_json::Deserializer::from_str(line);
        let object = Object { row, text, columns, keys: &mut self.keys, notation: self.notation };
        let outcome = json.deserialize_map(object).and_then(|values| json.end().map(|()| values));
        outcome.map_err(|error| BadRow::at(offset, not_an_object(line, &error)))??;
        if !columns.has(Field::Time) {
            columns.check().map_err(|problem| BadRow::at(offset, problem))?;
        }
        Ok(true)
    }
}

/// Files that were joined have byte-order marks in their middle.
fn without_mark(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(line)
}

fn not_an_object(line: &str, error: &serde_json::Error) -> String {
    let start = quoted(line.trim().as_bytes());
    if line.trim().starts_with('[') {
        return format!("{start} starts an array; jq -c '.[]' makes one object a line of it");
    }
    if !line.trim().starts_with('{') {
        return format!("{start} is not a JSON object; remove the line");
    }
    let cause = error.to_string();
    let cause = cause.split(" at line ").next().unwrap_or_default();
    let rest = line.as_bytes().get(error.column().saturating_sub(1)..).filter(|_| !error.is_eof());
    let place = rest.map_or("its end".to_owned(), |rest| quoted(rest.trim_ascii_end()));
    format!("the line is not a JSON object: {cause} at {place}; each line must be one whole object")
}

/// Text that is borrowed from the line unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Fills a row from one object.
struct Object<'a, 'b> {
    row: &'a mut Row,
    text: &'a mut String,
    columns: &'a mut Columns<'b>,
    keys: &'a mut Vec<(String, Fields)>,
    notation: Notation<'a>,
}

impl Object<'_, '_> {
    fn fields_of(&mut self, place: usize, key: &str) -> Fields {
        if place == self.keys.len() {
            self.keys.push((key.to_owned(), self.columns.meet(key)));
        }
        let (last_key, fields) = &mut self.keys[place];
        if last_key != key {
            key.clone_into(last_key);
            *fields = self.columns.meet(key);
        }
        *fields
    }

    fn set(&mut self, fields: Fields, json: &str) -> anyhow::Result<()> {
        let offset = self.row.offset;
        fields.iter().try_for_each(|field| {
            let wrong = || {
                let json = quoted(json.as_bytes());
                BadRow::at(offset, format!("{field}: {json} must be a string or a number"))
            };
            let value = match json.as_bytes() {
                [b'n', ..] => return Ok(()),
                [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => json[1..=inner.len()].into(),
                [b'"', ..] => Cow::Owned(serde_json::from_str(json).map_err(|_| wrong())?),
                [b'-' | b'0'..=b'9', ..] => json.into(),
                _ if field == Field::Requests => return Ok(()),
                _ => return Err(wrong()),
            };
            self.row.set(field, str::as_bytes(&value), self.text, self.notation)
        })
    }
}

impl<'de> Visitor<'de> for Object<'_, '_> {
    /// Whether the values were right, given that the JSON was.
    type Value = anyhow::Result<()>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut place = 0;
        let mut outcome = Ok(());
        while let Some(Text(key)) = map.next_key()? {
            let fields = self.fields_of(place, &key);
            if fields.is_empty() || outcome.is_err() {
                map.next_value::<IgnoredAny>()?;
            } else {
                outcome = self.set(fields, map.next_value::<&RawValue>()?.get());
            }
            place += 1;
        }
        Ok(outcome)
    }
}
