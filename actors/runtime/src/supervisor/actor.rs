//! The supervisor actor.

use std::time::Duration;

use actix::prelude::*;
use futures::channel::oneshot;

use super::{
    Child, Stage, State, SupervisionError, Tree,
    child::{Dependency, Signal},
    child_handle::InstanceId,
    child_state::ChildState,
};
use crate::Handle;

/// Under the ten seconds that Koordinator's chart grants the pod.
const STOP_DEADLINE: Duration = Duration::from_secs(8);

type Outcome = Result<(), SupervisionError>;

pub(super) struct SupervisorActor {
    handle: Handle,
    /// In the order of starting.
    children: Vec<ChildState>,
    /// Set once the tree is stopping for good.
    outcome: Option<Outcome>,
    end: Option<oneshot::Sender<Outcome>>,
    announced: bool,
}

impl SupervisorActor {
    pub fn new(handle: Handle, children: Vec<Child>, end: oneshot::Sender<Outcome>) -> Self {
        let children =
            children.into_iter().enumerate().map(|(index, child)| ChildState::new(index, child, &handle)).collect();
        Self { handle, children, outcome: None, end: Some(end), announced: false }
    }

    fn named(&self, name: &str) -> Option<&ChildState> {
        self.children.iter().find(|child_state| child_state.child.name == name)
    }

    fn state_of(&self, dependency: &Dependency) -> State {
        self.named(&dependency.to).map_or(State::Stopped, |child_state| child_state.status.state)
    }

    fn unmet<'a>(&self, child_state: &'a ChildState) -> Option<&'a Dependency> {
        child_state.child.dependencies.iter().find(|dependency| match self.state_of(dependency) {
            State::Running => false,
            State::Missing | State::Forbidden => !dependency.optional,
            _ => true,
        })
    }

    fn advance(&mut self, ctx: &mut Context<Self>) {
        if self.outcome.is_some() {
            return self.wind_down(ctx);
        }
        for index in 0..self.children.len() {
            let child_state = &self.children[index];
            if child_state.status.state != State::Pending {
                continue;
            }
            let earlier = self.children.iter().take_while(|other| other.child.stage < child_state.child.stage);
            let mut on_first_start = earlier.filter(|other| !other.has_run);
            let starting =
                on_first_start.find(|other| matches!(other.status.state, State::Starting | State::Restarting));
            let awaited =
                self.unmet(child_state).map(|dependency| &dependency.to).or(starting.map(|other| &other.child.name));
            match awaited.map(|name| format!("waits for {name}")) {
                None => self.children[index].start(self.handle.clone(), ctx.address()),
                reason => self.children[index].set(State::Pending, reason),
            }
        }
        if !self.announced && self.unready().is_empty() {
            self.announced = true;
            tracing::info!("ready");
        }
    }

    /// Stops the last stage that still has a running child, or ends the supervisor if none has.
    fn wind_down(&mut self, ctx: &mut Context<Self>) {
        let living = || self.children.iter().filter(|child_state| child_state.running.is_some());
        let Some(stage) = living().map(|child_state| child_state.child.stage).max() else {
            if let Some((end, outcome)) = self.end.take().zip(self.outcome.clone()) {
                end.send(outcome).ok();
            }
            return ctx.stop();
        };
        let last: Vec<_> = living()
            .filter(|child_state| child_state.child.stage == stage)
            .map(|child_state| child_state.id.child)
            .collect();
        last.into_iter().for_each(|index| self.stop_child(index, ctx));
    }

    fn stop_child(&mut self, index: usize, ctx: &mut Context<Self>) {
        let child_state = &mut self.children[index];
        if let Some(running) = child_state.running.as_ref().filter(|_| child_state.status.state != State::Stopping) {
            let abort = running.abort.clone();
            ctx.run_later(STOP_DEADLINE, move |_, _| abort.abort());
            child_state.signal(Signal::Stop);
            child_state.set(State::Stopping, None);
        }
    }

    /// A child depends only on earlier children, so one pass finds indirect dependants too.
    fn stop_dependants(&mut self, of: usize, ctx: &mut Context<Self>) {
        let mut down = vec![self.children[of].child.name.clone()];
        for index in of + 1..self.children.len() {
            let child = &self.children[index].child;
            if child.restarts_with_dependencies
                && child.dependencies.iter().any(|dependency| down.contains(&dependency.to))
            {
                down.push(child.name.clone());
                self.stop_child(index, ctx);
            }
        }
    }

    /// Why the process is not ready. A restarting child or a missing CRD does not count, because the stores keep
    /// serving.
    fn unready(&self) -> Vec<String> {
        if self.outcome.is_some() {
            return vec!["stopping".into()];
        }
        let blocks_readiness = |child_state: &&ChildState| match child_state.child.stage {
            Stage::Webhooks if !child_state.child.restarts_with_dependencies => {
                child_state.status.state != State::Running
            }
            Stage::Watchers => {
                !child_state.has_run && !matches!(child_state.status.state, State::Missing | State::Forbidden)
            }
            _ => {
                !child_state.has_run
                    && !child_state
                        .child
                        .dependencies
                        .iter()
                        .any(|dependency| !dependency.optional && self.state_of(dependency) == State::Missing)
            }
        };
        let describe = |child_state: &ChildState| {
            format!(
                "{}: {}",
                child_state.child.name,
                child_state.status.reason.as_deref().unwrap_or(child_state.status.state.name())
            )
        };
        self.children.iter().filter(blocks_readiness).map(describe).collect()
    }
}

impl Actor for SupervisorActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.advance(ctx);
    }
}

pub(super) enum Notice {
    /// A child reports its state, and why it is not running.
    State(InstanceId, State, Option<String>),
    /// A child has ended, with the cause if it failed.
    Ended(InstanceId, Option<String>),
    Shutdown,
}

impl Message for Notice {
    type Result = ();
}

impl Handler<Notice> for SupervisorActor {
    type Result = ();

    fn handle(&mut self, notice: Notice, ctx: &mut Context<Self>) {
        match notice {
            Notice::State(id, state, reason) => {
                let child = &mut self.children[id.child];
                if child.id == id && child.running.is_some() && child.status.state != State::Stopping {
                    child.set(state, reason);
                }
            }
            Notice::Ended(id, failure) => self.on_ended(id, failure, ctx),
            Notice::Shutdown => _ = self.outcome.get_or_insert(Ok(())),
        }
        self.advance(ctx);
    }
}

impl SupervisorActor {
    fn on_ended(&mut self, id: InstanceId, failure: Option<String>, ctx: &mut Context<Self>) {
        let child_state = &mut self.children[id.child];
        child_state.running = None;
        if self.outcome.is_some() {
            child_state.set(State::Stopped, None);
        } else if child_state.status.state == State::Stopping {
            child_state.set(State::Pending, None);
        } else {
            let cause = failure.unwrap_or_else(|| "it stopped without being asked to".into());
            child_state.set(State::Restarting, None);
            if let Some(delay) = child_state.fail(cause.clone(), &self.handle) {
                self.stop_dependants(id.child, ctx);
                ctx.run_later(delay, move |this, ctx| {
                    this.children[id.child].set(State::Pending, None);
                    this.advance(ctx);
                });
            } else {
                self.outcome =
                    Some(Err(SupervisionError::TooManyRestarts { actor: child_state.child.name.clone(), cause }));
            }
        }
    }
}

pub(super) struct Describe;

impl Message for Describe {
    type Result = Tree;
}

impl Handler<Describe> for SupervisorActor {
    type Result = MessageResult<Describe>;

    fn handle(&mut self, _: Describe, _: &mut Context<Self>) -> Self::Result {
        let actors = self.children.iter().map(|child_state| child_state.status.clone()).collect();
        MessageResult(Tree { leader: self.handle.leadership.is_leader(), unready: self.unready(), actors })
    }
}

pub(super) struct SendSignal {
    pub actor: String,
    pub signal: Signal,
}

impl Message for SendSignal {
    type Result = bool;
}

impl Handler<SendSignal> for SupervisorActor {
    type Result = bool;

    fn handle(&mut self, SendSignal { actor, signal }: SendSignal, _: &mut Context<Self>) -> bool {
        self.named(&actor).is_some_and(|child_state| child_state.signal(signal))
    }
}
