//! The HTTP server that kube-scheduler calls, on a thread of its own.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use actix_web::{App, HttpResponse, HttpServer, dev::Server, http::StatusCode, web};
use headroom_model::{Key, Timestamp, views::Pod};
use headroom_runtime::{BoxError, Handle, Page, cluster::Write};
use parking_lot::{Mutex, MutexGuard};
use prometheus::{HistogramVec, IntCounterVec};
use serde_json::json;
use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, timeout, timeout_at},
};

use crate::{
    extender::{BIND_WAIT, Extender},
    needs::Needs,
    protocol::{Args, BindingArgs, PreemptionArgs},
};

const VERBS: [&str; 5] = ["filter", "filter-whole", "prioritize", "preempt", "bind"];
/// The largest pod that the API server stores, as JSON, and the node names.
const MAX_BODY: usize = 16 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the scheduler's 90 seconds, so that it never sends into a connection that we are closing.
const KEEP_ALIVE: Duration = Duration::from_secs(120);
const MAX_CONNECTIONS: usize = 4096;
/// Bindings sent at once. The rest wait, and count on their nodes meanwhile.
const MAX_BINDINGS: usize = 64;

/// Shared by the HTTP thread and the actor.
pub struct Service {
    extender: Mutex<Extender>,
    handle: Handle,
    /// A pod may have left the state between filter and bind.
    pub progress: Notify,
    bindings: Semaphore,
    calls: IntCounterVec,
    durations: HistogramVec,
}

impl Service {
    pub fn new(extender: Extender, handle: &Handle) -> Self {
        let help = "Calls from kube-scheduler, by HTTP status.";
        let calls = handle.metrics.counter(Page::Main, "headroom_extender_calls_total", help, &["verb", "code"]);
        let (name, help) = ("headroom_extender_call_duration_seconds", "Time to answer a call from kube-scheduler.");
        let buckets = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.01, 0.05, 0.25, 1.0, 2.0];
        let durations = handle.metrics.histogram(Page::Main, name, help, &["verb"], &buckets);
        for verb in VERBS {
            calls.with_label_values(&[verb, "200"]);
            durations.with_label_values(&[verb]);
        }
        let (extender, bindings) = (Mutex::new(extender), Semaphore::new(MAX_BINDINGS));
        Self { extender, handle: handle.with_own_client(), progress: Notify::new(), bindings, calls, durations }
    }

    /// The extender, up to date with the stores, and the time.
    pub fn synced(&self) -> (MutexGuard<'_, Extender>, Timestamp) {
        let (mut extender, now) = (self.extender.lock(), self.handle.clock.now());
        extender.sync(now);
        (extender, now)
    }

    async fn serve(self: Arc<Self>, verb: &str, payload: web::Payload) -> HttpResponse {
        let _timer = self.durations.with_label_values(&[verb]).start_timer();
        let answer = match timeout(BODY_TIMEOUT, payload.to_bytes_limited(MAX_BODY)).await {
            Ok(Ok(Ok(body))) => {
                self.call(verb, &body).await.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))
            }
            Ok(Ok(Err(error))) => Err((StatusCode::BAD_REQUEST, error.to_string())),
            Ok(Err(_)) => Err((StatusCode::PAYLOAD_TOO_LARGE, format!("it is larger than {} MiB", MAX_BODY >> 20))),
            Err(_) => Err((StatusCode::REQUEST_TIMEOUT, format!("it did not arrive within {BODY_TIMEOUT:?}"))),
        };
        let response = match answer {
            Ok(body) => HttpResponse::Ok().content_type("application/json").body(body),
            Err((status, error)) => {
                tracing::warn!(verb, error, "cannot read a call to the extender");
                HttpResponse::build(status)
                    .force_close()
                    .json(json!({"Error": format!("cannot read the call: {error}")}))
            }
        };
        self.calls.with_label_values(&[verb, response.status().as_str()]).inc();
        response
    }

    pub async fn call(&self, verb: &str, body: &[u8]) -> Result<Vec<u8>, BoxError> {
        let body = str::from_utf8(body)?;
        match verb {
            "filter" => self.filter(body, false).await,
            "filter-whole" => self.filter(body, true).await,
            "prioritize" => self.prioritize(serde_json::from_str(body)?),
            "preempt" => self.preempt(serde_json::from_str(body)?),
            _ => self.bind(serde_json::from_str(body)?).await,
        }
    }

    /// `all_have_preferences` is for a scheduler whose configuration gives every pod some.
    async fn filter(&self, body: &str, all_have_preferences: bool) -> Result<Vec<u8>, BoxError> {
        let args: Args = serde_json::from_str(body)?;
        let (names, deadline) = (args.nodes()?, Instant::now() + BIND_WAIT);
        let mut needs = Needs::read(body, &args.pod.identity.key)?;
        needs.has_preferences |= all_have_preferences;
        loop {
            let progress = self.progress.notified();
            let result = {
                let (mut extender, now) = self.synced();
                extender.filter(&args.pod, &needs, names, Instant::now() < deadline, now)
            };
            match result {
                Some(result) => return Ok(serde_json::to_vec(&result)?),
                None => drop(timeout_at(deadline, progress).await),
            }
        }
    }

    fn prioritize(&self, args: Args) -> Result<Vec<u8>, BoxError> {
        let (mut extender, now) = self.synced();
        Ok(serde_json::to_vec(&extender.prioritize(&args.pod.view, args.nodes()?, now))?)
    }

    fn preempt(&self, mut args: PreemptionArgs) -> Result<Vec<u8>, BoxError> {
        let (mut victims, (mut extender, now)) = (args.take_victims()?, self.synced());
        extender.preempt(&args.pod, &mut victims, now);
        Ok(serde_json::to_vec(&json!({"NodeNameToMetaVictims": victims}))?)
    }

    async fn bind(&self, args: BindingArgs) -> Result<Vec<u8>, BoxError> {
        // The first two become part of a URL.
        let is_name = |name: &String| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'))
        };
        if ![&args.namespace, &args.name, &args.node].into_iter().all(is_name) || args.uid.is_empty() {
            return Err("PodNamespace, PodName and Node must be object names, and PodUID must be set".into());
        }
        let key = Key::new(&args.namespace, &args.name);
        {
            let (mut extender, now) = self.synced();
            extender.assume_binding(&key, &args, now);
        }
        self.progress.notify_waiters();
        let binding = json!({
            "apiVersion": "v1", "kind": "Binding", "metadata": {"namespace": args.namespace, "name": args.name},
            "target": {"kind": "Node", "name": args.node},
        });
        let _permit = self.bindings.acquire().await?;
        let write = Write::Post("binding", binding).only_on(&args.uid, None);
        let error =
            self.handle.write(&self.handle.store::<Pod>(), &key, write).await.err().map(|error| error.to_string());
        error.iter().for_each(|error| tracing::warn!(pod = %key, node = args.node, error, "cannot bind a pod"));
        Ok(serde_json::to_vec(&json!({"Error": error.unwrap_or_default()}))?)
    }
}

pub fn listen(service: Arc<Service>, address: SocketAddr) -> io::Result<Server> {
    let app = move || {
        // It takes the lock on this thread, as every call does.
        let health = web::get().to(async |service: web::Data<Service>| {
            drop(service.synced());
            "ok"
        });
        let app = App::new().app_data(web::Data::from(service.clone())).route("/healthz", health);
        VERBS.into_iter().fold(app, |app, verb| {
            let service = service.clone();
            app.route(&format!("/{verb}"), web::post().to(move |payload| service.clone().serve(verb, payload)))
        })
    };
    let server = HttpServer::new(app).workers(1).disable_signals().tcp_nodelay(true).shutdown_timeout(1);
    Ok(server.max_connections(MAX_CONNECTIONS).keep_alive(KEEP_ALIVE).bind(address)?.run())
}
