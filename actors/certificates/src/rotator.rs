//! The actor that runs a round whenever something changes, on every replica.

use std::{rc::Rc, time::Duration};

use actix::prelude::*;
use headroom_model::Options;
use headroom_runtime::{
    Backoff, Child, ChildHandle, Handle, Page, Stage, State, Subscription, Supervised, Wake, Watch,
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use crate::{
    configuration::Serving,
    round::Rounds,
    vault::CertStore,
    views::{Mutating, Secret, Validating},
};

/// Rounds that write or fail are spaced ever wider, so that a quarrel with another writer stays slow.
const PAUSES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(10));
/// This long without a write or a failure, and the pauses start small again.
const CALM: Duration = Duration::from_secs(30);

/// The actor that keeps the certificate in the [`Resolver`](crate::Resolver), and the configurations trusting it.
pub fn rotator(options: &Options, served_paths: Vec<&'static str>) -> Vec<Child> {
    let options = &options.webhook;
    let vault = CertStore::chosen_by(options);
    let mut watches = vec![
        Watch::one::<Mutating>(&options.mutating_configuration),
        Watch::one::<Validating>(&options.validating_configuration),
    ];
    if let CertStore::Secret(key) = &vault {
        watches.push(Watch::one::<Secret>(key));
    }
    let serving = Serving { options: options.clone(), paths: served_paths };
    let child =
        Child::new("certificates", Stage::Webhooks, move |handle, child_handle, ctx: &mut Context<CertRotator>| {
            let (changed, reader) = (Rc::new(Notify::new()), ctx.address().recipient());
            let rounds = Rounds::new(handle.clone(), serving.clone(), vault.clone());
            ctx.spawn(fut::wrap_future(keep(rounds, changed.clone(), handle.clone(), child_handle.clone())));
            Ok(CertRotator {
                secret: Subscription::new(handle.store(), reader.clone(), child_handle.clone()),
                mutating: Subscription::new(handle.store(), reader.clone(), child_handle.clone()),
                validating: Subscription::new(handle.store(), reader, child_handle),
                changed,
            })
        });
    vec![watches.into_iter().fold(child, Child::needs).outliving_restarts()]
}

async fn keep(mut rounds: Rounds, changed: Rc<Notify>, handle: Handle, child_handle: ChildHandle) {
    let help = "Failures to renew the certificate or to update a webhook configuration.";
    let failures = handle.metrics.counter(Page::Main, "headroom_certificate_failures_total", help, &[]);
    let failures = failures.with_label_values::<&str>(&[]);
    let (mut pauses, mut last_trouble) = (Backoff::new(PAUSES.0, PAUSES.1), Instant::now());
    let (mut ready, mut last_reason) = (false, None);
    loop {
        let (writes, handling) = (rounds.writes, child_handle.handling());
        let outcome = rounds.run().await;
        drop(handling);
        if !ready && rounds.is_presenting() {
            ready = true;
            child_handle.ready();
        }
        let reason = outcome.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(reason) = &reason {
            failures.inc();
            // Once serving, it stays ready: every replica would fail alike, and leave the Service empty.
            if !ready {
                child_handle.waits(State::Waiting, reason.clone());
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

struct CertRotator {
    secret: Subscription<Secret>,
    mutating: Subscription<Mutating>,
    validating: Subscription<Validating>,
    changed: Rc<Notify>,
}

impl Actor for CertRotator {
    type Context = Context<Self>;
}

impl Supervised for CertRotator {}

impl Handler<Wake> for CertRotator {
    type Result = ();

    fn handle(&mut self, _: Wake, _: &mut Context<Self>) {
        if self.secret.changed() | self.mutating.changed() | self.validating.changed() {
            self.changed.notify_one();
        }
    }
}
