//! Damaged recordings and objects give errors, never panics. The other parsers have such tests beside them.

use std::{
    io::{Cursor, Write},
    sync::{Arc, LazyLock},
};

use flate2::{Compression, write::GzEncoder};
use headroom::input::{EachView, Input, each_view, format};
use headroom_model::{Timestamp, View, decode};
use headroom_runtime::{Clock, cluster::MemoryCluster};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::Value;

use super::world::World;

static OBJECTS: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let mut world = World::new(Arc::<MemoryCluster>::default(), Clock::standing_at(Timestamp::UNIX_EPOCH));
    world.open_small();
    world.inputs.into_values().collect()
});

/// A recording, the same gzipped, a JSON List, and YAML.
static FILES: LazyLock<[Vec<u8>; 4]> = LazyLock::new(|| {
    let (mut recording, time) = (Vec::new(), Timestamp::UNIX_EPOCH);
    format::write_header(&mut recording).unwrap();
    OBJECTS
        .iter()
        .for_each(|it| format::write_event(&mut recording, format::EventType::Added, time, &it.to_string()).unwrap());
    format::write_end(&mut recording, time).unwrap();
    let mut zipped = GzEncoder::new(Vec::new(), Compression::fast());
    zipped.write_all(&recording).unwrap();
    let list = serde_json::json!({"kind": "List", "items": *OBJECTS});
    [recording, zipped.finish().unwrap(), format!("{list:#}").into(), serde_saphyr::to_string(&list).unwrap().into()]
});

/// The reader turns a panic into an error that says so.
fn read(file: Vec<u8>) -> Result<usize, String> {
    let slimmed = Input::new("file", Cursor::new(file)).map(|entry| entry?.slim());
    slimmed.collect::<Result<Vec<_>, _>>().map(|objects| objects.len()).map_err(|error| error.to_string())
}

/// Where to cut how many bytes, and what to put in their place.
fn damage() -> impl Strategy<Value = Vec<(Index, usize, Vec<u8>)>> {
    let byte = prop_oneof![any::<u8>(), proptest::sample::select(b"{}[]\",:\n -0e9&*!|\\".as_slice())];
    vec((any::<Index>(), prop_oneof![4 => 0..4_usize, 1 => 0..4000_usize], vec(byte, 0..4)), 1..4)
}

struct Decoding<'a>(&'a [u8]);

impl EachView for Decoding<'_> {
    fn visit<V: View>(&mut self) {
        drop(decode::<V>(V::encoding(), self.0));
    }
}

#[test]
fn the_undamaged_files_are_read_whole() {
    FILES.iter().for_each(|file| assert_eq!(read(file.clone()), Ok(OBJECTS.len())));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(300) })]

    #[test]
    fn no_damaged_file_panics_its_reader(file in 0..4_usize, damage in damage()) {
        let mut file = FILES[file].clone();
        for (place, length, bytes) in damage {
            let start = place.index(file.len() + 1);
            file.splice(start..file.len().min(start + length), bytes);
        }
        let outcome = read(file);
        prop_assert!(!outcome.as_ref().is_err_and(|error| error.contains("panicked")), "{outcome:?}");
    }

    /// Small tags and lengths, so that the bytes often get past the first field.
    #[test]
    fn no_bytes_panic_a_view(bytes in vec(prop_oneof![Just(0x0a), Just(0x12), Just(0x1a), 0..12_u8, any::<u8>()], 0..40)) {
        each_view(&mut Decoding(&bytes));
    }
}
