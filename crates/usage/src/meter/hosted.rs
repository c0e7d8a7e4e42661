//! What OpenAI's hosted tools use. An answer reports it apart from its own usage.

use serde_json::Value;

use super::counts::{Counts, SEARCHES_MAX, believed};
use crate::Usage;
use crate::request::DEFAULT_IMAGE_MODEL;

const DRAWINGS_MAX: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Hosted {
    /// The image tool's, which alone among the tools names a model.
    pub image_model: Option<String>,
    pub web_searches: u64,
    images: Option<Usage>,
    /// Each SVG's author, and its usage.
    drawings: Vec<(String, Usage)>,
}

impl Hosted {
    /// Reads a `tool_usage` object.
    pub fn saw_tools(&mut self, json: &[u8]) {
        let tools: Value = serde_json::from_slice(json).unwrap_or_default();
        let mut images = Counts::from_value(&tools["image_gen"]).usage();
        if images.output_image_tokens == 0 {
            images.output_image_tokens = images.output_tokens;
        }
        self.images = (images.total_tokens() > 0).then_some(images);
        self.web_searches =
            believed(&tools["web_search"]["num_requests"], SEARCHES_MAX).unwrap_or(0);
    }

    /// Reads the `svg_usage` object at this `place` among its document's. Events repeat them.
    pub fn saw_drawing(&mut self, place: usize, json: &[u8]) {
        let drawing: Value = serde_json::from_slice(json).unwrap_or_default();
        self.drawings.truncate(place);
        if place < DRAWINGS_MAX {
            let model = drawing["model"].as_str().unwrap_or_default().to_owned();
            self.drawings.push((model, Counts::from_value(&drawing).usage()));
        }
    }

    /// Each model that a tool ran, and its usage.
    pub fn calls(&self) -> impl Iterator<Item = (&str, &Usage)> {
        let image_model = self.image_model.as_deref().unwrap_or(DEFAULT_IMAGE_MODEL);
        let images = self.images.iter().map(move |usage| (image_model, usage));
        images.chain(self.drawings.iter().map(|(model, usage)| (model.as_str(), usage)))
    }
}
