//! Reads a table, whatever its separator and whatever stands above its header.

use std::io::{self, BufRead, Read};

use anyhow::ensure;
use csv_core::{ReadRecordResult, ReaderBuilder};

use super::columns::Columns;
use super::field::Field;
use super::number::Comma;
use super::row::{BadRow, MAX_ROW_BYTES, Notation, Row, quoted};
use super::trace::Rows;

const SEPARATORS: [u8; 4] = *b",;\t|";
const MAX_COLUMNS: usize = 1 << 14;
/// How far down the header may be.
const MAX_TITLE_LINES: usize = 100;

pub struct Table<'a, R> {
    records: Records<R>,
    /// The columns that are read, by their place.
    fields: Vec<(usize, Field)>,
    width: usize,
    notation: Notation<'a>,
}

impl<'a, R: BufRead> Table<'a, R> {
    /// `head` is the start of `input`.
    pub fn new(
        head: &[u8],
        mut input: R,
        columns: &mut Columns,
        mut notation: Notation<'a>,
    ) -> anyhow::Result<Self> {
        let (offset, separator) = find_header(head, columns);
        io::copy(&mut input.by_ref().take(offset), &mut io::sink())?;
        let mut records = Records::new(input, separator, offset, MAX_ROW_BYTES);
        records.advance()?;
        let mut fields = Vec::new();
        for (place, name) in records.names().enumerate().filter(|(_, name)| !name.is_empty()) {
            fields.extend(columns.meet(&name).iter().map(|field| (place, field)));
        }
        ensure!(
            !fields.is_empty() || !head.contains(&0),
            "is not text; unpack it, or save it as CSV or JSON Lines"
        );
        columns.check().map_err(|problem| BadRow::at(offset, problem))?;
        if separator == b';' {
            notation.comma = Comma::Decimal;
        }
        Ok(Self { width: records.filled_width(), records, fields, notation })
    }

    #[cold]
    fn wrong_width(&self) -> anyhow::Error {
        let (found, width) = (self.records.len, self.width);
        let fix = match found > width {
            true => "put quotes around a value that holds the separator",
            false => "complete the row or remove it",
        };
        let first = quoted(self.records.cell(0));
        let problem =
            format!("the header has {width} columns, and the row {first} has {found}; {fix}");
        BadRow::at(self.records.start, problem)
    }
}

impl<R: BufRead> Rows for Table<'_, R> {
    #[inline]
    fn read(&mut self, row: &mut Row, text: &mut String, _: &mut Columns) -> anyhow::Result<bool> {
        while self.records.advance()? {
            match self.records.filled_width() {
                0 => continue,
                filled if filled > self.width || self.records.len < self.width => {
                    return Err(self.wrong_width());
                }
                _ => row.offset = self.records.start,
            }
            for &(place, field) in &self.fields {
                row.set(field, self.records.cell(place), text, self.notation)?;
            }
            return Ok(true);
        }
        Ok(false)
    }
}

/// The start and the separator of the first line that names the most fields. If none names any,
/// the widest is the one to complain about.
fn find_header(head: &[u8], columns: &Columns) -> (u64, u8) {
    let (mut best, mut best_score, mut offset) = ((0, b','), (0, 0), 0);
    for line in head.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')).take(2 * MAX_TITLE_LINES)
    {
        for separator in SEPARATORS {
            let mut records = Records::new(line, separator, 0, line.len() + 1);
            // A quoted name may go on in the next line, and those before it count all the same.
            let _ = records.advance();
            let known = records.names().filter(|name| !columns.fields_of(name).is_empty());
            let score = match known.count() {
                0 => (0, records.filled_width()),
                known => (known, 0),
            };
            if score > best_score {
                (best, best_score) = ((offset, separator), score);
            }
        }
        offset += line.len() as u64;
    }
    best
}

/// One record after another, in buffers that never grow.
struct Records<R> {
    input: io::Chain<R, &'static [u8]>,
    parser: csv_core::Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// The cells of the present record.
    len: usize,
    start: u64,
    offset: u64,
}

impl<R: BufRead> Records<R> {
    fn new(input: R, separator: u8, offset: u64, max_bytes: usize) -> Self {
        Self {
            // With a line end after it, a record outlasts the input only inside quotes.
            input: input.chain(&b"\n"[..]),
            parser: ReaderBuilder::new().delimiter(separator).build(),
            bytes: vec![0; max_bytes],
            ends: vec![0; max_bytes.min(MAX_COLUMNS)],
            len: 0,
            start: offset,
            offset,
        }
    }

    #[inline]
    fn advance(&mut self) -> anyhow::Result<bool> {
        let mut filled = 0;
        (self.start, self.len) = (self.offset, 0);
        let problem = loop {
            let input = self.input.fill_buf()?;
            let (result, read, written, ended) = self.parser.read_record(
                input,
                &mut self.bytes[filled..],
                &mut self.ends[self.len..],
            );
            self.input.consume(read);
            self.offset += read as u64;
            (filled, self.len) = (filled + written, self.len + ended);
            match result {
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::End => return Ok(false),
                ReadRecordResult::Record if read > 0 => return Ok(true),
                ReadRecordResult::Record => break "a quote is never closed",
                ReadRecordResult::OutputFull => {
                    break "the row is over 16 MiB; is a quote left open?";
                }
                ReadRecordResult::OutputEndsFull => break "the row has over 16,384 columns",
            }
        };
        Err(BadRow::at(self.start, problem))
    }

    #[inline]
    fn cell(&self, place: usize) -> &[u8] {
        let start = place.checked_sub(1).map_or(0, |before| self.ends[before]);
        match &self.bytes[start..self.ends[place]] {
            // After a space, the parser takes quotes for text.
            [b' ', b'"', inner @ .., b'"'] => inner,
            cell => cell,
        }
    }

    /// The number of cells, without the blank ones at the end.
    #[inline]
    fn filled_width(&self) -> usize {
        let last = (0..self.len).rfind(|place| !self.cell(*place).trim_ascii().is_empty());
        last.map_or(0, |place| place + 1)
    }

    fn names(&self) -> impl Iterator<Item = String> {
        (0..self.len).map(|place| String::from_utf8_lossy(self.cell(place)).trim().to_owned())
    }
}
