//! The smallest files of each format that state a size. The fuzzer damages them too.

use miniz_oxide::deflate::compress_to_vec_zlib;

/// `head`, and then zeros up to `length`.
fn padded(head: &[&[u8]], length: usize) -> Vec<u8> {
    let mut file = head.concat();
    file.resize(length.max(file.len()), 0);
    file
}

pub fn png(width: u32, height: u32) -> Vec<u8> {
    padded(&[b"\x89PNG\r\n\x1A\n\0\0\0\rIHDR", &width.to_be_bytes(), &height.to_be_bytes()], 100)
}

/// A JPEG whose size comes after `metadata` bytes.
pub fn jpeg(width: u16, height: u16, metadata: u16) -> Vec<u8> {
    let segment = [&(metadata + 2).to_be_bytes()[..], &vec![0xFF; metadata.into()]].concat();
    let size = [height.to_be_bytes(), width.to_be_bytes()].concat();
    padded(&[b"\xFF\xD8\xFF\xE1", &segment, b"\xFF\xC0\0\x11\x08", &size, &[0; 12]], 100)
}

pub fn wav(bytes_a_second: u32, length: usize) -> Vec<u8> {
    let head = b"RIFF\0\0\0\0WAVEJUNK\x01\0\0\0\0\0fmt \x10\0\0\0\x01\0\x01\0\0\0\0\0";
    padded(&[head, &bytes_a_second.to_le_bytes()], length)
}

/// An MP3 of 64 kilobits a second, or else of so many frames of 24 ms.
pub fn mp3(frames: Option<u32>, length: usize) -> Vec<u8> {
    let count = frames.map(|frames| [&b"Xing\0\0\0\x01"[..], &frames.to_be_bytes()].concat());
    let head = b"ID3\x04\0\0\0\0\0\x02\0\0\xFF\xFB\x54\0";
    padded(&[head, &[0; 32], &count.unwrap_or_default()], length)
}

pub fn flac(seconds: u64, length: usize) -> Vec<u8> {
    let fields = (16_000 << 44) | (seconds * 16_000);
    padded(&[b"fLaC", &[0; 14], &fields.to_be_bytes()], length)
}

pub fn opus(seconds: u64, length: usize) -> Vec<u8> {
    let last_page = [&b"OggS\0\x04"[..], &(seconds * 48_000).to_le_bytes()].concat();
    [padded(&[b"OggS\0\x02"], length), last_page].concat()
}

/// An MP4 whose header comes after `length` bytes of content.
pub fn mp4(seconds: u32, length: u32) -> Vec<u8> {
    let content = padded(&[&length.to_be_bytes(), b"mdat"], length as usize);
    let times = [600_u32.to_be_bytes(), (seconds * 600).to_be_bytes()].concat();
    let header = b"\0\0\0\x74moov\0\0\0\x6Cmvhd";
    [b"\0\0\0\x10ftypisom\0\0\0\0", &content[..], header, &[0; 12], &times, &[0; 88]].concat()
}

pub fn webm(seconds: f64, length: usize) -> Vec<u8> {
    padded(&[b"\x1A\x45\xDF\xA3\x44\x89\x88", &(seconds * 1000.0).to_be_bytes()], length)
}

pub fn docx(unpacked: u32, length: usize) -> Vec<u8> {
    let start = padded(&[b"PK\x03\x04"], length);
    let size = unpacked.to_le_bytes();
    [&start[..], b"PK\x01\x02", &[0; 20], &size, &[0; 18], b"word/document.xml"].concat()
}

/// A PDF in which every page has `lines` lines of ten tokens.
pub struct Pdf {
    pub pages: usize,
    pub stated_pages: usize,
    pub lines: usize,
    /// Bytes on either side of the objects, as pictures and fonts would take.
    pub padding: usize,
}

impl Pdf {
    pub fn new(pages: usize, lines: usize) -> Self {
        Self { pages, stated_pages: pages, lines, padding: 0 }
    }

    /// With plain objects and a table of them, as before PDF 1.5.
    pub fn plain(&self) -> Vec<u8> {
        let mut file = self.start();
        let mut offsets = vec![append(&mut file, 1, &stream("", self.content().as_bytes()))];
        for (index, text) in self.dictionaries().iter().enumerate() {
            offsets.push(append(&mut file, index + 2, text.as_bytes()));
        }
        file.extend(vec![b' '; self.padding]);
        let rows: String = offsets.iter().map(|at| format!("{at:010} 00000 n \n")).collect();
        let end = format!(
            "xref\n1 {}\n{rows}trailer\n<</Root 2 0 R>>\nstartxref\n{}\n%%EOF",
            offsets.len(),
            file.len()
        );
        [file, end.into_bytes()].concat()
    }

    /// With its objects, its content and its index all compressed.
    pub fn packed(&self) -> Vec<u8> {
        let dictionaries = self.dictionaries();
        let stream_id = dictionaries.len() + 2;
        let mut directory = String::new();
        let mut bodies = String::new();
        for (index, text) in dictionaries.iter().enumerate() {
            directory += &format!("{} {} ", index + 2, bodies.len());
            bodies += text;
        }
        let objects =
            deflated(&format!("/First {}", directory.len()), (directory + &bodies).as_bytes());

        let mut file = self.start();
        let mut places = vec![(1, append(&mut file, 1, &deflated("", self.content().as_bytes())))];
        places.extend(vec![(2, stream_id); dictionaries.len()]);
        places.push((1, append(&mut file, stream_id, &objects)));
        file.extend(vec![b' '; self.padding]);

        let mut rows = Vec::new();
        let mut above = vec![0; 5];
        for (kind, place) in places {
            let row = [&[kind][..], &(place as u32).to_be_bytes()].concat();
            rows.push(2);
            rows.extend(row.iter().zip(&above).map(|(byte, above)| byte.wrapping_sub(*above)));
            above = row;
        }
        let keys = format!(
            "/Root 2 0 R/W[1 4 0]/Size {}/Index[1 {stream_id}]/DecodeParms<</Predictor 12>>",
            stream_id + 1
        );
        let index = append(&mut file, stream_id + 1, &deflated(&keys, &rows));
        [file, format!("startxref\n{index}\n%%EOF").into_bytes()].concat()
    }

    fn start(&self) -> Vec<u8> {
        format!("%PDF-1.5\n{}\n", " ".repeat(self.padding)).into_bytes()
    }

    fn content(&self) -> String {
        format!(
            "BT {}ET",
            "[(A line of some)-250(ten tokens, more or less)] TJ\n".repeat(self.lines)
        )
    }

    /// Objects 2 and up.
    fn dictionaries(&self) -> Vec<String> {
        let kids: String = (0..self.pages).map(|page| format!("{} 0 R ", page + 4)).collect();
        let mut objects = vec![
            "<</Type/Catalog/Pages 3 0 R>>".to_owned(),
            format!("<</Type/Pages/Kids[{kids}]/Count {}>>", self.stated_pages),
        ];
        objects.extend(vec!["<</Type/Page/Contents 1 0 R>>".to_owned(); self.pages]);
        objects
    }
}

/// Adds an object, and returns its offset.
fn append(file: &mut Vec<u8>, id: usize, body: &[u8]) -> usize {
    let offset = file.len();
    file.extend([format!("{id} 0 obj\n").as_bytes(), body, b"\nendobj\n"].concat());
    offset
}

fn stream(keys: &str, content: &[u8]) -> Vec<u8> {
    let head = format!("<<{keys}/Length {}>>\nstream\n", content.len());
    [head.as_bytes(), content, b"\nendstream"].concat()
}

fn deflated(keys: &str, content: &[u8]) -> Vec<u8> {
    stream(&format!("{keys}/Filter/FlateDecode"), &compress_to_vec_zlib(content, 6))
}
