//! How a supervised actor is declared, built and run.

use std::{panic::AssertUnwindSafe, sync::Arc};

use actix::{ActorStreamExt, prelude::*};
use futures::{FutureExt, channel::mpsc::UnboundedReceiver, future::LocalBoxFuture};

use headroom_model::Kind;

use crate::{ChildHandle, Handle, Owned, Rebase, Watch, catch_panic, panic::panic_message};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Children start stage by stage, and stop in reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Endpoints,
    Watchers,
    /// The process is ready only while this stage's children that [outlive restarts](Child::outliving_restarts) are
    /// running.
    Webhooks,
    Election,
    Writer,
    Reconcilers,
}

/// An actor that can be a [`Child`]. It calls [`ChildHandle::ready`] once it can do its job.
pub trait Supervised: Actor<Context = Context<Self>> {
    /// Asked to stop. An actor with work to finish calls `ctx.stop()` after that, within eight seconds.
    fn wind_down(&mut self, ctx: &mut Context<Self>) {
        ctx.stop();
    }
}

pub(super) enum Signal {
    Stop,
    Run(Box<dyn FnOnce() + Send>),
}

/// Builds the actor and runs it to its end; an error is why it died.
type Run =
    dyn Fn(Handle, ChildHandle, UnboundedReceiver<Signal>) -> LocalBoxFuture<'static, Result<(), String>> + Send + Sync;

/// What a child waits for before it starts.
#[derive(Clone)]
pub(super) struct Dependency {
    pub to: String,
    /// A kind that is not installed or not permitted does not hold the child back.
    pub optional: bool,
}

/// An entry in the registry: a name, what it needs, and a factory.
#[derive(Clone)]
pub struct Child {
    pub(super) name: String,
    pub(super) stage: Stage,
    pub(super) dependencies: Vec<Dependency>,
    pub(super) watches: Vec<Watch>,
    owned: Vec<Owned>,
    /// The children that publish what it reads.
    pub(super) publishers: Vec<Child>,
    pub(super) restarts_with_dependencies: bool,
    pub(super) own_thread: bool,
    pub(super) run_instance: Arc<Run>,
}

impl Child {
    /// `factory` is called for the first start and for every restart, so no broken state survives one.
    pub fn new<A: Supervised>(
        name: impl Into<String>,
        stage: Stage,
        factory: impl Fn(&Handle, ChildHandle, &mut Context<A>) -> Result<A, BoxError> + Send + Sync + 'static,
    ) -> Self {
        let run_instance = move |handle: Handle, child_handle, signals| {
            let mut ctx = Context::new();
            let built =
                catch_panic(|| factory(&handle, child_handle, &mut ctx).map_err(|error| error.to_string())).flatten();
            async move { run(built?, ctx, signals).await }.boxed_local()
        };
        Self {
            name: name.into(),
            stage,
            dependencies: Vec::new(),
            watches: Vec::new(),
            owned: Vec::new(),
            publishers: Vec::new(),
            restarts_with_dependencies: true,
            own_thread: false,
            run_instance: Arc::new(run_instance),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it reads, itself or through a publisher.
    pub fn watches(&self) -> Vec<&Watch> {
        self.watches.iter().chain(self.publishers.iter().flat_map(Self::watches)).collect()
    }

    pub fn owned(&self) -> &[Owned] {
        &self.owned
    }

    /// It writes objects of this kind: see [`Owned`].
    pub fn owns(mut self, kind: &'static Kind, fields: fn(&mut Rebase)) -> Self {
        self.owned.push(Owned { kind, fields });
        self
    }

    /// It reads a store that `publisher` fills, and starts after it. Children that name the same publisher share it.
    pub fn reads_from(mut self, publisher: Self) -> Self {
        self = self.after(&publisher.name);
        self.publishers.push(publisher);
        self
    }

    /// It starts only once this store has synced.
    pub fn needs(self, watch: Watch) -> Self {
        self.watching(watch, false)
    }

    /// Like [`needs`](Self::needs), but it also starts if the kind is not installed or is forbidden. The store is then
    /// not [synced](crate::Store::is_synced), and subscribers are woken if it syncs later.
    pub fn wants(self, watch: Watch) -> Self {
        self.watching(watch, true)
    }

    fn watching(mut self, watch: Watch, optional: bool) -> Self {
        self.dependencies.push(Dependency { to: watch.watcher_name(), optional });
        self.watches.push(watch);
        self
    }

    /// It starts only once the named child runs.
    pub fn after(mut self, name: &str) -> Self {
        self.dependencies.push(Dependency { to: name.into(), optional: false });
        self
    }

    /// It is not restarted with its dependencies, and meanwhile uses the views that the stores last had.
    pub fn outliving_restarts(mut self) -> Self {
        self.restarts_with_dependencies = false;
        self
    }

    /// It runs on a thread of its own, so that a busy reconciler cannot delay it.
    pub fn on_own_thread(mut self) -> Self {
        self.own_thread = true;
        self
    }
}

async fn run<A: Supervised>(actor: A, mut ctx: Context<A>, signals: UnboundedReceiver<Signal>) -> Result<(), String> {
    let on_signal = |signal, actor: &mut A, ctx: &mut Context<A>| match signal {
        Signal::Stop => actor.wind_down(ctx),
        Signal::Run(work) => work(),
    };
    ctx.spawn(fut::wrap_stream(signals).map(on_signal).finish());
    let mut running = ctx.into_future(actor);
    let ended = AssertUnwindSafe(&mut running).catch_unwind().await.map_err(panic_message);
    // actix polls a live actor once more as it drops it, which can panic again.
    ended.and(catch_panic(|| drop(running)))
}
