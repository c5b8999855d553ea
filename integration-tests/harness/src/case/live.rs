//! Playing a case against a manager process on a real control plane.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Action, Case, Deed, Order, SchedulerKind, Step};
use crate::api::DRY_RUN;
use crate::{ApiError, ControlPlane, Launch, Manager, free_port, key_of, kinds, objects, run, try_within};

/// What a step's `within` is stretched by and to, since tests share their machine.
const STRETCH: f64 = 2.0;
const LEAST_WAIT: Duration = Duration::from_secs(10);

struct Run<'a> {
    case: &'a Case,
    plane: &'a ControlPlane,
    manager: Manager,
    killed: bool,
}

impl Case {
    /// Plays every step on a borrowed control plane, and fails the test at the first that falls short.
    #[track_caller]
    pub fn play_live(&self, binary: impl AsRef<Path>) {
        let plane = ControlPlane::borrow();
        for object in &self.objects {
            plane.apply(&self.at_present(object));
        }
        let is_extended = self.scheduler == Some(SchedulerKind::Extended);
        let extender = is_extended.then(|| format!("--extender-addr=127.0.0.1:{}", free_port()));
        let launch = Launch::new(&binary, &plane).args(&self.args).args(&extender);
        let launch = if self.webhooks { launch.webhooks() } else { launch };
        let manager = self.gates.iter().fold(launch, |launch, (gate, on)| launch.gate(gate, *on)).start();
        let _scheduler = self.scheduler.map(|_| match &extender {
            None => plane.scheduler(),
            Some(flag) => {
                let config = run(Command::new(binary.as_ref()).args(["scheduler-config", flag, "-o", "json"]));
                plane.scheduler_with(serde_json::from_str(&config).expect("scheduler-config prints JSON"))
            }
        });
        let mut run = Run { case: self, plane: &plane, manager, killed: false };
        for (number, step) in (1..).zip(&self.steps) {
            let shortfalls: Vec<_> = run.play(step).iter().map(|line| format!("step {number}: {line}")).collect();
            self.assert_met(&shortfalls);
        }
    }

    /// Makes a report as old now as it was at the case's `now`.
    fn at_present(&self, object: &Value) -> Value {
        let mut object = object.clone();
        if let Some(reported) = object["status"]["updateTime"].as_str() {
            let age = self.now.duration_since(reported.parse().expect("updateTime is a time"));
            object["status"]["updateTime"] = json!(objects::stamp(Timestamp::now() - age));
        }
        object
    }
}

impl Run<'_> {
    fn play(&mut self, step: &Step) -> Vec<String> {
        self.plane.forget_requests();
        if let Err(wrong) = step.actions.iter().try_for_each(|action| self.act(action)) {
            return vec![wrong];
        }
        let mut found = Vec::new();
        let limit = Duration::from_secs_f64(step.within.unwrap_or(10.0) * STRETCH).max(LEAST_WAIT);
        let _ = try_within(limit, || {
            if !self.killed {
                self.manager.assert_running();
            }
            found = self.shortfalls(step);
            found.is_empty()
        });
        if let Some(seconds) = step.hold.filter(|_| found.is_empty()) {
            std::thread::sleep(Duration::from_secs_f64(seconds));
            found = self.shortfalls(step);
        }
        if step.expect_no_writes {
            found.extend(self.plane.writes().iter().map(|write| format!("a needless write: {write}")));
        }
        found
    }

    fn shortfalls(&self, step: &Step) -> Vec<String> {
        let kinds: BTreeSet<_> = step.expectations().map(|(key, ..)| kinds::of_key(key).name).collect();
        let mut found = step.shortfalls(&kinds.into_iter().flat_map(|kind| self.plane.list(kind)).collect::<Vec<_>>());
        if self.case.scheduler.is_some() {
            found.extend(step.misplaced(&self.plane.list("Pod")));
        }
        if let Some(text) = &step.expect_warning
            && !self.plane.warnings().iter().any(|warning| warning.contains(text))
        {
            found.push(format!("no Warning Event mentions {text:?}"));
        }
        found
    }

    fn act(&mut self, action: &Action) -> Result<(), String> {
        if self.case.webhooks && !self.killed {
            // A verdict may rest on the step before, which reaches the manager by a watch. A real request can't be
            // taken back, so dry runs wait for that, and the real one is judged.
            let _ = try_within(LEAST_WAIT, || judge(action, self.rehearse(&action.deed)));
        }
        let outcome = self.perform(&action.deed);
        judge(action, outcome)
    }

    fn rehearse(&self, deed: &Deed) -> Result<(), ApiError> {
        match deed {
            Deed::Create { create, .. } => self.plane.dry_run(create).map(drop),
            Deed::Patch { patch, with } => self.plane.patch_with(patch, with, DRY_RUN).map(drop),
            Deed::Delete { delete } => self.plane.raw("DELETE", &(kinds::path(delete) + DRY_RUN), None).map(drop),
            Deed::Sleep { .. } | Deed::Manager { .. } => Ok(()),
        }
    }

    fn perform(&mut self, deed: &Deed) -> Result<(), ApiError> {
        match deed {
            Deed::Create { dry_run: true, .. } => self.rehearse(deed)?,
            Deed::Create { create, .. } => drop(self.plane.try_create(&self.case.at_present(create))?),
            Deed::Patch { patch, with } => drop(self.plane.try_patch(patch, &self.case.at_present(with))?),
            Deed::Delete { delete } => self.plane.try_delete(delete)?,
            Deed::Sleep { sleep } => std::thread::sleep(Duration::from_secs_f64(*sleep)),
            Deed::Manager { manager: Order::Kill } => {
                self.manager.kill();
                self.killed = true;
            }
            Deed::Manager { manager: Order::Start } => {
                self.manager.restart();
                self.killed = false;
            }
        }
        Ok(())
    }
}

fn judge(action: &Action, outcome: Result<(), ApiError>) -> Result<(), String> {
    let subject = match &action.deed {
        Deed::Create { create, .. } => key_of(create),
        Deed::Patch { patch: key, .. } | Deed::Delete { delete: key } => key.clone(),
        Deed::Sleep { .. } | Deed::Manager { .. } => return Ok(()),
    };
    match outcome {
        Err(error) if action.fails_with == Some(error.code) => Ok(()),
        Ok(()) if action.refused => Err(format!("{subject}: admitted, but should be refused")),
        Err(error) if !(action.refused && error.is_refusal()) => Err(format!("{subject}: {error}")),
        _ => Ok(()),
    }
}
