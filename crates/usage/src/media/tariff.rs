//! The tokens that each family of models makes of pixels, pages and seconds.

use super::Media;
use crate::Api;
use crate::text::tokens;

/// No model's context holds more, so a provider refuses a larger file and bills nothing.
const FILE_TOKENS_MAX: u64 = 1_000_000;

/// How closely the request asks the model to look.
#[derive(Clone, Copy)]
pub(crate) enum Detail {
    Low,
    Medium,
    High,
    Original,
}

impl Detail {
    /// Reads OpenAI's `detail` or Gemini's media resolution. `auto` is none.
    pub fn named(name: &[u8]) -> Option<Self> {
        match name.strip_prefix(b"MEDIA_RESOLUTION_").unwrap_or(name) {
            b"low" | b"LOW" => Some(Self::Low),
            b"medium" | b"MEDIUM" => Some(Self::Medium),
            b"high" | b"HIGH" => Some(Self::High),
            b"original" | b"ultra_high" | b"ULTRA_HIGH" => Some(Self::Original),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
enum Images {
    /// Squares of 512 pixels, after shrinking to 2,048 on the long side and then to `short_side`.
    Tiles {
        base: u64,
        each: u64,
        short_side: u64,
    },
    /// Squares of `side` pixels. A larger image is shrunk until `most` of them cover it.
    Patches {
        side: u64,
        most: u64,
        each: f64,
    },
    /// OpenAI's patches, of which the detail sets the most, or else `most` does.
    PatchesByDetail {
        most: u64,
    },
    /// Gemini 2.0's squares of two thirds of the short side, beside the whole image.
    Crops,
    /// Gemini's amount for each resolution, whatever the size. It goes for pages and frames too.
    ByResolution,
    Flat(u64),
}

/// How a family of models counts media.
#[derive(Clone, Copy)]
pub(crate) struct Tariff {
    images: Images,
    /// The tokens for the picture of a PDF's page.
    page: u64,
    /// The text of a PDF is billed beside its pictures.
    bills_pdf_text: bool,
    audio_per_second: f64,
    /// Audio is padded to a multiple of this many seconds.
    audio_step: f64,
    /// The tokens for a second of video, without its sound.
    frame: u64,
}

const fn tiles(base: u64, each: u64) -> Tariff {
    Tariff { images: Images::Tiles { base, each, short_side: 768 }, ..DEFAULT }
}

const fn patches(side: u64, most: u64, each: f64) -> Tariff {
    Tariff { images: Images::Patches { side, most, each }, page: 85, ..DEFAULT }
}

/// GPT-4o's, which also serves for models that we do not know.
const DEFAULT: Tariff = Tariff {
    images: Images::Tiles { base: 85, each: 170, short_side: 768 },
    page: 220,
    bills_pdf_text: true,
    audio_per_second: 10.0,
    audio_step: 0.1,
    frame: 258,
};
const CLAUDE: Tariff = Tariff { page: 1570, ..patches(28, 4784, 1.0) };
const GEMINI_2: Tariff =
    Tariff { page: 258, bills_pdf_text: false, audio_per_second: 32.0, ..patches(768, 8, 258.0) };
const GEMINI: Tariff = Tariff { images: Images::ByResolution, page: 560, frame: 70, ..GEMINI_2 };

const CLAUDES_BEFORE_4_7: &[&str] = &[
    "claude-3",
    "haiku-4",
    "sonnet-4",
    "opus-4-0",
    "opus-4-1",
    "opus-4.1",
    "opus-4-2025",
    "opus-4-5",
    "opus-4.5",
    "opus-4-6",
    "opus-4.6",
];

/// The first that has a name which is part of the model's applies.
const FAMILIES: &[(&[&str], Tariff)] = &[
    (CLAUDES_BEFORE_4_7, Tariff { images: patches(28, 1568, 1.0).images, ..CLAUDE }),
    (&["claude"], CLAUDE),
    (&["gemini-2.0"], Tariff { images: Images::Crops, ..GEMINI_2 }),
    (&["gemini-1", "gemini-2", "gemini-embedding"], GEMINI_2),
    (&["gemini"], GEMINI),
    (&["gpt-4o-mini"], tiles(2833, 5667)),
    (&["gpt-4.1-mini"], patches(32, 1536, 1.62)),
    (&["gpt-4.1-nano"], patches(32, 1536, 2.46)),
    (&["o4-mini"], patches(32, 1536, 1.72)),
    (&["gpt-5-mini"], patches(32, 1536, 1.2)),
    (&["gpt-5-nano"], patches(32, 1536, 1.5)),
    (&["gpt-5.2", "gpt-5.3", "gpt-5.4"], by_detail(2500)),
    (&["gpt-5.1"], tiles(70, 140)),
    (&["gpt-5.", "gpt-6"], by_detail(10_000)),
    (&["gpt-5"], tiles(70, 140)),
    (
        &["gpt-image-1"],
        Tariff { images: Images::Tiles { base: 65, each: 129, short_side: 512 }, ..DEFAULT },
    ),
    (&["gpt-image"], patches(32, 1536, 1.0)),
    // These are sold by the minute or by the piece.
    (&["whisper", "dall-e"], Tariff { images: Images::Flat(0), audio_per_second: 0.0, ..DEFAULT }),
    (&["voxtral"], Tariff { audio_per_second: 12.5, audio_step: 30.0, ..DEFAULT }),
    (&["pixtral"], Tariff { page: 0, ..patches(16, 4096, 1.0) }),
    (&["mistral", "ministral", "magistral"], Tariff { page: 0, ..patches(28, 3025, 1.0) }),
    (&["qwen"], patches(28, 16_384, 1.0)),
    (&["grok"], patches(448, 7, 256.0)),
    (&["gemma"], Tariff { images: Images::Flat(256), ..DEFAULT }),
    (&["llava", "granite"], patches(384, 5, 729.0)),
];

const fn by_detail(most: u64) -> Tariff {
    Tariff { images: Images::PatchesByDetail { most }, ..DEFAULT }
}

impl Tariff {
    /// The tariff of a model. An unknown name, such as a route's, is taken for the API's own.
    pub fn of(api: Api, model: &str) -> Self {
        let model = model.to_ascii_lowercase();
        let family =
            FAMILIES.iter().find(|(names, _)| names.iter().any(|name| model.contains(name)));
        match (family, api) {
            (Some((_, tariff)), _) => *tariff,
            (None, Api::OpenAi) => DEFAULT,
            (None, Api::Anthropic) => CLAUDE,
            (None, Api::Gemini) => GEMINI,
        }
    }

    pub fn tokens(&self, media: Media, detail: Option<Detail>) -> u64 {
        let tokens = match media {
            Media::Image { width, height } => self.images.tokens(width, height, detail),
            Media::Text(weight) => tokens(weight),
            Media::Pdf { pages, text } => {
                pages * self.page(detail) + tokens(text) * u64::from(self.bills_pdf_text)
            }
            Media::Audio { seconds } => self.audio(seconds),
            Media::Video { seconds } => {
                seconds.ceil() as u64 * self.frame(detail) + self.audio(seconds)
            }
        };
        tokens.min(FILE_TOKENS_MAX)
    }

    fn page(&self, detail: Option<Detail>) -> u64 {
        match (self.images, detail) {
            (Images::ByResolution, Some(detail)) => by_resolution(detail),
            _ => self.page,
        }
    }

    fn frame(&self, detail: Option<Detail>) -> u64 {
        match (self.images, detail) {
            (Images::ByResolution, Some(Detail::High | Detail::Original)) => 280,
            (_, Some(Detail::Low)) => 70,
            _ => self.frame,
        }
    }

    fn audio(&self, seconds: f64) -> u64 {
        let padded = (seconds / self.audio_step).ceil() * self.audio_step;
        (padded * self.audio_per_second).round() as u64
    }
}

impl Images {
    fn tokens(self, width: u64, height: u64, detail: Option<Detail>) -> u64 {
        let squares = |side: u64| width.div_ceil(side).saturating_mul(height.div_ceil(side));
        match (self, detail) {
            (Self::Flat(tokens), _) => tokens,
            (Self::Tiles { base, .. }, Some(Detail::Low)) => base,
            (Self::Tiles { base, each, short_side }, _) => {
                let long = width.max(height) as f64;
                let short = width.min(height) as f64;
                let scale = (2048.0 / long).min(short_side as f64 / short).min(1.0);
                let tiles = |side: f64| ((side * scale).round() as u64).div_ceil(512).max(1);
                base + each * tiles(long) * tiles(short)
            }
            (Self::Patches { side, most, each }, _) => {
                (squares(side).min(most) as f64 * each).ceil() as u64
            }
            (Self::PatchesByDetail { most }, _) => {
                let most = match detail {
                    Some(Detail::Low) => 256,
                    Some(Detail::Medium | Detail::High) => 2500,
                    Some(Detail::Original) => 10_000,
                    None => most,
                };
                Self::Patches { side: 32, most, each: 1.2 }.tokens(width, height, None)
            }
            (Self::Crops, _) if width.max(height) <= 384 => 258,
            (Self::Crops, _) => {
                let side = (width.min(height) * 2 / 3).max(256);
                258 * (1 + squares(side).min(12))
            }
            (Self::ByResolution, _) => by_resolution(detail.unwrap_or(Detail::High)),
        }
    }
}

fn by_resolution(detail: Detail) -> u64 {
    match detail {
        Detail::Low => 280,
        Detail::Medium => 560,
        Detail::High => 1120,
        Detail::Original => 2240,
    }
}
