//! However many writes fail, their retries are bounded, they resume at full speed, and none is outdated.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::future::BoxFuture;
use headroom::{cli::Cli, registry};
use headroom_harness::objects::{self, With};
use headroom_model::{ResourceVersion, kind, names};
use headroom_replay::{Session, in_virtual_time};
use headroom_runtime::cluster::*;
use serde_json::{Value, json};

use crate::quota::gate_rules::{START, gated, is_gated, pods, put};

const PODS: usize = 1000;

/// A cluster whose fail-closed webhook cannot be reached, for all but the pod `exempt`.
#[derive(Default)]
struct BehindWebhook {
    memory: Arc<MemoryCluster>,
    is_reachable: AtomicBool,
    refused: AtomicUsize,
    /// How long a write that is admitted takes to be stored.
    delay: Duration,
}

impl Cluster for BehindWebhook {
    fn list(&self, scope: &Scope, freshness: Freshness) -> Replies<Listed> {
        self.memory.list(scope, freshness)
    }

    fn watch(&self, scope: &Scope, after: ResourceVersion) -> Replies<Watched> {
        self.memory.watch(scope, after)
    }

    fn get(&self, target: &Target) -> BoxFuture<'static, Result<Option<Raw>, ClusterError>> {
        self.memory.get(target)
    }

    fn write(&self, target: &Target, write: Write) -> BoxFuture<'static, Result<Raw, ClusterError>> {
        if self.is_reachable.load(Relaxed) || target.key.name() == "exempt" {
            let (memory, target, delay) = (self.memory.clone(), target.clone(), self.delay);
            return Box::pin(async move {
                tokio::time::sleep(delay).await;
                memory.write(&target, write).await
            });
        }
        self.refused.fetch_add(1, Relaxed);
        Box::pin(async { Err(ClusterError::refused(500, "failed calling webhook")) })
    }
}

#[test]
fn a_backlog_that_a_webhook_refuses_is_retried_ten_times_a_second_and_holds_up_no_other_pod() {
    let scenario = async {
        let cluster = Arc::<BehindWebhook>::default();
        (0..PODS).for_each(|index| put(&cluster.memory, gated(&format!("p{index}"), "a", 1)));
        let releaser = registry::controllers(
            &Cli::from_arguments(["headroom", "--controllers=quotagate"]).unwrap().flags.options(),
        );
        let session = Session::start(releaser, cluster.memory.clone(), cluster.clone(), START).unwrap();
        let still_gated_after = async |seconds| {
            session.pass(Duration::from_secs(seconds)).await.unwrap();
            pods(&cluster.memory).into_iter().filter(is_gated).count()
        };
        assert_eq!(still_gated_after(180).await, PODS);
        // One attempt for each pod, ten a second, and the bursts before the limit takes hold.
        let refused = cluster.refused.load(Relaxed);
        assert!((PODS + 1700..PODS + 2200).contains(&refused), "{refused} writes were refused");

        put(&cluster.memory, gated("exempt", "a", 1));
        assert_eq!(still_gated_after(1).await, PODS);
        cluster.is_reachable.store(true, Relaxed);
        assert_eq!(still_gated_after(31).await, 0);
    };
    in_virtual_time(scenario).unwrap();
}

/// One node that has lent 58 cores, and the controller that lends them.
struct Lending {
    cluster: Arc<BehindWebhook>,
    session: Session,
}

impl Lending {
    async fn start(delay: Duration) -> Self {
        let cluster = Arc::new(BehindWebhook { is_reachable: true.into(), delay, ..BehindWebhook::default() });
        let enabled = objects::slo_config(json!({"colocation-config": {"enable": true}}));
        [objects::node("n1", "100", "100Gi"), enabled].into_iter().for_each(|it| put(&cluster.memory, it));
        let lender = registry::controllers(
            &Cli::from_arguments(["headroom", "--controllers=noderesource"]).unwrap().flags.options(),
        );
        let session = Session::start(lender, cluster.memory.clone(), cluster.clone(), START).unwrap();
        let lending = Self { cluster, session };
        lending.report("2");
        assert_eq!(lending.lent_after(1 + delay.as_secs()).await, "58k");
        lending
    }

    fn report(&self, cores: &str) {
        put(&self.cluster.memory, objects::report("n1", cores, "5Gi").with(json!({"status": {"updateTime": START}})));
    }

    async fn lent_after(&self, seconds: u64) -> Value {
        self.session.pass(Duration::from_secs(seconds)).await.unwrap();
        self.cluster.memory.object(kind::NODE, "n1").unwrap()["status"]["allocatable"][names::BATCH_CPU].clone()
    }
}

#[test]
fn a_refused_write_is_dropped_once_a_later_report_agrees_with_the_node() {
    let scenario = async {
        let lending = Lending::start(Duration::ZERO).await;
        lending.cluster.is_reachable.store(false, Relaxed);
        for cores in ["30", "2"] {
            lending.report(cores);
            assert_eq!(lending.lent_after(1).await, "58k");
        }
        assert!(lending.cluster.refused.load(Relaxed) > 0);
        lending.cluster.is_reachable.store(true, Relaxed);
        lending.session.take_writes();
        assert_eq!(lending.lent_after(60).await, "58k");
        assert_eq!(lending.session.take_writes(), []);
    };
    in_virtual_time(scenario).unwrap();
}

#[test]
fn a_write_that_a_report_outdates_in_flight_is_undone_with_no_further_report() {
    let scenario = async {
        let lending = Lending::start(Duration::from_secs(4)).await;
        for cores in ["30", "2"] {
            lending.report(cores);
            assert_eq!(lending.lent_after(1).await, "58k");
        }
        assert_eq!(lending.lent_after(3).await, "30k");
        assert_eq!(lending.lent_after(5).await, "58k");
    };
    in_virtual_time(scenario).unwrap();
}
