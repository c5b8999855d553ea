//! A real kube-scheduler.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::tools::tool;
use crate::{ControlPlane, Process};

/// Dropping it kills it, and a failing test prints its log's end.
pub struct Scheduler(pub Process);

impl Scheduler {
    /// What the chart adds to the configuration that `headroom scheduler-config` prints.
    pub const CHART_FLAG: &str = "--feature-gates=ContextualLogging=false";
}

impl ControlPlane {
    /// Starts kube-scheduler as it comes. It binds pods once its caches have synced, a few seconds later.
    pub fn scheduler(&self) -> Scheduler {
        self.scheduler_with(
            json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}),
        )
    }

    /// Starts it with a KubeSchedulerConfiguration. It connects as the administrator, takes no Lease and opens no port.
    pub fn scheduler_with(&self, mut config: Value) -> Scheduler {
        config["leaderElection"] = json!({"leaderElect": false});
        self.scheduler_as(&self.admin_kubeconfig(), config)
    }

    /// Starts it with these credentials, and with the configuration's own leader election.
    pub fn scheduler_as(&self, kubeconfig: &Path, config: Value) -> Scheduler {
        self.scheduler_from(Command::new(tool("kube-scheduler")), kubeconfig, config)
    }

    /// The same for any program that takes kube-scheduler's flags.
    pub fn scheduler_from(&self, mut command: Command, kubeconfig: &Path, mut config: Value) -> Scheduler {
        config["clientConnection"]["kubeconfig"] = json!(kubeconfig);
        let name = format!("scheduler-{:016x}", fastrand::u64(..));
        let file = self.write(&format!("{name}.json"), &config.to_string());
        command.arg("--secure-port=0").arg("--config").arg(file);
        Scheduler(Process::spawn(&mut command, &self.path(&format!("{name}.log"))))
    }
}

#[expect(clippy::print_stderr, reason = "the test runner captures only the print macros")]
impl Drop for Scheduler {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- the end of kube-scheduler's log ----\n{}", self.0.log_tail());
        }
    }
}
