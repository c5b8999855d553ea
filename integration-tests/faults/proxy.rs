//! A proxy on loopback between a manager and the API server. It logs each call, and a rule decides its fate.

use std::{
    collections::HashMap,
    io,
    net::TcpListener,
    path::Path,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use actix_web::{App, HttpRequest, HttpResponse, HttpServer, dev::ServerHandle, http::StatusCode, web};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http_body_util::BodyExt;
use kube::{client::Body, config::Kubeconfig};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    List,
    Watch,
    Get,
    Create,
    Patch,
    Delete,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub verb: Verb,
    /// The plural, without any subresource.
    pub resource: String,
    pub name: String,
    pub version: Option<String>,
    /// The manager's port, which tells its connections apart.
    pub connection: u16,
    pub body: Value,
    pub arrived: Instant,
    /// When the API server answered and with which status, whether or not the manager heard it.
    pub answer: Option<(Instant, u16)>,
    /// How many calls with this verb, resource and name came before it under the present rule. `None` if it is older
    /// than the rule.
    pub repeats: Option<usize>,
    /// How many [writes](Self::is_write) came before it under the present rule.
    pub writes_before: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Fate {
    Pass,
    /// Nothing moves, on a connection that stays open, until the rule says otherwise.
    Hold,
    /// The connection is closed, even that of a watch under way.
    Drop,
    Refuse(u16),
    /// The server gets the request, and then the connection is closed.
    LoseReply,
    /// The connection is closed half-way through the reply.
    Halve,
    /// A watch gets the event with which a server says that it has forgotten the version: 410.
    Expire,
    /// In place of the server's events, this many that the function makes up.
    Invent(usize, fn(usize) -> Value),
}

impl Call {
    /// Leases and Events are bookkeeping, and don't count.
    pub fn is_write(&self) -> bool {
        matches!(self.verb, Verb::Create | Verb::Patch | Verb::Delete)
            && !matches!(&*self.resource, "leases" | "events")
    }

    pub fn is(&self, verb: Verb, resource: &str) -> bool {
        self.verb == verb && self.resource == resource
    }

    pub fn succeeded(&self) -> bool {
        self.answer.is_some_and(|(_, code)| code < 300)
    }

    fn read(request: &HttpRequest, body: &[u8]) -> Self {
        let query = web::Query::<HashMap<String, String>>::from_query(request.query_string()).unwrap();
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let path: Vec<_> = request.match_info().as_str().split('/').collect();
        let path = match &path[if path[1] == "api" { 3 } else { 4 }..] {
            ["namespaces", _, rest @ ..] if !rest.is_empty() => rest,
            path => path,
        };
        let verb = match request.method().as_str() {
            "POST" => Verb::Create,
            "PATCH" => Verb::Patch,
            "DELETE" => Verb::Delete,
            _ if path.len() > 1 => Verb::Get,
            _ if query.contains_key("watch") => Verb::Watch,
            _ => Verb::List,
        };
        let selected = query.get("fieldSelector").and_then(|selector| selector.strip_prefix("metadata.name="));
        Self {
            verb,
            resource: path[0].into(),
            name: path.get(1).copied().or(selected).or(body["metadata"]["name"].as_str()).unwrap_or_default().into(),
            version: query.get("resourceVersion").cloned(),
            connection: request.peer_addr().unwrap().port(),
            body,
            arrived: Instant::now(),
            answer: None,
            repeats: None,
            writes_before: 0,
        }
    }
}

struct Rule {
    since: Instant,
    decide: Box<dyn Fn(&Call) -> Fate + Send + Sync>,
}

struct Shared {
    rule: watch::Sender<Rule>,
    calls: Mutex<Vec<Call>>,
}

impl Shared {
    /// Counts the call's forerunners, and gives its place in the log.
    fn log(&self, call: &mut Call) -> usize {
        let (since, mut calls) = (self.rule.borrow().since, self.calls.lock());
        let earlier = || calls.iter().filter(|other| other.arrived >= since);
        call.repeats = Some(earlier().filter(|it| it.is(call.verb, &call.resource) && it.name == call.name).count());
        call.writes_before = earlier().filter(|other| other.is_write()).count();
        calls.push(call.clone());
        calls.len() - 1
    }

    /// Waits until the rule gives the call a fate that is `wanted`.
    async fn fate(&self, call: &Call, wanted: fn(Fate) -> bool) -> Fate {
        let decide = |rule: &Rule| {
            (rule.decide)(&Call { repeats: call.repeats.filter(|_| call.arrived >= rule.since), ..call.clone() })
        };
        decide(&self.rule.subscribe().wait_for(|rule| wanted(decide(rule))).await.unwrap())
    }
}

fn moves(fate: Fate) -> bool {
    !matches!(fate, Fate::Hold)
}

fn cuts(fate: Fate) -> bool {
    matches!(fate, Fate::Drop | Fate::Refuse(_))
}

pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
    server: ServerHandle,
}

impl Proxy {
    /// It speaks plain HTTP, and forwards as the user in `kubeconfig`.
    pub fn start(kubeconfig: &Path) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let rule = watch::Sender::new(Rule { since: Instant::now(), decide: Box::new(|_| Fate::Pass) });
        let shared = Arc::new(Shared { rule, calls: Mutex::default() });
        let (data, file) = (web::Data::from(shared.clone()), Kubeconfig::read_from(kubeconfig).unwrap());
        let (started, server) = std::sync::mpsc::channel();
        let serve = move || async move {
            let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
            config.default_retry = false;
            let client = web::Data::new(kube::Client::try_from(config).unwrap());
            let app =
                move || App::new().app_data(data.clone()).app_data(client.clone()).default_service(web::to(relay));
            let server = HttpServer::new(app).workers(1).disable_signals().tcp_nodelay(true);
            // No connection ends for a reason of the proxy's own, and a request ends when its sender gives up.
            let server = server.keep_alive(actix_web::http::KeepAlive::Os).client_request_timeout(Duration::ZERO);
            let server = server.h1_allow_half_closed(false).listen(listener).unwrap().run();
            started.send(server.handle()).unwrap();
            server.await
        };
        thread::spawn(move || actix::System::new().block_on(serve()));
        Self { url, shared, server: server.recv().unwrap() }
    }

    /// Gives `fate` to the calls that are `chosen`, open watches included, and lets the others pass.
    pub fn inflict(&self, fate: Fate, chosen: impl Fn(&Call) -> bool + Send + Sync + 'static) {
        self.rule(move |call| if chosen(call) { fate } else { Fate::Pass });
    }

    pub fn rule(&self, decide: impl Fn(&Call) -> Fate + Send + Sync + 'static) {
        self.shared.rule.send_replace(Rule { since: Instant::now(), decide: Box::new(decide) });
    }

    pub fn heal(&self) {
        self.rule(|_| Fate::Pass);
    }

    /// Those that are `chosen`, oldest first.
    pub fn calls(&self, chosen: impl Fn(&Call) -> bool) -> Vec<Call> {
        self.shared.calls.lock().iter().filter(|call| chosen(call)).cloned().collect()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // The command is sent at once; the future only awaits its completion.
        drop(self.server.stop(false));
    }
}

async fn relay(
    request: HttpRequest,
    body: Bytes,
    shared: web::Data<Shared>,
    client: web::Data<kube::Client>,
) -> HttpResponse {
    let mut call = Call::read(&request, &body);
    let place = shared.log(&mut call);
    let fate = shared.fate(&call, moves).await;
    match fate {
        Fate::Drop => return hang_up(),
        Fate::Refuse(code) => return HttpResponse::new(StatusCode::from_u16(code).unwrap()),
        Fate::Invent(count, event) => {
            let line = move |number| io::Result::Ok(Bytes::from(format!("{}\n", event(number))));
            return HttpResponse::Ok().streaming(stream::iter(0..count).map(line));
        }
        Fate::Expire => {
            let status = json!({"kind": "Status", "reason": "Expired", "code": 410, "message": "too old"});
            return HttpResponse::Ok().body(format!("{}\n", json!({"type": "ERROR", "object": status})));
        }
        Fate::Pass | Fate::Hold | Fate::LoseReply | Fate::Halve => {}
    }
    let mut forwarded = http::Request::builder().method(request.method().as_str()).uri(request.uri().to_string());
    for name in ["accept", "content-type"] {
        forwarded = forwarded.header(name, request.headers().get(name).unwrap().as_bytes());
    }
    let Ok(reply) = client.send(forwarded.body(body.into()).unwrap()).await else { return hang_up() };
    let (head, body) = reply.into_parts();
    shared.calls.lock()[place].answer = Some((Instant::now(), head.status.as_u16()));

    let mut response = HttpResponse::build(StatusCode::from_u16(head.status.as_u16()).unwrap());
    response.insert_header(("content-type", head.headers.get("content-type").map_or(&[][..], |it| it.as_bytes())));
    match fate {
        Fate::LoseReply => hang_up(),
        Fate::Halve => {
            let whole = body.collect().await.unwrap().to_bytes();
            // The pause lets the first half go out.
            let end = stream::once(tokio::time::sleep(Duration::from_millis(20))).map(|()| cut());
            response.streaming(stream::iter([Ok(whole.slice(..whole.len() / 2))]).chain(end))
        }
        _ if call.verb == Verb::Watch => response.streaming(events(body, call, shared)),
        _ => response.streaming(body.into_data_stream()),
    }
}

/// A watch's bytes, for as long and as soon as the rule lets them through.
fn events(body: Body, call: Call, shared: web::Data<Shared>) -> impl Stream<Item = io::Result<Bytes>> {
    stream::unfold((Box::pin(body.into_data_stream()), call, shared), async |(mut chunks, call, shared)| {
        let chunk = tokio::select! {
            chunk = chunks.next() => chunk.map(|chunk| chunk.map_err(io::Error::other)),
            _ = shared.fate(&call, cuts) => Some(cut()),
        };
        let chunk = if cuts(shared.fate(&call, moves).await) { cut() } else { chunk? };
        Some((chunk, (chunks, call, shared)))
    })
}

fn cut() -> io::Result<Bytes> {
    Err(io::ErrorKind::ConnectionAborted.into())
}

/// A body that fails at once makes actix close the connection before it has sent anything.
fn hang_up() -> HttpResponse {
    HttpResponse::BadGateway().streaming(stream::iter([cut()]))
}
