//! Kubernetes' three kinds of patch. No Koordinator rule lives here.

pub mod merge_patch;
pub mod strategic;

mod builder;
mod json;
mod json_patch;

pub use builder::PatchBuilder;
pub use json::{Fields, Json};
