//! The actor that runs a round whenever something changes, on every replica.

use std::{rc::Rc, time::Duration};

use actix::prelude::*;
use headroom_model::Options;
use headroom_runtime::{Backoff, Child, Feed, Handle, Life, Page, Stage, State, Supervised, Wake, Watch};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use crate::{
    configuration::Serving,
    round::Rounds,
    vault::Vault,
    views::{Mutating, Secret, Validating},
};

/// Rounds that write or fail are spaced ever wider, so that a quarrel with another writer stays slow.
const PAUSES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(10));
/// This long without a write or a failure, and the pauses start small again.
const CALM: Duration = Duration::from_secs(30);

/// The actor that keeps the certificate in the [`Resolver`](crate::Resolver), and the configurations trusting it.
pub fn keeper(options: &Options, served_paths: Vec<&'static str>) -> Vec<Child> {
    let options = &options.webhook;
    let vault = Vault::chosen_by(options);
    let mut watches = vec![
        Watch::one::<Mutating>(&options.mutating_configuration),
        Watch::one::<Validating>(&options.validating_configuration),
    ];
    if let Vault::Secret(key) = &vault {
        watches.push(Watch::one::<Secret>(key));
    }
    let serving = Serving { options: options.clone(), paths: served_paths };
    let child = Child::new("certificates", Stage::Webhooks, move |handle, life, ctx: &mut Context<Keeper>| {
        let (changed, reader) = (Rc::new(Notify::new()), ctx.address().recipient());
        let rounds = Rounds::new(handle.clone(), serving.clone(), vault.clone());
        ctx.spawn(fut::wrap_future(keep(rounds, changed.clone(), handle.clone(), life.clone())));
        Ok(Keeper {
            secret: Feed::new(handle.store(), reader.clone(), life.clone()),
            mutating: Feed::new(handle.store(), reader.clone(), life.clone()),
            validating: Feed::new(handle.store(), reader, life),
            changed,
        })
    });
    vec![watches.into_iter().fold(child, Child::needs).outliving_restarts()]
}

async fn keep(mut rounds: Rounds, changed: Rc<Notify>, handle: Handle, life: Life) {
    let help = "Failures to renew the certificate or to update a webhook configuration.";
    let failures = handle.metrics.counter(Page::Main, "headroom_certificate_failures_total", help, &[]);
    let failures = failures.with_label_values::<&str>(&[]);
    let (mut pauses, mut last_trouble) = (Backoff::new(PAUSES.0, PAUSES.1), Instant::now());
    let (mut ready, mut last_reason) = (false, None);
    loop {
        let (writes, handling) = (rounds.writes, life.handling());
        let outcome = rounds.run().await;
        drop(handling);
        if !ready && rounds.is_presenting() {
            ready = true;
            life.ready();
        }
        let reason = outcome.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(reason) = &reason {
            failures.inc();
            // Once serving, it stays ready: every replica would fail alike, and leave the Service empty.
            if !ready {
                life.waits(State::Waiting, reason.clone());
            } else if last_reason.as_ref() != Some(reason) {
                tracing::warn!(reason, "still presenting the last good certificate");
            }
        }
        last_reason = reason;

        if last_trouble.elapsed() > CALM {
            pauses.reset();
        }
        let mut rest = rounds.rest();
        let finished = outcome.unwrap_or(false);
        if rounds.writes != writes {
            last_trouble = Instant::now();
            sleep(pauses.next_delay()).await;
            rest = Duration::ZERO;
        } else if !finished {
            last_trouble = Instant::now();
            rest = pauses.next_delay();
        }
        timeout(rest, changed.notified()).await.ok();
    }
}

struct Keeper {
    secret: Feed<Secret>,
    mutating: Feed<Mutating>,
    validating: Feed<Validating>,
    changed: Rc<Notify>,
}

impl Actor for Keeper {
    type Context = Context<Self>;
}

impl Supervised for Keeper {}

impl Handler<Wake> for Keeper {
    type Result = ();

    fn handle(&mut self, _: Wake, _: &mut Context<Self>) {
        if self.secret.changed() | self.mutating.changed() | self.validating.changed() {
            self.changed.notify_one();
        }
    }
}
