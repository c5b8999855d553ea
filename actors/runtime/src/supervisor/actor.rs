//! The supervisor actor.

use std::time::Duration;

use actix::prelude::*;
use futures::channel::oneshot;

use super::{
    Child, RestartLimit, Stage, State, SupervisionError, Tree,
    child::{Link, Signal},
    child_handle::{InstanceId, Report},
    slot::Slot,
};
use crate::Handle;

/// Under the ten seconds that Koordinator's chart grants the pod.
const STOP_DEADLINE: Duration = Duration::from_secs(8);

type Outcome = Result<(), SupervisionError>;

pub(super) struct SupervisorActor {
    handle: Handle,
    /// In the order of starting.
    slots: Vec<Slot>,
    limit: RestartLimit,
    /// Set once the tree is stopping for good.
    outcome: Option<Outcome>,
    end: Option<oneshot::Sender<Outcome>>,
    announced: bool,
}

impl SupervisorActor {
    pub fn new(handle: Handle, children: Vec<Child>, limit: RestartLimit, end: oneshot::Sender<Outcome>) -> Self {
        let slots = children.into_iter().enumerate().map(|(index, child)| Slot::new(index, child, &handle)).collect();
        Self { handle, slots, limit, outcome: None, end: Some(end), announced: false }
    }

    fn named(&self, name: &str) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.child.name == name)
    }

    fn state_of(&self, link: &Link) -> State {
        self.named(&link.to).map_or(State::Stopped, |slot| slot.status.state)
    }

    fn unmet<'a>(&self, slot: &'a Slot) -> Option<&'a Link> {
        slot.child.links.iter().find(|link| match self.state_of(link) {
            State::Running => false,
            State::Missing | State::Forbidden => !link.optional,
            _ => true,
        })
    }

    fn advance(&mut self, ctx: &mut Context<Self>) {
        if self.outcome.is_some() {
            return self.wind_down(ctx);
        }
        for index in 0..self.slots.len() {
            let slot = &self.slots[index];
            if slot.status.state != State::Pending {
                continue;
            }
            let earlier = self.slots.iter().take_while(|other| other.child.stage < slot.child.stage);
            let mut on_first_start = earlier.filter(|other| !other.has_run);
            let starting =
                on_first_start.find(|other| matches!(other.status.state, State::Starting | State::Restarting));
            let awaited = self.unmet(slot).map(|link| &link.to).or(starting.map(|other| &other.child.name));
            match awaited.map(|name| format!("waits for {name}")) {
                None => self.slots[index].start(self.handle.clone(), ctx.address()),
                reason => self.slots[index].set(State::Pending, reason),
            }
        }
        if !self.announced && self.unready().is_empty() {
            self.announced = true;
            tracing::info!("ready");
        }
    }

    /// Stops the last stage that still lives, or ends if none does.
    fn wind_down(&mut self, ctx: &mut Context<Self>) {
        let living = || self.slots.iter().filter(|slot| slot.alive.is_some());
        let Some(stage) = living().map(|slot| slot.child.stage).max() else {
            if let Some((end, outcome)) = self.end.take().zip(self.outcome.clone()) {
                end.send(outcome).ok();
            }
            return ctx.stop();
        };
        let last: Vec<_> = living().filter(|slot| slot.child.stage == stage).map(|slot| slot.id.child).collect();
        last.into_iter().for_each(|index| self.stop_child(index, ctx));
    }

    fn stop_child(&mut self, index: usize, ctx: &mut Context<Self>) {
        let slot = &mut self.slots[index];
        if let Some(alive) = slot.alive.as_ref().filter(|_| slot.status.state != State::Stopping) {
            let abort = alive.abort.clone();
            ctx.run_later(STOP_DEADLINE, move |_, _| abort.abort());
            slot.signal(Signal::Stop);
            slot.set(State::Stopping, None);
        }
    }

    /// Links only point backward, so one pass finds the dependants of dependants too.
    fn stop_dependants(&mut self, of: usize, ctx: &mut Context<Self>) {
        let mut down = vec![self.slots[of].child.name.clone()];
        for index in of + 1..self.slots.len() {
            let child = &self.slots[index].child;
            if child.restarts_with_links && child.links.iter().any(|link| down.contains(&link.to)) {
                down.push(child.name.clone());
                self.stop_child(index, ctx);
            }
        }
    }

    /// A restart leaves the process ready, because the stores keep serving. So does a missing CRD.
    fn unready(&self) -> Vec<String> {
        if self.outcome.is_some() {
            return vec!["stopping".into()];
        }
        let holds_back = |slot: &&Slot| match slot.child.stage {
            Stage::Webhooks if !slot.child.restarts_with_links => slot.status.state != State::Running,
            Stage::Watchers => !slot.has_run && !matches!(slot.status.state, State::Missing | State::Forbidden),
            _ => {
                !slot.has_run
                    && !slot.child.links.iter().any(|link| !link.optional && self.state_of(link) == State::Missing)
            }
        };
        let describe = |slot: &Slot| {
            format!("{}: {}", slot.child.name, slot.status.reason.as_deref().unwrap_or(slot.status.state.name()))
        };
        self.slots.iter().filter(holds_back).map(describe).collect()
    }
}

impl Actor for SupervisorActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.advance(ctx);
    }
}

impl Handler<Report> for SupervisorActor {
    type Result = ();

    fn handle(&mut self, Report { id, state, reason }: Report, ctx: &mut Context<Self>) {
        let slot = &mut self.slots[id.child];
        if slot.id == id && slot.alive.is_some() && slot.status.state != State::Stopping {
            slot.set(state, reason);
            self.advance(ctx);
        }
    }
}

pub(super) struct Ended {
    pub id: InstanceId,
    pub failure: Option<String>,
}

impl Message for Ended {
    type Result = ();
}

impl Handler<Ended> for SupervisorActor {
    type Result = ();

    fn handle(&mut self, Ended { id, failure }: Ended, ctx: &mut Context<Self>) {
        let slot = &mut self.slots[id.child];
        slot.alive = None;
        if self.outcome.is_some() {
            slot.set(State::Stopped, None);
        } else if slot.status.state == State::Stopping {
            slot.set(State::Pending, None);
        } else {
            let cause = failure.unwrap_or_else(|| "it stopped unasked".into());
            slot.set(State::Restarting, None);
            if let Some(delay) = slot.fail(cause.clone(), &self.handle, self.limit) {
                self.stop_dependants(id.child, ctx);
                ctx.run_later(delay, move |this, ctx| {
                    this.slots[id.child].set(State::Pending, None);
                    this.advance(ctx);
                });
            } else {
                self.outcome = Some(Err(SupervisionError::TooManyRestarts { actor: slot.child.name.clone(), cause }));
            }
        }
        self.advance(ctx);
    }
}

pub(super) struct Shutdown;

impl Message for Shutdown {
    type Result = ();
}

impl Handler<Shutdown> for SupervisorActor {
    type Result = ();

    fn handle(&mut self, _: Shutdown, ctx: &mut Context<Self>) {
        self.outcome.get_or_insert(Ok(()));
        self.advance(ctx);
    }
}

pub(super) struct Describe;

impl Message for Describe {
    type Result = Tree;
}

impl Handler<Describe> for SupervisorActor {
    type Result = MessageResult<Describe>;

    fn handle(&mut self, _: Describe, _: &mut Context<Self>) -> Self::Result {
        let actors = self.slots.iter().map(|slot| slot.status.clone()).collect();
        MessageResult(Tree { leader: self.handle.leadership.is_leader(), unready: self.unready(), actors })
    }
}

pub(super) struct Tell {
    pub actor: String,
    pub signal: Signal,
}

impl Message for Tell {
    type Result = bool;
}

impl Handler<Tell> for SupervisorActor {
    type Result = bool;

    fn handle(&mut self, Tell { actor, signal }: Tell, _: &mut Context<Self>) -> bool {
        self.named(&actor).is_some_and(|slot| slot.signal(signal))
    }
}
