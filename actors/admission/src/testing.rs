//! The webhooks on a cluster in memory, for the tests of their rules.

use std::{sync::Arc, time::Duration};

use actix::prelude::*;
use headroom_model::{
    Key, Kind, Options, Timestamp, View,
    gates::{Gate, Gates},
    options::{NameList, ProfileOptions, QuotaStatus, WebhookOptions},
};
use headroom_runtime::{
    Child, Clock, Dependencies, Handle, Leadership, Stage, Supervised, Supervisor, Wake, cluster::MemoryCluster,
};
use serde_json::{Value, json};

use crate::{
    Handler, Hook, NAME, Operation, ROUTES, Refusal, Review, Verdict, actor::with_dependencies, webhooks::Webhooks,
};

pub struct Fixture {
    pub cluster: Arc<MemoryCluster>,
    pub handle: Handle,
    pub webhooks: Arc<Webhooks>,
    /// What a review may wait. It starts too short to find out whether an admitted write has failed.
    pub timeout: std::cell::Cell<Duration>,
    options: Options,
}

/// Stands in for the server's actor, with no port.
struct Observer(Arc<Webhooks>);

impl Actor for Observer {
    type Context = Context<Self>;
}

impl Supervised for Observer {}

impl actix::Handler<Wake> for Observer {
    type Result = ();

    fn handle(&mut self, _: Wake, _: &mut Context<Self>) {
        self.0.quotas.observe();
    }
}

/// Runs `test` on paused time, with these gates on beside the default ones, once `objects` have been listed.
pub fn with_webhooks(gates: &[Gate], objects: &[Value], test: impl AsyncFnOnce(&Fixture)) {
    with_options(options(gates), objects, test);
}

/// The flags' defaults, as far as a rule reads them.
pub fn options(gates: &[Gate]) -> Options {
    let (named, never) = (|name| Key::new("koordinator-system", name), Duration::MAX);
    Options {
        shadow: false,
        gates: gates.iter().fold(Gates::default(), |gates, gate| gates.with(*gate, true)),
        controllers: NameList(Vec::new()),
        plugins: NameList(Vec::new()),
        slo_config: named("slo-controller-config"),
        check_rule_names: false,
        extender_addr: None,
        election_namespace: "koordinator-system".into(),
        quota_status: QuotaStatus::Auto,
        quota_gate: Default::default(),
        colocation_profile: ProfileOptions {
            reconcile_by_default: false,
            force_update_pod: never,
            update_pod_qps: 0.0,
            update_pod_burst: 0,
        },
        enhanced_validator_config: named("pod-enhanced-validator-config"),
        webhook: WebhookOptions {
            port: 0,
            host: Some("127.0.0.1".into()),
            cert_dir: "unused".into(),
            cert_writer: None,
            secret: named("unused"),
            service: named("unused"),
            mutating_configuration: named("unused"),
            validating_configuration: named("unused"),
        },
    }
}

pub fn with_options(options: Options, objects: &[Value], test: impl AsyncFnOnce(&Fixture)) {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    System::with_tokio_rt(runtime).block_on(async {
        let cluster = Arc::new(MemoryCluster::default());
        objects.iter().for_each(|object| store(&cluster, object));
        let clock = Clock::paused_at(Timestamp::constant(1_800_000_000, 0));
        clock.run();
        test(&Fixture::start(cluster, clock, options).await).await;
    });
}

fn store(cluster: &MemoryCluster, object: &Value) {
    cluster.apply(Kind::named(object["kind"].as_str().unwrap()).unwrap(), key_of(object), object.clone());
}

fn key_of(object: &Value) -> Key {
    let field = |name| object["metadata"][name].as_str().unwrap_or_default();
    Key::new(field("namespace"), field("name"))
}

/// An AdmissionReview. The operation follows from which of the two objects there are.
pub fn review(hook: Hook, object: Option<&Value>, old: Option<&Value>) -> Value {
    let operation = match (object, old) {
        (Some(_), None) => Operation::Create,
        (Some(_), Some(_)) => Operation::Update,
        (None, _) => Operation::Delete,
    };
    let key = key_of(object.or(old).unwrap());
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "review-1", "operation": operation.name(),
        "resource": {"resource": route(hook).kind.plural},
        "subResource": if hook == Hook::MutateNodeStatus { "status" } else { "" },
        "namespace": key.namespace().unwrap_or_default(), "name": key.name(), "object": object, "oldObject": old,
    }})
}

fn route(hook: Hook) -> &'static crate::Route {
    ROUTES.iter().find(|route| route.hook == hook).unwrap()
}

impl Fixture {
    async fn start(cluster: Arc<MemoryCluster>, clock: Clock, options: Options) -> Self {
        let handle = Handle::new(cluster.clone(), clock, Leadership::unopposed());
        let (built, mut webhooks) = tokio::sync::mpsc::unbounded_channel();
        let own = options.clone();
        let server = Child::new(NAME, Stage::Webhooks, move |handle, child_handle, ctx: &mut Context<Observer>| {
            let webhooks = Webhooks::new(&Dependencies::new(handle, &child_handle, ctx.address().recipient()), &own);
            built.send(webhooks.clone()).ok();
            child_handle.ready();
            Ok(Observer(webhooks))
        });
        Supervisor::start(&handle, with_dependencies(server, &options), None, None).unwrap();
        let (webhooks, timeout) = (webhooks.recv().await.unwrap(), Duration::from_secs(2).into());
        let fixture = Self { cluster, handle, webhooks, timeout, options };
        fixture.settle().await;
        fixture
    }

    /// Another replica on the same cluster.
    pub async fn replica(&self) -> Self {
        Self::start(self.cluster.clone(), self.handle.clock.clone(), self.options.clone()).await
    }
    /// Paused time moves only when every actor is idle.
    pub async fn settle(&self) {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }

    /// Stores an object, and lets the watch deliver it.
    pub async fn store(&self, object: &Value) {
        store(&self.cluster, object);
        self.settle().await;
    }

    pub async fn delete<V: View>(&self, key: &str) {
        self.cluster.delete(V::KIND, &key.into());
        self.settle().await;
    }

    /// The messages of the Events recorded so far.
    pub fn events(&self) -> Vec<String> {
        let kind = headroom_model::kind::EVENT;
        let events = self.cluster.keys(kind).into_iter().filter_map(|key| self.cluster.object(kind, key.as_str()));
        events.map(|event| event["message"].as_str().unwrap().to_owned()).collect()
    }

    pub async fn review(&self, hook: Hook, review: &Value) -> Verdict {
        let body = review.to_string();
        let mut request = Review::parse(body.as_bytes()).unwrap().request;
        request.deadline = tokio::time::Instant::now() + self.timeout.get();
        self.webhooks.review(route(hook), &request).await
    }

    /// The object as the API server would store it.
    pub async fn create(&self, hook: Hook, object: &Value) -> Result<Value, Refusal> {
        Ok(patched(object, self.review(hook, &review(hook, Some(object), None)).await?.patch))
    }

    pub async fn update(&self, hook: Hook, old: &Value, object: &Value) -> Result<Value, Refusal> {
        Ok(patched(object, self.review(hook, &review(hook, Some(object), Some(old))).await?.patch))
    }
}

fn patched(object: &Value, patch: Option<String>) -> Value {
    let mut object = object.clone();
    let patch: json_patch::Patch = serde_json::from_str(patch.as_deref().unwrap_or("[]")).unwrap();
    json_patch::patch(&mut object, &patch).unwrap();
    object
}

/// `base` with a merge patch applied.
pub fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// A pod `default/p` with one container, `main`.
pub fn pod(labels: Value, resources: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "p", "namespace": "default", "labels": labels},
        "spec": {"containers": [{"name": "main", "image": "app", "resources": resources}]},
    })
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Refusal>, code: u16, reason: &str) {
    let refusal = outcome.unwrap_err();
    assert!(
        refusal.code == code && refusal.message.contains(reason),
        "{} {refusal}\nlacks {code} {reason}",
        refusal.code
    );
}
