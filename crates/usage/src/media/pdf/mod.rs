//! Counts a PDF's pages, and judges its text by a few of them.
//!
//! PDF libraries want the whole file decoded, which costs several times more than proxying it.
//! This follows the file's own index to the few objects that matter.

mod objects;
mod syntax;

use memchr::memmem;

use super::{File, Media, TYPICAL_PAGE};
use crate::text::TOKEN;
use objects::{Object, Objects};
use syntax::{number, references, value};

/// No provider takes more.
const PAGES_MAX: usize = 1000;
const TREE_DEPTH_MAX: usize = 8;
const SAMPLED_PAGES: usize = 3;
const SAMPLED_STREAMS: usize = 4;
const SAMPLE_BYTES: usize = 6 << 10;

/// The weight of a drawn character. Spaces are often not drawn.
const GLYPH: u64 = 18;
/// The weight of each byte of a page's content, if we cannot unpack it.
const PACKED_BYTE: u64 = TOKEN / 3;
/// The weight of a page of the smallest print.
const PAGE_TEXT_MAX: u64 = 5000 * TOKEN;
/// The usual length of a page, for a file in which none can be found.
const PAGE_BYTES: usize = 50_000;

pub(super) fn measure(file: &File) -> Media {
    let by_index = Objects::by_index(file).and_then(|objects| read(file, &objects));
    by_index.unwrap_or_else(|| {
        let objects = Objects::by_search(file);
        read(file, &objects).unwrap_or_else(|| {
            let pages = objects.loose_pages.max(file.len().div_ceil(PAGE_BYTES));
            unread(file, pages.clamp(1, PAGES_MAX))
        })
    })
}

/// A file of which no page could be read.
fn unread(file: &File, pages: usize) -> Media {
    let text = (pages as u64 * TYPICAL_PAGE).min(file.len() as u64 * PACKED_BYTE);
    Media::Pdf { pages: pages as u64, text }
}

fn read(file: &File, objects: &Objects) -> Option<Media> {
    let catalog = objects.get(objects.root?)?;
    let tree = objects.get(number(value(&catalog.text, "/Pages")?)?)?;
    let stated = objects.number(&tree, "/Count").unwrap_or(0);
    let pages = stated.max(kids(&tree).len()).min(objects.count).clamp(1, PAGES_MAX);

    let samples = pages.min(SAMPLED_PAGES);
    let weights: Vec<u64> = (0..samples)
        .filter_map(|sample| page_at(objects, &tree, (sample as f64 + 0.5) / samples as f64))
        .filter_map(|page| page_text(objects, &page))
        .collect();
    if weights.is_empty() {
        return Some(unread(file, pages));
    }
    let pages = pages as u64;
    Some(Media::Pdf { pages, text: weights.iter().sum::<u64>() * pages / weights.len() as u64 })
}

fn kids(node: &Object) -> Vec<usize> {
    value(&node.text, "/Kids").map(references).unwrap_or_default()
}

/// The page that lies about `share` of the way through the tree.
fn page_at(objects: &Objects, tree: &Object, mut share: f64) -> Option<Object> {
    let mut children = kids(tree);
    for _ in 0..TREE_DEPTH_MAX {
        let place = share * children.len() as f64;
        let node = objects.get(*children.get(place as usize)?)?;
        children = kids(&node);
        if children.is_empty() {
            return Some(node);
        }
        share = place.fract();
    }
    None
}

/// The weight of a page's text.
fn page_text(objects: &Objects, page: &Object) -> Option<u64> {
    let mut streams = value(&page.text, "/Contents").map(references).unwrap_or_default();
    if let [only] = streams[..] {
        let contents = objects.get(only)?;
        if contents.has_stream() {
            return Some(stream_text(objects, &contents)?.min(PAGE_TEXT_MAX));
        }
        streams = references(&contents.text);
    }
    let step = streams.len().div_ceil(SAMPLED_STREAMS).max(1);
    let weights = streams.iter().step_by(step).map(|&id| stream_text(objects, &objects.get(id)?));
    Some((weights.sum::<Option<u64>>()? * step as u64).min(PAGE_TEXT_MAX))
}

/// The weight of the text that a content stream draws, judged by its beginning.
fn stream_text(objects: &Objects, stream: &Object) -> Option<u64> {
    let weight = match objects.unpack(stream, SAMPLE_BYTES) {
        Some(sample) => {
            let text = memmem::find(&sample.bytes, b"BT").map(|at| &sample.bytes[at..]);
            ((syntax::glyphs(text.unwrap_or_default()) * GLYPH) as f64 / sample.share) as u64
        }
        None => objects.stream_length(stream)? as u64 * PACKED_BYTE,
    };
    Some(weight.min(PAGE_TEXT_MAX))
}
