//! A real API server, through kube's client.

use std::{sync::Arc, time::Duration};

use bytes::BytesMut;
use futures::{
    FutureExt, StreamExt, TryFutureExt, TryStreamExt,
    future::BoxFuture,
    stream::{once, try_unfold},
};
use headroom_model::{Encoding, Version};
use http::{Method, Request, header};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::timeout;

use super::{
    Cluster, ClusterError, Freshness, Listed, Only, Raw, Replies, Scope, Target, Watched, Write,
    framing::{self, Framer, LARGEST_OBJECT, ListPart, Status},
    health::Health,
};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const JSON: &str = "application/json";
/// Only lists of the latest state are paged: the server may read those from etcd, and the others come from its cache.
const PAGE_SIZE: &str = "500";
const LONGEST_RETRY_AFTER: u64 = 60;

/// kube's client has no read timeout, so every wait here has one of ours.
#[derive(Clone, Copy, Debug)]
pub struct Deadlines {
    /// For a whole read or write of one object.
    pub request: Duration,
    /// For the next bytes of a list or watch. The server is asked to end each watch sooner, since a kind that never
    /// changes may get no bookmarks.
    pub idle: Duration,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self { request: Duration::from_secs(15), idle: Duration::from_secs(90) }
    }
}

/// How to reach a cluster, and what all of its clients have seen of its health.
#[derive(Clone)]
pub struct Connection {
    config: kube::Config,
    deadlines: Deadlines,
    health: Arc<Mutex<Health>>,
}

impl Connection {
    pub fn new(mut config: kube::Config, deadlines: Deadlines) -> Self {
        // Each caller has its own backoff, and a retry inside the client could outlast the Lease.
        config.default_retry = false;
        let agent = header::HeaderValue::from_static(concat!("headroom/", env!("CARGO_PKG_VERSION")));
        config.headers.push((header::USER_AGENT, agent));
        Self { config, deadlines, health: Arc::default() }
    }

    /// A client with connections of its own, served by the calling thread's runtime.
    pub fn open(&self) -> Result<KubeCluster, kube::Error> {
        let client = kube::Client::try_from(self.config.clone())?;
        Ok(KubeCluster { client, deadlines: self.deadlines, health: self.health.clone() })
    }
}

#[derive(Clone)]
pub struct KubeCluster {
    client: kube::Client,
    deadlines: Deadlines,
    health: Arc<Mutex<Health>>,
}

struct Call {
    method: Method,
    url: String,
    accept: Encoding,
    body: Vec<u8>,
}

impl Call {
    fn on(target: &Target, method: Method, suffix: &str, body: Vec<u8>) -> Self {
        let mut url = target.kind.path(target.key.namespace());
        if method != Method::POST {
            let name = percent_encoding::utf8_percent_encode(target.key.name(), percent_encoding::NON_ALPHANUMERIC);
            url = format!("{url}/{name}{suffix}");
        }
        Self { method, url, accept: target.encoding, body }
    }

    fn over(scope: &Scope, parameters: &[(&str, &str)]) -> Self {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(parameters);
        query.extend_pairs(scope.only.iter().map(|only| match only {
            Only::Named(name) => ("fieldSelector", format!("metadata.name={name}")),
            Only::OnNode(node) => ("fieldSelector", format!("spec.nodeName={node}")),
        }));
        let url = format!("{}?{}", scope.kind.path(scope.namespace.as_deref()), query.finish());
        Self { method: Method::GET, url, accept: scope.encoding, body: Vec::new() }
    }
}

/// The innermost cause, which is the one that says "connection refused".
fn unreachable(error: &(dyn std::error::Error + 'static)) -> ClusterError {
    let causes = std::iter::successors(Some(error), |error| error.source());
    ClusterError::Unreachable(causes.last().unwrap_or(error).to_string())
}

async fn within<T>(deadline: Duration, work: impl Future<Output = Result<T, ClusterError>>) -> Result<T, ClusterError> {
    let late = |_| ClusterError::Unreachable(format!("nothing came for {}", humantime::format_duration(deadline)));
    timeout(deadline, work).await.map_err(late)?
}

async fn read_whole(encoding: Encoding, body: Body) -> Result<Raw, ClusterError> {
    let bytes = Limited::new(body, LARGEST_OBJECT).collect().await.map_err(|error| unreachable(&*error))?;
    framing::object(encoding, bytes.to_bytes())
}

impl KubeCluster {
    /// The body of a successful answer.
    async fn begin(&self, Call { method, url, accept, body }: Call) -> Result<(Encoding, Body), ClusterError> {
        let request = Request::builder()
            .uri(url)
            .header(header::ACCEPT, if accept == Encoding::Protobuf { PROTOBUF } else { JSON })
            .header(header::CONTENT_TYPE, if method == Method::PATCH { "application/merge-patch+json" } else { JSON })
            .method(method)
            .body(body.into())
            .map_err(|error| unreachable(&error))?;
        let (head, body) = self.client.send(request).await.map_err(|error| unreachable(&error))?.into_parts();
        let text = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let encoding =
            if text(header::CONTENT_TYPE).starts_with(PROTOBUF) { Encoding::Protobuf } else { Encoding::Json };
        if head.status.is_success() {
            return Ok((encoding, body));
        }
        let status = read_whole(encoding, body).await.and_then(|status| Status::read(&status));
        Err(ClusterError::Refused {
            code: head.status.as_u16(),
            message: status
                .map_or_else(|_| head.status.canonical_reason().unwrap_or("").into(), |status| status.message),
            retry_after: Duration::from_secs(text(header::RETRY_AFTER).parse().unwrap_or(0).min(LONGEST_RETRY_AFTER)),
        })
    }

    async fn call(&self, call: Call) -> Result<Raw, ClusterError> {
        within(self.deadlines.request, self.begin(call).and_then(|(encoding, body)| read_whole(encoding, body))).await
    }

    /// Notes how a read went. A load balancer with no server behind it answers 5xx, and an overloaded server 429.
    fn note<T>(&self, url: &str, reply: &Result<T, ClusterError>) {
        let path = url.split_once('?').map_or(url, |(path, _)| path);
        match reply.as_ref().map_err(ClusterError::code) {
            Err(None | Some(429 | 500..)) => self.health.lock().failed(path),
            _ => self.health.lock().answered(path),
        }
    }

    fn stream<T: Send + 'static>(&self, call: Call, framer: fn(Encoding) -> Framer<T>) -> Replies<T> {
        let this = self.clone();
        let begun = async move {
            let (idle, url) = (this.deadlines.idle, call.url.clone());
            let begun = within(idle, this.begin(call)).await;
            // A server turns lists and watches away with 429 while it fills a cache, which nobody's writes wait for.
            if !begun.as_ref().is_err_and(|error| error.is(429)) {
                this.note(&url, &begun);
            }
            begun.map(|(encoding, body)| frames(body, framer(encoding), idle))
        };
        once(begun).try_flatten().boxed()
    }

    fn page(&self, scope: Scope, parameters: &[(&str, &str)]) -> Replies<Listed> {
        let parts = self.stream(Call::over(&scope, parameters), framing::list);
        try_unfold(Some((self.clone(), scope, parts)), async |state| {
            let Some((this, scope, mut parts)) = state else { return Ok(None) };
            loop {
                let cut_short = || ClusterError::Unreachable("the list was cut short".into());
                match parts.try_next().await?.ok_or_else(cut_short)? {
                    ListPart::Item(item) => return Ok(Some((Listed::Item(item), Some((this, scope, parts))))),
                    ListPart::End { version, more } => {
                        // Reading to the very end lets the connection be used again.
                        parts.try_next().await?;
                        if more.is_empty() {
                            return Ok(Some((Listed::End(version), None)));
                        }
                        let next = Call::over(&scope, &[("limit", PAGE_SIZE), ("continue", &more)]);
                        parts = this.stream(next, framing::list);
                    }
                }
            }
        })
        .boxed()
    }
}

fn frames<T: Send + 'static>(body: Body, framer: Framer<T>, idle: Duration) -> Replies<T> {
    try_unfold((body, framer, BytesMut::new()), move |(mut body, mut framer, mut buffer)| async move {
        loop {
            if let Some(frame) = framer(&mut buffer)? {
                return Ok(Some((frame, (body, framer, buffer))));
            }
            if buffer.len() > LARGEST_OBJECT {
                return Err(ClusterError::garbled(format_args!("an object over {} MiB", LARGEST_OBJECT >> 20)));
            }
            let next = body.frame().map(|frame| frame.transpose().map_err(|error| unreachable(&error)));
            let Some(frame) = within(idle, next).await? else { return Ok(None) };
            buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        }
    })
    .boxed()
}

impl Cluster for KubeCluster {
    fn list(&self, scope: &Scope, freshness: Freshness) -> Replies<Listed> {
        let scope = scope.clone();
        match freshness {
            Freshness::Any => self.page(scope, &[("resourceVersion", "0")]),
            Freshness::NotOlderThan(version) => {
                self.page(scope, &[("resourceVersion", &version.to_string()), ("resourceVersionMatch", "NotOlderThan")])
            }
            Freshness::Latest => self.page(scope, &[("limit", PAGE_SIZE)]),
        }
    }

    fn watch(&self, scope: &Scope, after: Version) -> Replies<Watched> {
        let parameters = [
            ("watch", "true"),
            ("resourceVersion", &after.to_string()),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &(self.deadlines.idle * 2 / 3).as_secs().max(1).to_string()),
        ];
        self.stream(Call::over(scope, &parameters), framing::watch)
    }

    fn get(&self, target: &Target) -> BoxFuture<'static, Result<Option<Raw>, ClusterError>> {
        let (this, call) = (self.clone(), Call::on(target, Method::GET, "", Vec::new()));
        Box::pin(async move {
            let url = call.url.clone();
            let reply = this.call(call).await;
            this.note(&url, &reply);
            match reply {
                Err(error) if error.is(404) => Ok(None),
                reply => reply.map(Some),
            }
        })
    }

    fn write(&self, target: &Target, write: Write) -> BoxFuture<'static, Result<Raw, ClusterError>> {
        let (method, suffix, body) = match write {
            Write::Create(body) => (Method::POST, "", body),
            Write::Patch(body) => (Method::PATCH, "", body),
            Write::PatchStatus(body) => (Method::PATCH, "/status", body),
            Write::Delete { uid } => (Method::DELETE, "", json!({"preconditions": {"uid": uid}})),
        };
        let (this, call) = (self.clone(), Call::on(target, method, suffix, body.to_string().into_bytes()));
        Box::pin(async move { this.call(call).await })
    }

    fn steady_for(&self) -> Duration {
        self.health.lock().steady_for()
    }
}
