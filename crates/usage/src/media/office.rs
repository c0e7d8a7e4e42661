//! How much text a Word, Excel or PowerPoint file holds, by the directory of its archive.

use memchr::memmem;

use super::{File, Media, little_endian};
use crate::text::TOKEN;

const TEXT_MEMBERS: [&[u8]; 5] = [
    b"word/document",
    b"xl/sharedStrings",
    b"xl/worksheets/sheet",
    b"ppt/slides/slide",
    b"content.xml",
];
/// The declarations with which even an empty member begins.
const PREAMBLE_BYTES: u64 = 1000;
/// Most of a member is markup.
const BYTES_PER_TOKEN: u64 = 25;
/// The words with which a provider introduces the text that it extracted.
const HEADING_TOKENS: u64 = 20;

pub(super) fn measure(file: &File) -> Media {
    let directory = file.tail(16 << 10);
    let entries = memmem::find_iter(&directory, b"PK\x01\x02");
    let bytes: u64 = entries.filter_map(|at| text_bytes(&directory[at..])).sum();
    // An archive that claims more than a token for each of its bytes is not believed.
    let tokens = (bytes / BYTES_PER_TOKEN).min(file.len() as u64);
    Media::Text((HEADING_TOKENS + tokens) * TOKEN)
}

/// The unpacked size of the member that a directory entry describes, if it is one that has text.
fn text_bytes(entry: &[u8]) -> Option<u64> {
    let name = entry.get(46..)?;
    let has_text = TEXT_MEMBERS.iter().any(|member| name.starts_with(member));
    has_text.then(|| little_endian(&entry[24..28]).saturating_sub(PREAMBLE_BYTES))
}
