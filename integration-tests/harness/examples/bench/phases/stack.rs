//! A manager and a scheduler that place pods together, on their own copy of the fleet.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use headroom_harness::objects::With;
use headroom_harness::{NAMESPACE, Request, Scheduler, eventually, run, try_within};
use headroom_model::{names, views::placement::SCHEDULER_NAME};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{extender, gate};
use crate::fleet::{Fleet, policy::SCHEDULER_LEASE};
use crate::session::{FAST_QPS, Qps, Session, is_stored, print_tally};
use crate::usage::Usage;

/// A stack has come to rest once it has written no pod and no Event for this long.
const QUIET: Duration = Duration::from_secs(2);
/// koord-scheduler takes minutes to try a backlog once, and the first deletion of a pod makes it start again.
const LONGEST_REST: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub enum Programs<'a> {
    /// With the gate and the extender, and kube-scheduler.
    Headroom { manager: &'a Path, scheduler: &'a Path },
    /// With no scheduler, the phases that need one are left out.
    Koordinator { manager: &'a Path, scheduler: Option<&'a Path> },
    /// kube-scheduler alone.
    Stock { scheduler: &'a Path },
}

impl<'a> Programs<'a> {
    pub fn manager(self) -> Option<&'a Path> {
        match self {
            Self::Headroom { manager, .. } | Self::Koordinator { manager, .. } => Some(manager),
            Self::Stock { .. } => None,
        }
    }

    fn scheduler(self) -> Option<&'a Path> {
        match self {
            Self::Headroom { scheduler, .. } | Self::Stock { scheduler } => Some(scheduler),
            Self::Koordinator { scheduler, .. } => scheduler,
        }
    }
}

pub struct Stack<'a> {
    // Before the session, so that it is dropped while its log is still there.
    scheduler: Scheduler,
    pub session: Session<'a>,
    pub programs: Programs<'a>,
    /// The stack's writes since it last came to rest, Events included.
    requests: Vec<Request>,
    /// When each pod was bound, by its name.
    pub bound: HashMap<String, Timestamp>,
}

/// CPU seconds.
#[derive(Clone, Copy)]
pub struct Cpu {
    pub manager: f64,
    pub scheduler: f64,
    pub server: f64,
}

impl<'a> Stack<'a> {
    /// `quotas` has each one's name, and the number of pods that it has room for. `None` if there is no scheduler.
    pub fn start(programs: Programs<'a>, fleet: &'a Fleet, quotas: &[(&str, usize)]) -> Option<Self> {
        let binary = programs.scheduler()?;
        let mut session = Session::new(programs.manager().unwrap_or(binary), fleet);
        // Without it Headroom writes the quotas' status, as koord-scheduler does.
        session.plane.delete(SCHEDULER_LEASE);
        quotas.iter().for_each(|(name, pods)| gate::add_quota(&session, name, *pods));
        let extender_flag = format!("--extender-addr={}", extender::prepare(&session));
        let mut command = Command::new(binary);
        let config = match programs {
            Programs::Headroom { manager, .. } => {
                let port = gate::review_pods(&session, true);
                session.start_ready(Qps::Fast, |launch| {
                    let launch = launch.gate("QuotaSchedulingGate", true).env("WEBHOOK_PORT", port);
                    launch.arg(format!("--quota-gate-qps={FAST_QPS}")).arg(&extender_flag)
                });
                gate::wait_until_gating(&session, quotas[0].0);
                command.arg(Scheduler::CHART_FLAG);
                let config = run(Command::new(manager).args(["scheduler-config", &extender_flag, "-o", "json"]));
                serde_json::from_str(&config).expect("the configuration is JSON")
            }
            Programs::Koordinator { .. } => {
                let port = gate::review_pods(&session, false);
                session.start_ready(Qps::Fast, |launch| launch.env("WEBHOOK_PORT", port));
                eventually("the webhooks answer", || session.plane.dry_run(&gate::pod(quotas[0].0, 0)));
                command.arg("--port=0");
                configuration(load_and_quota_plugins())
            }
            Programs::Stock { .. } => configuration(json!({})),
        };
        let config = config.with(json!({
            "leaderElection": {"leaderElect": false}, "clientConnection": {"qps": FAST_QPS, "burst": FAST_QPS},
        }));
        let scheduler = session.plane.scheduler_from(command, &session.plane.kubeconfig(), config);
        Some(Self { scheduler, session, programs, requests: Vec::new(), bound: HashMap::new() })
    }

    pub fn manager(&self) -> Option<Usage> {
        self.programs.manager().map(|_| self.session.usage())
    }

    pub fn scheduler(&self) -> Usage {
        Usage(self.scheduler.0.pid())
    }

    pub fn cpu(&self) -> Cpu {
        Cpu {
            manager: self.manager().map_or(0.0, Usage::cpu_seconds),
            scheduler: self.scheduler().cpu_seconds(),
            server: self.session.server().cpu_seconds(),
        }
    }

    pub fn cpu_since(&self, before: Cpu) -> Cpu {
        let Cpu { manager, scheduler, server } = self.cpu();
        Cpu {
            manager: manager - before.manager,
            scheduler: scheduler - before.scheduler,
            server: server - before.server,
        }
    }

    /// kube-scheduler ignores an extender that fails, and would then be measured alone.
    pub fn assert_the_extender_placed_all(&self) {
        if matches!(self.programs, Programs::Headroom { .. }) {
            let metrics = self.session.manager().metrics();
            for verb in ["filter", "bind"] {
                let calls = metrics.sum("headroom_extender_calls_total", &[("verb", verb), ("code", "200")]);
                assert!(calls >= Some(self.bound.len() as f64), "{calls:?} {verb} calls for {} pods", self.bound.len());
            }
        }
    }

    /// Reads the audit log. Returns whether it has a new write of a pod or an Event.
    fn catch_up(&mut self) -> bool {
        assert_eq!(self.scheduler.0.exit_status(), None, "the scheduler has exited");
        let new = self.session.plane.forget_requests();
        let bindings = new.iter().filter(|request| is_stored(request, "pods/binding"));
        self.bound.extend(bindings.map(|request| (request.name.clone(), request.finished)));
        let is_busy = new.iter().any(|it| it.resource == "events" || it.resource.starts_with("pods") && it.is_write());
        self.requests.extend(new.into_iter().filter(|request| request.is_write() || request.resource == "events"));
        is_busy
    }

    /// Returns whether all of them were bound within the limit.
    pub fn wait_until_bound(&mut self, pods: &[Created], limit: Duration) -> bool {
        let are_bound = || {
            self.catch_up();
            pods.iter().all(|pod| self.bound.contains_key(&pod.name))
        };
        try_within(limit, are_bound).is_ok()
    }

    /// Waits until the stack has come to rest, and returns its writes since it last did.
    pub fn rest(&mut self) -> Vec<Request> {
        let mut active = Instant::now();
        let is_at_rest = || {
            if self.catch_up() {
                active = Instant::now();
            }
            active.elapsed() >= QUIET
        };
        if try_within(LONGEST_REST, is_at_rest).is_err() {
            eprintln!("  the stack is still writing pods or Events after {LONGEST_REST:?}");
        }
        print_tally(&self.requests);
        std::mem::take(&mut self.requests)
    }

    pub fn create(&self, quota: &str, number: usize) -> Created {
        self.create_with(quota, number, json!({}))
    }

    pub fn create_with(&self, quota: &str, number: usize, spec: Value) -> Created {
        let pod = gate::pod(quota, number).with(json!({"spec": spec.with(json!({"schedulerName": SCHEDULER_NAME}))}));
        let (path, sent) = (headroom_model::kind::POD.path(Some(NAMESPACE)), Timestamp::now());
        self.session.plane.raw("POST", &path, Some(&pod)).expect("the pod is created");
        Created { name: format!("{quota}-{number}"), sent }
    }
}

pub struct Created {
    pub name: String,
    /// When the request to create it was sent.
    pub sent: Timestamp,
}

fn configuration(profile: Value) -> Value {
    let profiles = [profile.with(json!({"schedulerName": SCHEDULER_NAME}))];
    json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", "profiles": profiles})
}

/// A profile for koord-scheduler with the two plugins that Headroom's gate and extender replace.
fn load_and_quota_plugins() -> Value {
    let (load, quota) = (json!({"name": "LoadAwareScheduling"}), json!({"name": "ElasticQuota"}));
    let resources = [names::CPU, names::MEMORY, names::BATCH_CPU, names::BATCH_MEMORY];
    let scoring = json!({"type": "LeastAllocated", "resources": resources.map(|it| json!({"name": it, "weight": 1}))});
    let load_args =
        json!({"filterExpiredNodeMetrics": false, "nodeMetricExpirationSeconds": extender::REPORT_LIFETIME_SECONDS});
    json!({
        "plugins": {
            "preFilter": {"enabled": [quota]}, "filter": {"enabled": [load]}, "score": {"enabled": [load]},
            "postFilter": {"disabled": [{"name": "*"}], "enabled": [quota]}, "reserve": {"enabled": [load, quota]},
        },
        "pluginConfig": [
            {"name": "NodeResourcesFit", "args": {"scoringStrategy": scoring}},
            {"name": load["name"], "args": load_args},
            {"name": quota["name"], "args": {"quotaGroupNamespace": NAMESPACE}},
        ],
    })
}
