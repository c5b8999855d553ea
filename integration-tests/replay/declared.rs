//! A controller for a kind that only this file knows. Recording, replay, snapshots and the shadow all follow from what
//! it declares that it reads and owns.

use std::{io::Cursor, sync::Arc, time::Duration};

use futures::{StreamExt, channel::mpsc::unbounded};
use headroom_harness::Metrics;
use headroom_input::{Input, format};
use headroom_model::{DecodeError, Key, Kind, Timestamp, View, wire::Meta, wire_object};
use headroom_replay::{Observer, Replay, Snapshot, in_virtual_time, kinds, recorder, watches};
use headroom_runtime::{
    Change, Child, Clock, Desired, Handle, Leadership, Page, ReconcileContext, Reconciler, Subscription, Supervisor,
    Watch,
    cluster::{MemoryCluster, Written},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Square {
    metadata: Meta,
    side: u32,
    area: Option<u32>,
}

wire_object!(Square);

impl View for Square {
    const KIND: &'static Kind =
        &Kind { name: "Square", api_version: "example.com/v1", plural: "squares", namespaced: false };
    type Wire = Self;

    fn project(_: &Key, wire: Self) -> Result<Self, DecodeError> {
        Ok(Self { metadata: Meta::default(), ..wire })
    }
}

struct Area(u32);

impl Desired for Area {
    type View = Square;

    fn change(&self, stored: Option<&Square>) -> Option<Change> {
        (stored?.area != Some(self.0)).then(|| Change::patch(json!({"area": self.0})))
    }
}

struct Areas(Subscription<Square>);

impl Reconciler for Areas {
    fn observe(&mut self, cx: &mut ReconcileContext) {
        self.0.drain(|update| cx.enqueue(update.key.clone()));
    }

    fn reconcile(&mut self, key: &Key, cx: &mut ReconcileContext) {
        if let Some(square) = self.0.get(key.as_str()) {
            cx.ensure(key.clone(), Area(square.side.pow(2)));
        }
    }
}

fn controllers() -> Vec<Child> {
    let areas = Child::reconciler("areas", |dependencies| Areas(dependencies.subscribe()));
    vec![areas.needs(Watch::all::<Square>()).owns(Square::KIND, |rebase| rebase.keep(&["area"]))]
}

/// Stores a square as another manager would have left it.
fn put(cluster: &MemoryCluster, side: u32, area: u32) {
    let square = json!({"metadata": {"name": "a"}, "side": side, "area": area, "unread": "hunter2"});
    cluster.apply(Square::KIND, "a".into(), square);
}

/// Starts `children` on a replica that never leads, in a cluster with one square whose area is right.
fn standby(children: Vec<Child>) -> (Arc<MemoryCluster>, Handle) {
    let (cluster, clock) = (Arc::<MemoryCluster>::default(), Clock::paused_at(START));
    put(&cluster, 2, 4);
    clock.run();
    let handle = Handle::new(cluster.clone(), clock, Leadership::standing_by());
    Supervisor::start(&handle, children, None, None).unwrap();
    (cluster, handle)
}

/// After one minute the other manager writes a wrong area, and after two the side grows.
fn recording() -> String {
    let record = async {
        let (sender, batches) = unbounded();
        let (cluster, _) = standby(vec![recorder(&controllers(), None, sender)]);
        for (side, area) in [(2, 5), (3, 5)] {
            sleep(MINUTE).await;
            put(&cluster, side, area);
        }
        batches.take_until(sleep(MINUTE)).collect::<Vec<_>>().await
    };
    let mut file = Vec::new();
    format::write_header(&mut file).unwrap();
    in_virtual_time(record).unwrap().iter().for_each(|batch| batch.write(&mut file).unwrap());
    format::write_end(&mut file, START + 3 * MINUTE).unwrap();
    String::from_utf8(file).unwrap()
}

fn input() -> Input {
    Input::new("squares", Cursor::new(recording()), &kinds(&controllers()))
}

#[test]
fn a_recording_has_the_fields_that_it_reads_and_no_others() {
    let recording = recording();
    assert_eq!(recording.matches(r#""kind":"Square""#).count(), 3, "{recording}");
    assert!(recording.contains(r#""side":3"#) && !recording.contains("hunter2"), "{recording}");
}

#[test]
fn a_replay_runs_it_and_ignores_recorded_writes_to_the_field_that_it_owns() {
    struct Patches(Vec<(i64, Value)>);

    impl Observer for Patches {
        fn wrote(&mut self, time: Timestamp, written: Written) -> anyhow::Result<()> {
            self.0.push((time.duration_since(START).as_mins(), written.write.body().unwrap()["area"].clone()));
            Ok(())
        }
    }
    let (mut patches, options) =
        (Patches(Vec::new()), headroom::cli::Cli::from_arguments(["headroom"]).unwrap().flags.options());
    Replay::new(controllers(), &options).play(&mut input(), &mut patches).unwrap();
    assert_eq!(patches.0, [(2, json!(9))]);
}

#[test]
fn a_snapshot_loads_what_it_reads() {
    let mut snapshot = Snapshot::new(watches(&controllers()), &[]);
    snapshot.read(&mut input(), &"unused".into(), None).unwrap();
    let square = snapshot.handle.store::<Square>().get("a").unwrap();
    assert_eq!((square.side, square.area), (3, Some(5)));
}

#[test]
fn the_shadow_compares_the_kind_that_it_owns() {
    let shadow = async {
        let mut children = controllers();
        children.push(headroom::shadow::reporter(&children, Duration::from_secs(1)));
        let (cluster, handle) = standby(children);
        for (area, disagreements) in [(4, 0.0), (5, 1.0), (4, 0.0)] {
            put(&cluster, 2, area);
            sleep(MINUTE).await;
            let metrics = Metrics(handle.metrics.render(Page::Main).unwrap());
            assert_eq!(metrics.sum("headroom_shadow_disagreements", &[("kind", "Square")]), Some(disagreements));
        }
    };
    in_virtual_time(shadow).unwrap();
}
