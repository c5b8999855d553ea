//! The process is killed, or an actor panics.

use std::{sync::Arc, thread};

use headroom_harness::{Metrics, objects::With};
use headroom_model::{
    DecodeError, Key, Kind, View, kind, names,
    views::{Node, NodeMetric},
    wire,
};
use headroom_runtime::{
    Change, Child, Clock, Desired, Handle, Leadership, Page, ReconcileContext, Reconciler, Subscription, Supervisor,
    Watch,
    cluster::{Deadlines, KubeCluster},
};
use serde_json::json;

use super::{
    campaign::{Campaign, assert_unscathed, restarts_and_panics, until},
    oracle::{CleanRun, default_options},
    proxy::Fate,
};

/// Creates, patches of each kind, a withdrawal and a deletion are all due. Tells whether there was an `nth` write.
fn kill_after_write(nth: usize) -> bool {
    let mut campaign = Campaign::new();
    let world = &mut campaign.world;
    world.open_small();
    world.add_node("gone", 100);
    world.remove_node("gone");
    world.add_node("silent", 100);
    world.set_use("silent", None);
    let lent = json!({names::BATCH_CPU: "1000"});
    world.backend.put("Node/silent", &json!({"status": {"capacity": lent, "allocatable": lent}}));

    let (proxy, clean) = (campaign.proxy(), CleanRun::of(&campaign.world));
    proxy.rule(move |call| match call.writes_before + 1 {
        place if !call.is_write() || place < nth => Fate::Pass,
        place if place == nth => Fate::LoseReply,
        _ => Fate::Drop,
    });
    let mut manager = campaign.launch(&proxy).spawn();
    let landed = || proxy.calls(|call| call.is_write() && call.answer.is_some()).len() >= nth;
    until("that write has landed, or none is left", || landed() || clean.differences(&campaign.world).is_empty());
    manager.kill();
    let landed = landed();

    proxy.heal();
    manager.restart();
    campaign.judge();
    assert_unscathed(&mut manager);
    landed
}

#[test]
fn a_process_killed_after_any_write_is_finished_by_the_next() {
    let writes = (1..).take_while(|nth| kill_after_write(*nth)).count();
    assert!(writes >= 9, "the scenario has only {writes} writes");
}

/// A view whose decoding panics on one node.
#[derive(Debug, PartialEq)]
struct Touchy;

impl View for Touchy {
    const KIND: &'static Kind = kind::NODE_METRIC;
    const NAME: &'static str = "touchy";
    type Wire = wire::Named;

    fn project(key: &Key, _: wire::Named) -> Result<Self, DecodeError> {
        assert_ne!(key.name(), "busy", "poison in a decoder");
        Ok(Self)
    }
}

/// Labels each node that reports. Each place where its code runs has a node that makes it panic.
struct Poisoned(Subscription<NodeMetric>);

impl Reconciler for Poisoned {
    fn observe(&mut self, cx: &mut ReconcileContext) {
        self.0.drain(|update| {
            assert_ne!(update.key.name(), "passing-0", "poison in an index");
            cx.enqueue(update.key.clone());
        });
    }

    fn reconcile(&mut self, key: &Key, cx: &mut ReconcileContext) {
        cx.ensure(key.clone(), Labelled(key.clone()));
        assert_ne!(key.name(), "busy", "poison in a decision");
    }
}

struct Labelled(Key);

impl Desired for Labelled {
    type View = Node;

    fn change(&self, stored: Option<&Node>) -> Option<Change> {
        assert_ne!(self.0.name(), "silent", "poison in a comparison");
        stored?.labels.get("served").is_none().then(|| Change::patch(json!({}).label("served", "yes")))
    }
}

/// The registry's controllers and the poisoned one, on a thread of their own until dropped.
struct InProcess(Handle);

impl InProcess {
    fn start(url: &str) -> Self {
        let config = kube::Config::new(url.parse().unwrap());
        let (started, handle) = std::sync::mpsc::channel();
        let run = move || async move {
            let cluster = KubeCluster::new(config, Deadlines::default()).unwrap();
            let handle = Handle::new(Arc::new(cluster), Clock::default(), Leadership::unopposed());
            let poisoned = Child::reconciler("poisoned", |dependencies| Poisoned(dependencies.subscribe()));
            let watches = [Watch::all::<Node>(), Watch::all::<NodeMetric>(), Watch::all::<Touchy>()];
            let mut children = headroom::registry::controllers(&default_options());
            children.push(watches.into_iter().fold(poisoned, Child::needs));
            let supervisor = Supervisor::start(&handle, children, None, None).unwrap();
            started.send(handle).unwrap();
            supervisor.ended().await
        };
        thread::spawn(|| actix::System::new().block_on(run()));
        Self(handle.recv().unwrap())
    }

    fn metrics(&self) -> Metrics {
        Metrics(self.0.metrics.render(Page::Main).unwrap())
    }
}

impl Drop for InProcess {
    fn drop(&mut self) {
        self.0.supervisor().unwrap().stop();
    }
}

#[test]
fn an_actor_that_keeps_panicking_on_one_object_serves_the_others_and_is_never_restarted() {
    let mut campaign = Campaign::new();
    campaign.world.open();
    let proxy = campaign.proxy();
    let process = InProcess::start(&proxy.url);
    let suffered = |name, label| process.metrics().sum(name, &[label]) > Some(6.0);
    until("each has panicked more often than an actor may die", || {
        campaign.world.report();
        suffered("headroom_actor_object_panics_total", ("actor", "poisoned"))
            && suffered("headroom_actor_object_panics_total", ("actor", "writer"))
            && suffered("headroom_watcher_decode_errors_total", ("watcher", "touchy"))
    });
    campaign.world.change();
    campaign.judge();

    let served = |node: &str| campaign.plane.get(&format!("Node/{node}"))["metadata"]["labels"]["served"] == "yes";
    until("the sound nodes are served", || served("steady") && served("passing-1"));
    assert!(!served("busy"), "a decision that panicked half-way was written");
    assert_eq!(restarts_and_panics(&process.metrics())[0], 0.0);
}
