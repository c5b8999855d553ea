//! A manager process, started with koord-manager's flags and treated as a black box.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use serde_json::Value;

use crate::{Api, Client, ControlPlane, Metrics, NAMESPACE, Process, Reply, eventually, free_port, objects, webhooks};

/// How to start a manager. Webhooks and leader election are off until asked for.
pub struct Launch {
    binary: PathBuf,
    api: Api,
    args: Vec<String>,
    env: BTreeMap<String, OsString>,
    gates: BTreeMap<String, bool>,
    leader_election: bool,
    register_webhooks: bool,
    log: PathBuf,
    pub metrics_port: u16,
    pub health_port: u16,
    pub webhook_port: u16,
    pub cert_dir: PathBuf,
}

impl Launch {
    pub fn new(binary: impl AsRef<Path>, plane: &ControlPlane) -> Self {
        let (webhook_port, id) = (free_port(), fastrand::u64(..));
        let cert_dir = plane.path(&format!("certificates-{id:016x}"));
        let launch = Self {
            binary: binary.as_ref().to_owned(),
            api: Api::clone(plane),
            args: Vec::new(),
            env: BTreeMap::new(),
            gates: BTreeMap::new(),
            leader_election: false,
            register_webhooks: false,
            log: plane.path(&format!("manager-{id:016x}.log")),
            metrics_port: free_port(),
            health_port: free_port(),
            webhook_port,
            cert_dir: cert_dir.clone(),
        };
        launch
            .gate("WebhookFramework", false)
            .kubeconfig(plane.kubeconfig())
            .env("POD_NAMESPACE", NAMESPACE)
            .env("WEBHOOK_HOST", "127.0.0.1")
            .env("WEBHOOK_PORT", webhook_port.to_string())
            .env("WEBHOOK_CERT_DIR", cert_dir)
    }

    /// Comes after the usual flags, so it overrides them. The listen addresses come last, and stay on loopback.
    pub fn arg(self, arg: impl Into<String>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    pub fn kubeconfig(self, path: impl AsRef<Path>) -> Self {
        self.env("KUBECONFIG", path.as_ref())
    }

    pub fn gate(mut self, name: &str, on: bool) -> Self {
        self.gates.insert(name.to_owned(), on);
        self
    }

    pub fn leader_election(mut self) -> Self {
        self.leader_election = true;
        self
    }

    /// Serves the webhooks, and registers them at start. To register your own, set the gate `WebhookFramework` instead.
    pub fn webhooks(mut self) -> Self {
        self.register_webhooks = true;
        self.gate("WebhookFramework", true)
    }

    pub fn command(&self) -> Command {
        let gates: Vec<_> = self.gates.iter().map(|(gate, on)| format!("{gate}={on}")).collect();
        let mut command = Command::new(&self.binary);
        command.envs(&self.env).arg(format!("--enable-leader-election={}", self.leader_election));
        command.arg(format!("--feature-gates={}", gates.join(","))).args(&self.args).arg("--enable-pprof=false");
        command.arg(format!("--metrics-addr=127.0.0.1:{}", self.metrics_port));
        command.arg(format!("--health-probe-addr=127.0.0.1:{}", self.health_port));
        command
    }

    /// Starts the process, and waits for nothing.
    pub fn spawn(self) -> Manager {
        if self.register_webhooks {
            for configuration in webhooks::configurations(self.webhook_port) {
                self.api.apply(&configuration);
            }
        }
        Manager { process: Process::spawn(&mut self.command(), &self.log), client: Client::plain(), launch: self }
    }

    /// Starts the process, and waits until it is [ready](Manager::wait_until_ready).
    #[track_caller]
    pub fn start(self) -> Manager {
        let mut manager = self.spawn();
        manager.wait_until_ready();
        manager
    }
}

/// Derefs to its [`Process`], for signals and the log. Dropping it kills it, and a failing test prints its log's end.
pub struct Manager {
    process: Process,
    client: Client,
    pub launch: Launch,
}

impl Manager {
    /// Waits for `/readyz` and, if it registered webhooks, until the API server can call them.
    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        eventually("the manager is ready", || {
            self.assert_running();
            self.is_ready()
        });
        if self.launch.register_webhooks {
            let probe = objects::pod(NAMESPACE, "probe", "", Value::Null);
            // A refusal is an answer too.
            eventually("the API server reaches the webhooks", || match self.launch.api.dry_run(&probe) {
                Err(error) if !error.is_refusal() => Err(error),
                _ => Ok(()),
            });
        }
    }

    pub fn is_ready(&self) -> bool {
        // With webhooks off, koord-manager has no `/readyz`.
        self.health("/readyz").is_some_and(|reply| matches!(reply.code, 200 | 404))
    }

    /// A page on the health port, or `None` if nothing answers.
    pub fn health(&self, path: &str) -> Option<Reply> {
        self.client.get(&format!("http://127.0.0.1:{}{path}", self.launch.health_port)).ok()
    }

    /// A page on the metrics port, or `None` if nothing answers.
    pub fn page(&self, path: &str) -> Option<Reply> {
        self.client.get(&format!("http://127.0.0.1:{}{path}", self.launch.metrics_port)).ok()
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        // The manager may just have closed the connection that was kept.
        Metrics(eventually("/metrics answers", || self.page("/metrics").filter(|reply| reply.code == 200)).body)
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        assert_eq!(self.exit_status(), None, "the manager has exited");
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        eventually("the manager exits", || self.exit_status())
    }

    /// Sends SIGTERM, and waits for the exit.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.wait_for_exit()
    }

    /// Kills it if it runs, and starts it again with the same ports and log file.
    pub fn respawn(&mut self) {
        self.kill();
        self.process = Process::spawn(&mut self.launch.command(), &self.launch.log);
    }

    /// [`respawn`](Self::respawn), and waits until it is ready.
    #[track_caller]
    pub fn restart(&mut self) {
        self.respawn();
        self.wait_until_ready();
    }
}

impl Deref for Manager {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Manager {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- the end of the manager's log ----\n{}", self.log_tail());
        }
    }
}
