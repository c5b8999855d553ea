//! Quantities, API kinds, views and settings, with no I/O.

pub mod class;
pub mod crd;
pub mod gates;
pub mod json;
pub mod json_stream;
pub mod kind;
pub mod names;
pub mod options;
pub mod reservation;
pub mod settings;
pub mod views;
pub mod wire;

mod escape;
mod key;
mod labels;
mod quantity;
mod recordable;
mod resources;
mod selector;
mod shared;
mod units;
mod view;

pub use escape::escaped;
pub use jiff::Timestamp;
pub use key::Key;
pub use kind::Kind;
pub use labels::Labels;
pub use options::Options;
pub use quantity::{Format, Quantity, QuantityError};
pub use recordable::{LAST_APPLIED, recordable};
pub use resources::Resources;
pub use selector::{Selector, SelectorError, is_domain, label_key, label_value};
pub use shared::{Shared, Text};
pub use units::{Bytes, Compute, MilliCpu, Percent, Unit};
pub use view::{DecodeError, Encoding, Identity, ResourceVersion, View, decode, identify};
