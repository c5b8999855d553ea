//! The actor that syncs the certificates whenever one of its objects changes. It runs on every replica.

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
    configuration::WebhookEndpoint,
    store::CertStore,
    sync::CertSync,
    views::{Mutating, Secret, Validating},
};

/// Syncs that write or fail back off, so that a fight with another controller over a field stays slow.
const BACKOFF: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(10));
/// The backoff resets after this long without a write or a failure.
const BACKOFF_RESET: Duration = Duration::from_secs(30);

/// The actor that keeps the certificate in the [`Resolver`](crate::Resolver), and the configurations trusting it.
pub fn rotator(options: &Options, served_paths: Vec<&'static str>) -> Vec<Child> {
    let options = &options.webhook;
    let cert_store = CertStore::chosen_by(options);
    let mut watches = vec![
        Watch::one::<Mutating>(&options.mutating_configuration),
        Watch::one::<Validating>(&options.validating_configuration),
    ];
    if let CertStore::Secret(key) = &cert_store {
        watches.push(Watch::one::<Secret>(key));
    }
    let endpoint = WebhookEndpoint { options: options.clone(), paths: served_paths };
    let child =
        Child::new("certificates", Stage::Webhooks, move |handle, child_handle, ctx: &mut Context<CertRotator>| {
            let (changed, reader) = (Rc::new(Notify::new()), ctx.address().recipient());
            let sync = CertSync::new(handle.clone(), endpoint.clone(), cert_store.clone());
            ctx.spawn(fut::wrap_future(run_syncs(sync, changed.clone(), handle.clone(), child_handle.clone())));
            Ok(CertRotator {
                secret: Subscription::new(handle.store(), reader.clone(), child_handle.clone()),
                mutating: Subscription::new(handle.store(), reader.clone(), child_handle.clone()),
                validating: Subscription::new(handle.store(), reader, child_handle),
                changed,
            })
        });
    vec![watches.into_iter().fold(child, Child::needs).outliving_restarts()]
}

async fn run_syncs(mut sync: CertSync, changed: Rc<Notify>, handle: Handle, child_handle: ChildHandle) {
    let help = "Failures to renew the certificate or to update a webhook configuration.";
    let failures = handle.metrics.counter(Page::Main, "headroom_certificate_failures_total", help, &[]);
    let failures = failures.with_label_values::<&str>(&[]);
    let (mut backoff, mut last_write_or_failure) = (Backoff::new(BACKOFF.0, BACKOFF.1), Instant::now());
    let (mut ready, mut last_reason) = (false, None);
    loop {
        let (writes, handling) = (sync.writes, child_handle.handling());
        let outcome = sync.run().await;
        drop(handling);
        if !ready && sync.is_serving() {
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
                tracing::warn!(reason, "still serving the last good certificate");
            }
        }
        last_reason = reason;

        if last_write_or_failure.elapsed() > BACKOFF_RESET {
            backoff.reset();
        }
        let mut next_sync = sync.next_sync();
        let finished = outcome.unwrap_or(false);
        if sync.writes != writes {
            last_write_or_failure = Instant::now();
            sleep(backoff.next_delay()).await;
            next_sync = Duration::ZERO;
        } else if !finished {
            last_write_or_failure = Instant::now();
            next_sync = backoff.next_delay();
        }
        timeout(next_sync, changed.notified()).await.ok();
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
