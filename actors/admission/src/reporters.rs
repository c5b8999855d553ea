//! Warning Events for the objects that configure the webhooks, and that no webhook validates.

use headroom_model::{
    Key, Options,
    gates::Gates,
    views::{colocation_profile::ColocationProfile, priority_class::PriorityClass, quota::Quota},
};
use headroom_runtime::{Child, Event, ReconcileContext, Reconciler, Subscription, Watch};

use crate::{
    NAME,
    pod::{self, RequiredLabels},
    profiles::Profiles,
};

pub fn profiles(options: &Options) -> Child {
    let gates = options.gates;
    let child = Child::reconciler("profile-checks", move |dependencies| ProfileReporter {
        gates,
        applier: Profiles::new(dependencies.handle),
        profiles: dependencies.subscribe(),
        classes: dependencies.subscribe(),
        quotas: dependencies.subscribe(),
    });
    child.wants(Watch::all::<ColocationProfile>()).needs(Watch::all::<PriorityClass>())
}

struct ProfileReporter {
    gates: Gates,
    applier: Profiles,
    profiles: Subscription<ColocationProfile>,
    classes: Subscription<PriorityClass>,
    quotas: Subscription<Quota>,
}

impl Reconciler for ProfileReporter {
    fn observe(&mut self, cx: &mut ReconcileContext) {
        // Profiles apply together, so a change to one can break another.
        let mut changed = self.profiles.changed() | self.classes.changed();
        self.quotas.drain(|update| changed |= update.changes(|quota| quota.place.is_parent));
        if changed {
            self.profiles.all().into_iter().for_each(|(name, _)| cx.enqueue(name));
        }
    }

    fn reconcile(&mut self, name: &Key, cx: &mut ReconcileContext) {
        let Some(profile) = self.profiles.get(name.as_str()) else { return };
        let mut faults: Vec<_> =
            headroom_colocation_profile::faults(&profile).iter().map(ToString::to_string).collect();
        let refusal = pod::dry_run(&profile, &self.applier, &self.quotas, self.gates).err();
        faults.extend(refusal.map(|it| it.message).filter(|it| !faults.iter().any(|fault| it.contains(fault))));
        faults.iter().for_each(|fault| cx.report(headroom_colocation_profile::warning(name, fault)));
    }
}

pub fn required_labels(watch: Watch) -> Child {
    Child::reconciler("required-label-checks", |dependencies| RequiredLabelsReporter(dependencies.subscribe()))
        .wants(watch)
}

struct RequiredLabelsReporter(Subscription<RequiredLabels>);

impl Reconciler for RequiredLabelsReporter {
    fn observe(&mut self, cx: &mut ReconcileContext) {
        self.0.drain(|update| cx.enqueue(update.key.clone()));
    }

    fn reconcile(&mut self, key: &Key, cx: &mut ReconcileContext) {
        if let Some(cause) = self.0.get(key.as_str()).and_then(|required| required.unreadable.clone()) {
            cx.report(Event::warning::<RequiredLabels>(key, NAME, "InvalidRequiredLabels", cause));
        }
    }
}
