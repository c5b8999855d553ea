//! The writer, the election and the supervisor together, on the in-memory cluster and in virtual time.

use std::{
    cell::Cell,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use futures::future::BoxFuture;
use headroom_model::{DecodeError, Key, Kind, ResourceVersion, View, kind, views::Node, wire};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;

use crate::{cluster::*, *};

const MOMENT: Duration = Duration::from_millis(10);

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn in_virtual_time(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().ok();
    let runtime = Cell::new(runtime);
    actix::System::with_tokio_rt(|| runtime.take().unwrap()).block_on(test);
}

/// How long a write to this object takes to arrive, and the status that it is then refused with.
type Trouble = fn(&Target) -> (Duration, Option<u16>);

const NO_TROUBLE: Trouble = |_| (Duration::ZERO, None);

struct Troubled(Arc<MemoryCluster>, Mutex<Trouble>);

impl Cluster for Troubled {
    fn list(&self, scope: &Scope, freshness: Freshness) -> Replies<Listed> {
        self.0.list(scope, freshness)
    }

    fn watch(&self, scope: &Scope, after: ResourceVersion) -> Replies<Watched> {
        self.0.watch(scope, after)
    }

    fn get(&self, target: &Target) -> BoxFuture<'static, Result<Option<Raw>, ClusterError>> {
        self.0.get(target)
    }

    fn write(&self, target: &Target, write: Write) -> BoxFuture<'static, Result<Raw, ClusterError>> {
        let ((delay, refusal), cluster, target) = (self.1.lock()(target), self.0.clone(), target.clone());
        Box::pin(async move {
            sleep(delay).await;
            refusal.map_or(Ok(()), |code| Err(ClusterError::refused(code, "trouble")))?;
            cluster.write(&target, write).await
        })
    }
}

/// Wants every node cordoned, and says nothing of a node that it has not heard of.
struct Cordon(Subscription<Node>);

impl Reconciler for Cordon {
    fn observe(&mut self, cx: &mut ReconcileContext) {
        self.0.drain(|update| cx.enqueue(update.key.clone()));
    }

    fn reconcile(&mut self, key: &Key, cx: &mut ReconcileContext) {
        if self.0.get(key.as_str()).is_some() {
            cx.ensure(key.clone(), Cordoned)
        } else {
            cx.retract::<Node>(key.clone())
        }
    }
}

struct Cordoned;

impl Desired for Cordoned {
    type View = Node;

    fn change(&self, stored: Option<&Node>) -> Option<Change> {
        let body = json!({"spec": {"unschedulable": true}});
        match stored {
            None => Some(Change::create(body)),
            Some(node) => (!node.cordoned).then(|| Change::patch(body)),
        }
    }
}

struct Replica {
    cluster: Arc<Troubled>,
    handle: Handle,
    supervisor: Supervisor,
}

impl Replica {
    async fn start(memory: &Arc<MemoryCluster>, identity: &str, trouble: Trouble) -> Self {
        let cluster = Arc::new(Troubled(memory.clone(), Mutex::new(trouble)));
        let handle = Handle::new(cluster.clone(), Clock::default(), Leadership::standing_by());
        let children = vec![
            Child::reconciler("cordon", |dependencies| Cordon(dependencies.subscribe())).needs(Watch::all::<Node>()),
            election("n/lease".into(), identity.into(), LeaseTiming::default()),
        ];
        let supervisor = Supervisor::start(&handle, children, None, None).unwrap();
        sleep(MOMENT).await;
        Self { cluster, handle, supervisor }
    }

    fn meet(&self, trouble: Trouble) {
        *self.cluster.1.lock() = trouble;
    }
}

fn add(memory: &MemoryCluster, name: &str) {
    memory.apply(kind::NODE, name.into(), json!({"metadata": {"name": name}}));
}

fn is_cordoned(memory: &MemoryCluster, name: &str) -> bool {
    memory.object(kind::NODE, name).is_some_and(|node| node["spec"]["unschedulable"] == true)
}

#[test]
fn a_404_for_an_object_that_exists_does_not_lose_the_write() {
    in_virtual_time(async {
        let memory = Arc::default();
        add(&memory, "a");
        let replica = Replica::start(&memory, "1", |to| (Duration::ZERO, (to.kind == kind::NODE).then_some(404))).await;
        assert!(!is_cordoned(&memory, "a"));
        replica.meet(NO_TROUBLE);
        sleep(seconds(1)).await;
        assert!(is_cordoned(&memory, "a"));
    });
}

#[test]
fn however_many_objects_keep_hanging_another_is_written_at_once() {
    in_virtual_time(async {
        let memory = Arc::default();
        (0..100).for_each(|number| add(&memory, &format!("hung-{number}")));
        let hang: Trouble =
            |to| if to.key.name().starts_with("hung") { (seconds(15), Some(504)) } else { NO_TROUBLE(to) };
        let _replica = Replica::start(&memory, "1", hang).await;
        sleep(seconds(600)).await;
        add(&memory, "sound");
        sleep(MOMENT).await;
        assert!(is_cordoned(&memory, "sound"));
    });
}

#[test]
fn a_write_that_has_not_gone_out_when_the_term_ends_never_does() {
    in_virtual_time(async {
        let memory = Arc::default();
        let replica = Replica::start(&memory, "1", NO_TROUBLE).await;
        replica.meet(|to| if to.kind == kind::LEASE { (Duration::ZERO, Some(500)) } else { (seconds(12), None) });
        add(&memory, "a");
        sleep(seconds(60)).await;
        assert!(!is_cordoned(&memory, "a"));

        replica.meet(NO_TROUBLE);
        sleep(seconds(3)).await;
        assert!(is_cordoned(&memory, "a"), "it stands again, and still has the write");
    });
}

#[test]
fn a_standby_writes_the_moment_that_the_lease_is_released() {
    in_virtual_time(async {
        let memory = Arc::default();
        let leader = Replica::start(&memory, "1", |to| (Duration::ZERO, (to.kind == kind::NODE).then_some(500))).await;
        let _standby = Replica::start(&memory, "2", NO_TROUBLE).await;
        add(&memory, "a");
        // Half-way between two of the standby's own looks at the Lease.
        sleep(seconds(61)).await;
        assert!(!is_cordoned(&memory, "a"));
        leader.supervisor.stop();
        leader.supervisor.ended().await.unwrap();
        sleep(MOMENT).await;
        assert!(is_cordoned(&memory, "a"));
    });
}

#[test]
fn a_restarted_reconciler_leaves_no_wish_for_an_object_that_went_meanwhile() {
    in_virtual_time(async {
        let memory = Arc::default();
        let _leader = Replica::start(&memory, "1", |to| (Duration::ZERO, (to.kind == kind::NODE).then_some(500))).await;
        add(&memory, "a");
        let standby = Replica::start(&memory, "2", NO_TROUBLE).await;
        assert_eq!(standby.handle.unwritten().await.len(), 1);

        assert!(standby.supervisor.run_in("cordon", || panic!("on purpose")).await);
        sleep(MOMENT).await;
        memory.delete(kind::NODE, &"a".into());
        sleep(seconds(1)).await;
        assert_eq!(standby.handle.unwritten().await.len(), 0);
    });
}

#[test]
fn an_update_or_a_comparison_that_panics_once_is_not_lost() {
    /// Panics on the first update that it gets, in any instance, and on the first two comparisons.
    struct Flaky(Cordon, Arc<AtomicU32>);
    struct FlakyCordoned(Arc<AtomicU32>);

    impl Reconciler for Flaky {
        fn observe(&mut self, cx: &mut ReconcileContext) {
            self.0.0.drain(|update| {
                assert!(self.1.fetch_add(1, Ordering::Relaxed) > 0, "on purpose");
                cx.enqueue(update.key.clone());
            });
        }

        fn reconcile(&mut self, key: &Key, cx: &mut ReconcileContext) {
            cx.ensure(key.clone(), FlakyCordoned(self.1.clone()));
        }
    }

    impl Desired for FlakyCordoned {
        type View = Node;

        fn change(&self, stored: Option<&Node>) -> Option<Change> {
            assert!(self.0.fetch_add(1, Ordering::Relaxed) > 3, "on purpose");
            Cordoned.change(stored)
        }
    }

    in_virtual_time(async {
        let (memory, calls): (Arc<MemoryCluster>, Arc<AtomicU32>) = Default::default();
        add(&memory, "a");
        let handle = Handle::new(memory.clone(), Clock::default(), Leadership::unopposed());
        let flaky =
            Child::reconciler("flaky", move |dependencies| Flaky(Cordon(dependencies.subscribe()), calls.clone()));
        let supervisor = Supervisor::start(&handle, vec![flaky.needs(Watch::all::<Node>())], None, None).unwrap();
        sleep(seconds(2)).await;
        assert!(is_cordoned(&memory, "a"));
        assert!(supervisor.tree().await.unwrap().actors.iter().all(|actor| actor.restarts == 0));
    });
}

#[test]
fn two_views_of_one_name_or_two_scopes_of_one_view_stop_the_start() {
    #[derive(Debug, PartialEq)]
    struct Namesake;

    impl View for Namesake {
        const KIND: &'static Kind = kind::NODE;
        type Wire = wire::Named;

        fn project(_: &Key, _: wire::Named) -> Result<Self, DecodeError> {
            Ok(Self)
        }
    }

    in_virtual_time(async {
        let handle = Handle::new(Arc::<MemoryCluster>::default(), Clock::default(), Leadership::unopposed());
        for (other, cause) in
            [(Watch::all::<Namesake>(), "two views are named nodes"), (Watch::one::<Node>(&"a".into()), "two scopes")]
        {
            let child = Child::reconciler("cordon", |dependencies| Cordon(dependencies.subscribe()))
                .needs(Watch::all::<Node>())
                .needs(other);
            let error = Supervisor::start(&handle, vec![child], None, None).err().unwrap();
            assert!(error.to_string().contains(cause), "{error}");
        }
    });
}
