//! Publishes the SLO settings in force, and reports their faults as Warning Events on the ConfigMap.

mod warnings;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use headroom_model::{Key, Options, Timestamp, View, settings::Settings};
use headroom_runtime::{Child, Event, Handle, ReconcileContext, Reconciler, Store, Subscription, Watch};

use self::warnings::Warning;

/// How long the last settings stay in force after the ConfigMap is deleted. The defaults end all lending, which can
/// evict pods, and a deletion may be a mistake or part of a reinstall.
pub const ABSENCE_GRACE: Duration = Duration::from_secs(15 * 60);
/// How often a warning is repeated: just over an Event's TTL of an hour, so that a lasting fault stays visible.
const REMINDER: Duration = Duration::from_secs(61 * 60);

/// The settings that controllers apply. Its store has one entry.
#[derive(Debug, Default, PartialEq)]
pub struct InForce {
    pub settings: Arc<Settings>,
    /// Since when the ConfigMap has been missing, as far as this process knows.
    pub absent_since: Option<Timestamp>,
}

impl InForce {
    pub fn settings(store: &Store<Self>) -> Arc<Settings> {
        store.find_map(|_, in_force| Some(in_force.settings.clone())).unwrap_or_default()
    }

    /// For a snapshot, where no reconciler runs: publishes the stored ConfigMap, or the defaults with no grace period.
    pub fn publish_stored(handle: &Handle, options: &Options) {
        let settings = handle.store::<Settings>().get(options.slo_config.as_str()).unwrap_or_default();
        handle.store().publish(options.slo_config.clone(), Some(Self { settings, absent_since: None }));
    }

    fn next(previous: Option<&Self>, stored: Option<&Settings>, now: Timestamp) -> Self {
        let last = previous.map_or_else(|| Settings::unknown().into(), |previous| previous.settings.clone());
        if let Some(stored) = stored {
            return Self { settings: stored.clone().inherit_from(&last).into(), absent_since: None };
        }
        let since = previous.and_then(|previous| previous.absent_since).unwrap_or(now);
        Self { settings: if now < since + ABSENCE_GRACE { last } else { Arc::default() }, absent_since: Some(since) }
    }
}

/// The publisher of [`InForce`], for [`Child::reads_from`].
pub fn publisher(options: &Options) -> Child {
    let key = options.slo_config.clone();
    let child = Child::reconciler("settings", move |dependencies| Publisher {
        key: key.clone(),
        config_map: dependencies.subscribe(),
        in_force: dependencies.handle.store(),
        reported: BTreeSet::new(),
    });
    child.needs(Watch::one::<Settings>(&options.slo_config))
}

struct Publisher {
    key: Key,
    config_map: Subscription<Settings>,
    in_force: Store<InForce>,
    /// The warnings of the last reconcile.
    reported: BTreeSet<Warning>,
}

impl Reconciler for Publisher {
    fn observe(&mut self, cx: &mut ReconcileContext) {
        // A missing ConfigMap brings no update, and must be reconciled too.
        if self.config_map.changed() || self.config_map.count() == 0 {
            cx.enqueue(self.key.clone());
        }
    }

    fn reconcile(&mut self, key: &Key, cx: &mut ReconcileContext) {
        let (stored, now) = (self.config_map.get(key.as_str()), cx.now());
        let in_force = InForce::next(self.in_force.get(key.as_str()).as_deref(), stored.as_deref(), now);
        let grace_ends = in_force.absent_since.map(|since| since + ABSENCE_GRACE).filter(|end| now < *end);
        let warnings = match stored {
            Some(_) => warnings::of(&in_force.settings),
            None => vec![warnings::absent(key, grace_ends.is_some())],
        };
        self.in_force.publish(key.clone(), Some(in_force));

        for warning in &warnings {
            let event = Event::warning::<Settings>(key, warning.component, warning.reason, &warning.message);
            // A fault that was fixed and made again is reported again, even within the hour.
            cx.report(if self.reported.contains(warning) { event } else { event.without_dedup() });
        }
        if !warnings.is_empty() {
            cx.enqueue_at(key.clone(), grace_ends.unwrap_or(now + REMINDER));
        }
        self.reported = warnings.into_iter().collect();
    }
}

#[cfg(test)]
mod tests {
    use headroom_model::settings::{Section, Validity};

    use super::*;

    fn colocation(text: &str) -> Settings {
        Settings::parse(&[("colocation-config".into(), text.into())].into())
    }

    fn is_enabled(in_force: &InForce) -> (Validity, bool) {
        let given = in_force.settings.colocation(&Default::default());
        (given.validity, given.value.enabled)
    }

    #[test]
    fn the_defaults_apply_after_fifteen_minutes_of_absence_with_or_without_a_restart() {
        let start = Timestamp::UNIX_EPOCH;
        let enabled = InForce::next(None, Some(&colocation(r#"{"enable": true}"#)), start);
        for (previous, meanwhile) in [(Some(&enabled), (Validity::Current, true)), (None, (Validity::Unknown, false))] {
            let absent = InForce::next(previous, None, start);
            let nearly = InForce::next(Some(&absent), None, start + (ABSENCE_GRACE - Duration::from_secs(1)));
            assert_eq!(is_enabled(&nearly), meanwhile);
            assert_eq!(
                is_enabled(&InForce::next(Some(&nearly), None, start + ABSENCE_GRACE)),
                (Validity::Current, false)
            );
        }
    }

    #[test]
    fn a_config_map_that_comes_back_broken_keeps_the_last_good_value() {
        let now = Timestamp::UNIX_EPOCH;
        let enabled = InForce::next(None, Some(&colocation(r#"{"enable": true}"#)), now);
        let back = InForce::next(Some(&InForce::next(Some(&enabled), None, now)), Some(&colocation("{")), now);
        assert_eq!((is_enabled(&back), back.absent_since), ((Validity::LastGood, true), None));
        assert_eq!(back.settings.validity(Section::Qos), Validity::Current);
    }
}
