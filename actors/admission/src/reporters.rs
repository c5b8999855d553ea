//! Warning Events for the objects that steer the webhooks, and that no webhook validates.

use headroom_model::{
    Key, Options,
    gates::Gates,
    views::{colocation_profile::ColocationProfile, priority_class::PriorityClass, quota::Quota},
};
use headroom_runtime::{Child, Event, Feed, Reconciler, Turn, Watch};

use crate::{
    NAME,
    pod::{self, RequiredLabels},
    profiles::Profiles,
};

pub fn profiles(options: &Options) -> Child {
    let gates = options.gates;
    let child = Child::reconciler("profile-checks", move |wiring| ProfileReporter {
        gates,
        applier: Profiles::new(wiring.handle),
        profiles: wiring.feed(),
        classes: wiring.feed(),
        quotas: wiring.feed(),
    });
    child.wants(Watch::all::<ColocationProfile>()).needs(Watch::all::<PriorityClass>())
}

struct ProfileReporter {
    gates: Gates,
    applier: Profiles,
    profiles: Feed<ColocationProfile>,
    classes: Feed<PriorityClass>,
    quotas: Feed<Quota>,
}

impl Reconciler for ProfileReporter {
    fn observe(&mut self, turn: &mut Turn) {
        // Profiles apply together, so a change to one can break another.
        let mut changed = self.profiles.changed() | self.classes.changed();
        self.quotas.drain(|update| changed |= update.changes(|quota| quota.place.is_parent));
        if changed {
            self.profiles.all().into_iter().for_each(|(name, _)| turn.enqueue(name));
        }
    }

    fn reconcile(&mut self, name: &Key, turn: &mut Turn) {
        let Some(profile) = self.profiles.get(name.as_str()) else { return };
        let mut faults: Vec<_> =
            headroom_colocation_profile::faults(&profile).iter().map(ToString::to_string).collect();
        let refusal = pod::rehearse(&profile, &self.applier, &self.quotas, self.gates).err();
        faults.extend(refusal.map(|it| it.message).filter(|it| !faults.iter().any(|fault| it.contains(fault))));
        faults.iter().for_each(|fault| turn.report(headroom_colocation_profile::warning(name, fault)));
    }
}

pub fn required_labels(watch: Watch) -> Child {
    Child::reconciler("required-label-checks", |wiring| RequiredLabelsReporter(wiring.feed())).wants(watch)
}

struct RequiredLabelsReporter(Feed<RequiredLabels>);

impl Reconciler for RequiredLabelsReporter {
    fn observe(&mut self, turn: &mut Turn) {
        self.0.drain(|update| turn.enqueue(update.key.clone()));
    }

    fn reconcile(&mut self, key: &Key, turn: &mut Turn) {
        if let Some(cause) = self.0.get(key.as_str()).and_then(|required| required.unreadable.clone()) {
            turn.report(Event::warning::<RequiredLabels>(key, NAME, "InvalidRequiredLabels", cause));
        }
    }
}
