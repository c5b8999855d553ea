//! Events outrun their handling.

use std::{sync::Arc, time::Duration};

use headroom_harness::{Metrics, objects};
use headroom_model::{Key, Timestamp, views::Node};
use headroom_replay::in_virtual_time;
use headroom_runtime::{
    Child, Clock, Handle, Leadership, Page, ReconcileContext, Reconciler, Subscription, Supervisor, Watch,
    cluster::MemoryCluster,
};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::world::Backend;

const NODES: usize = 5;
const FLOOD: usize = 2000;
const HELD: Duration = Duration::from_secs(60);

/// Takes nothing from its feed until `release`.
struct Held {
    subscription: Subscription<Node>,
    clock: Clock,
    release: Timestamp,
    taken: Arc<Mutex<Vec<Key>>>,
}

impl Reconciler for Held {
    fn observe(&mut self, cx: &mut ReconcileContext) {
        if self.clock.now() < self.release {
            cx.enqueue_at("release".into(), self.release);
        } else {
            self.subscription.drain(|update| self.taken.lock().push(update.key.clone()));
        }
    }

    fn reconcile(&mut self, _: &Key, _: &mut ReconcileContext) {}
}

#[test]
fn a_reconciler_that_is_held_back_through_a_flood_finds_one_update_for_each_object() {
    let flood = async {
        let (cluster, taken) = (Arc::<MemoryCluster>::default(), Arc::<Mutex<Vec<Key>>>::default());
        let clock = Clock::paused_at("2027-01-01T00:00:00Z".parse().unwrap());
        clock.run();
        let (release, shared) = (clock.now() + HELD, taken.clone());
        let handle = Handle::new(cluster.clone(), clock, Leadership::unopposed());
        let held = Child::reconciler("held", move |dependencies| Held {
            subscription: dependencies.subscribe(),
            clock: dependencies.handle.clock.clone(),
            release,
            taken: shared.clone(),
        });
        let _supervisor = Supervisor::start(&handle, vec![held.needs(Watch::all::<Node>())], None, None).unwrap();
        sleep(Duration::from_secs(1)).await;
        for number in 0..FLOOD {
            let name = format!("n{}", number % NODES);
            cluster.put(&format!("Node/{name}"), &objects::node(&name, &(1 + number).to_string(), "1Gi"));
            sleep(Duration::from_millis(1)).await;
        }
        let events = Metrics(handle.metrics.render(Page::Main).unwrap()).sum("headroom_watcher_events_total", &[]);
        assert!(events >= Some(FLOOD as f64), "only {events:?} events arrived");
        assert_eq!(taken.lock().len(), 0);
        sleep(2 * HELD).await;
        assert_eq!(taken.lock().len(), NODES);
    };
    in_virtual_time(flood).unwrap();
}
