//! Finds a PDF's objects by their numbers.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use memchr::memmem;
use miniz_oxide::inflate::TINFLStatus;
use miniz_oxide::inflate::core::{DecompressorOxide, decompress, inflate_flags};

use super::syntax::{number, numbers, split_id, split_number, value};
use crate::media::{File, big_endian};

/// Each edit of a file adds an index, and an index may come in many sections.
const INDEXES_MAX: usize = 16;
const SECTIONS_MAX: usize = 256;
const TABLE_ROW_BYTES: usize = 20;
/// The most that an index, or a stream of objects, is unpacked to.
const UNPACKED_BYTES_MAX: usize = 256 << 10;
/// What it costs to start inflating, in bytes of the allowance.
const INFLATE_COST: usize = 2048;
/// How much of each end of a file is searched when its index is broken.
const SEARCHED_BYTES: usize = 16 << 10;
/// The least that a page takes in a file that is not compressed.
const LOOSE_PAGE_BYTES_MIN: usize = 64;

pub(super) struct Object {
    /// The object's value, or a stream's dictionary.
    pub text: Vec<u8>,
    stream_start: Option<usize>,
}

impl Object {
    pub fn has_stream(&self) -> bool {
        self.stream_start.is_some()
    }
}

/// The beginning of a stream's content.
pub(super) struct Unpacked {
    pub bytes: Vec<u8>,
    /// How much of the stream that is, above 0 and up to 1.
    pub share: f64,
}

/// A run of `count` objects, numbered from `first`.
struct Section {
    first: usize,
    count: usize,
    rows: Rows,
}

enum Rows {
    /// Lines of text, at this offset in the file.
    Table(usize),
    /// Rows of three binary fields, of these widths.
    Binary(Vec<u8>, [usize; 3]),
    /// One object, which a search found at this offset.
    Found(usize),
}

enum Place {
    Offset(usize),
    /// Inside the stream of objects that has this number.
    Packed(usize),
}

pub(super) struct Objects<'a> {
    file: &'a File<'a>,
    /// The newest comes first.
    sections: Vec<Section>,
    unpacked: RefCell<HashMap<usize, Vec<u8>>>,
    /// The number of the catalog.
    pub root: Option<usize>,
    /// How many objects there can be, and so how many pages.
    pub count: usize,
    /// The pages that a search came across.
    pub loose_pages: usize,
}

impl<'a> Objects<'a> {
    fn new(file: &'a File<'a>) -> Self {
        let unpacked = RefCell::default();
        Self { file, sections: Vec::new(), unpacked, root: None, count: 0, loose_pages: 0 }
    }

    /// Reads the indexes, from the one that the file's end points to.
    pub fn by_index(file: &'a File<'a>) -> Option<Self> {
        let mut objects = Self::new(file);
        let tail = file.tail(256);
        let mut at = number(value(&tail[memmem::rfind(&tail, b"startxref")?..], "startxref")?)?;
        for _ in 0..INDEXES_MAX {
            let is_table = file.read(at, 4) == b"xref";
            let trailer =
                if is_table { objects.read_table(at + 4) } else { objects.read_rows(at) }?;
            objects.root = objects.root.or_else(|| number(value(&trailer, "/Root")?));
            let Some(previous) = value(&trailer, "/Prev").and_then(number) else { break };
            at = previous;
        }
        objects.count = objects.sections.iter().map(|section| section.count).sum();
        Some(objects)
    }

    /// Searches both ends of the file, as readers repair one whose index is broken.
    pub fn by_search(file: &'a File<'a>) -> Self {
        let mut objects = Self::new(file);
        let tail_start = file.len().saturating_sub(SEARCHED_BYTES).max(SEARCHED_BYTES);
        for start in [0, tail_start] {
            objects.search(start);
        }
        objects.sections.reverse();
        let unsearched = tail_start - SEARCHED_BYTES;
        objects.count = objects.sections.len() + unsearched / LOOSE_PAGE_BYTES_MIN;
        objects
    }

    fn search(&mut self, start: usize) {
        let text = self.file.read(start, SEARCHED_BYTES);
        for keyword in memmem::find_iter(&text, b" obj") {
            let is_in_id = |byte: &&u8| byte.is_ascii_digit() || **byte == b' ';
            let at = keyword - text[..keyword].iter().rev().take_while(is_in_id).count();
            let Some((first, body)) = split_id(&text[at..], "obj") else { continue };
            self.sections.push(Section { first, count: 1, rows: Rows::Found(start + at) });
            let body = &body[..body.len().min(128)];
            let body = &body[..memmem::find(body, b"endobj").unwrap_or(body.len())];
            if value(body, "/Catalog").is_some() {
                self.root = Some(first);
            }
            self.loose_pages += usize::from(value(body, "/Page").is_some());
        }
    }

    /// Notes the sections of an index that is text, and returns its trailer.
    fn read_table(&mut self, mut at: usize) -> Option<Vec<u8>> {
        while self.sections.len() < SECTIONS_MAX {
            let line = self.file.read(at, 48);
            let Some((first, rest)) = split_number(&line) else {
                let mut trailer = self.file.read(at, 768);
                trailer.truncate(memmem::find(&trailer, b"startxref").unwrap_or(trailer.len()));
                return Some(trailer);
            };
            let (count, rest) = split_number(rest)?;
            let start = at + line.len() - rest.len();
            at = start.checked_add(count.checked_mul(TABLE_ROW_BYTES)?)?;
            if at > self.file.len() {
                return None;
            }
            self.sections.push(Section { first, count, rows: Rows::Table(start) });
        }
        None
    }

    /// Notes the sections of an index that is a stream, and returns its dictionary.
    fn read_rows(&mut self, at: usize) -> Option<Vec<u8>> {
        let (_, index) = self.object_at(at)?;
        let widths: Vec<usize> = numbers(value(&index.text, "/W")?).collect();
        let widths = <[usize; 3]>::try_from(widths).ok()?;
        if widths.iter().any(|&width| width > 8) || widths[1] == 0 {
            return None;
        }
        let width: usize = widths.iter().sum();
        let size = number(value(&index.text, "/Size")?)?;
        let length = size.saturating_mul(width + 1).min(UNPACKED_BYTES_MAX);
        let mut rows = self.unpack(&index, length)?.bytes;
        if value(&index.text, "/Predictor").and_then(number) >= Some(10) {
            rows = undo_prediction(&rows, width);
        }
        let runs =
            value(&index.text, "/Index").map_or(vec![0, size], |runs| numbers(runs).collect());
        let mut rest = &rows[..];
        for &[first, count] in runs.as_chunks().0.iter().take(SECTIONS_MAX) {
            let count = count.min(rest.len() / width);
            let (run, later) = rest.split_at(count * width);
            self.sections.push(Section { first, count, rows: Rows::Binary(run.to_vec(), widths) });
            rest = later;
        }
        Some(index.text)
    }

    pub fn get(&self, id: usize) -> Option<Object> {
        match self.place(id)? {
            Place::Offset(_) => self.loose_object(id),
            Place::Packed(stream) => self.packed_object(stream, id),
        }
    }

    /// A member of `object` that is a number, or a reference to one.
    pub fn number(&self, object: &Object, key: &str) -> Option<usize> {
        let text = value(&object.text, key)?;
        split_id(text, "R").map_or_else(|| number(text), |(id, _)| number(&self.get(id)?.text))
    }

    fn place(&self, id: usize) -> Option<Place> {
        self.file.spend(self.sections.len())?;
        let (section, row) = self.sections.iter().find_map(|section| {
            let row = id.checked_sub(section.first)?;
            (row < section.count).then_some((section, row))
        })?;
        match &section.rows {
            Rows::Found(at) => Some(Place::Offset(*at)),
            Rows::Table(start) => {
                number(&self.file.read(start + row * TABLE_ROW_BYTES, 10)).map(Place::Offset)
            }
            Rows::Binary(rows, widths) => {
                let (kind, rest) = rows[row * widths.iter().sum::<usize>()..].split_at(widths[0]);
                let place = usize::try_from(big_endian(&rest[..widths[1]])).ok()?;
                Some(if big_endian(kind) == 2 {
                    Place::Packed(place)
                } else {
                    Place::Offset(place)
                })
            }
        }
    }

    /// An object that is not inside a stream. Streams and their lengths are only looked up so,
    /// which keeps a file from sending us round in circles.
    fn loose_object(&self, id: usize) -> Option<Object> {
        let Place::Offset(at) = self.place(id)? else { return None };
        self.object_at(at).filter(|(found, _)| *found == id).map(|(_, object)| object)
    }

    fn object_at(&self, at: usize) -> Option<(usize, Object)> {
        for length in [384, 4 << 10, 32 << 10] {
            let text = self.file.read(at, length);
            let (id, body) = split_id(&text, "obj")?;
            let end = memmem::find(body, b"endobj");
            let stream = memmem::find(&body[..end.unwrap_or(body.len())], b"stream");
            let Some(end) = stream.or(end) else { continue };
            let stream_start = match stream.map(|keyword| &body[keyword + "stream".len()..]) {
                Some([b'\r', b'\n', content @ ..] | [b'\n', content @ ..]) => {
                    Some(at + text.len() - content.len())
                }
                Some(_) => continue,
                None => None,
            };
            return Some((id, Object { text: body[..end].to_vec(), stream_start }));
        }
        None
    }

    /// A stream of objects opens with the number and the offset of each.
    fn packed_object(&self, stream_id: usize, id: usize) -> Option<Object> {
        let stream = self.loose_object(stream_id)?;
        let first = number(value(&stream.text, "/First")?)?;
        let mut unpacked = self.unpacked.borrow_mut();
        let content = match unpacked.entry(stream_id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(self.unpack(&stream, UNPACKED_BYTES_MAX)?.bytes),
        };
        self.file.spend(first)?;
        let (directory, bodies) = content.split_at_checked(first)?;
        let directory: Vec<usize> = numbers(directory).collect();
        let mut entries = directory.as_chunks().0.iter().skip_while(|[found, _]| *found != id);
        let [_, start] = *entries.next()?;
        let end = entries.next().map_or(bodies.len(), |[_, next]| *next);
        let text = bodies.get(start..end)?.trim_ascii_start();
        self.file.spend(text.len())?;
        Some(Object { text: text.to_vec(), stream_start: None })
    }

    pub fn stream_length(&self, stream: &Object) -> Option<usize> {
        let text = value(&stream.text, "/Length")?;
        let length = match split_id(text, "R") {
            Some((id, _)) => number(&self.loose_object(id)?.text),
            None => number(text),
        };
        Some(length?.min(self.file.len()))
    }

    /// Up to `limit` bytes of a stream that is plain or deflated.
    pub fn unpack(&self, stream: &Object, limit: usize) -> Option<Unpacked> {
        let length = self.stream_length(stream)?;
        let packed = self.file.read(stream.stream_start?, length.min(limit));
        let share = |read: usize| read.max(1) as f64 / length.max(1) as f64;
        if value(&stream.text, "/Filter").is_none() {
            return Some(Unpacked { share: share(packed.len()), bytes: packed });
        }
        self.file.spend(INFLATE_COST)?;
        let flags = inflate_flags::TINFL_FLAG_PARSE_ZLIB_HEADER
            | inflate_flags::TINFL_FLAG_IGNORE_ADLER32
            | inflate_flags::TINFL_FLAG_HAS_MORE_INPUT
            | inflate_flags::TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF;
        let mut bytes = vec![0; limit.min(length.saturating_mul(100)).min(self.file.allowed())];
        let (status, read, written) =
            decompress(&mut DecompressorOxide::new(), &packed, &mut bytes, 0, flags);
        self.file.spend(written.max(bytes.len() / 16))?;
        bytes.truncate(written);
        (status != TINFLStatus::Failed && written > 0)
            .then(|| Unpacked { bytes, share: share(read) })
    }
}

/// Each row opens with a tag, and one tagged 2 holds its difference from the row above.
fn undo_prediction(tagged: &[u8], width: usize) -> Vec<u8> {
    let mut rows = Vec::with_capacity(tagged.len());
    for row in tagged.chunks_exact(width + 1) {
        let is_difference = row[0] == 2 && !rows.is_empty();
        for byte in &row[1..] {
            let above = if is_difference { rows[rows.len() - width] } else { 0 };
            rows.push(byte.wrapping_add(above));
        }
    }
    rows
}
