//! Jobs in which a cost could grow faster than the job does.

use headroom_harness::Request;
use headroom_harness::objects::{self, With};
use headroom_model::names;
use jiff::Timestamp;

use super::{milliseconds, percentile};
use crate::figures::Results;
use crate::figures::Target::{AtMost, Unset};
use crate::fleet::{Change, Stream};
use crate::session::Session;

const SCRAPES: usize = 50;

pub fn scrapes(session: &Session, out: &mut Results) {
    for path in ["/metrics", "/all-metrics"] {
        scrape(session, out, &format!("Scrape of {path}"), path, SCRAPES);
    }
}

pub fn scrape(session: &Session, out: &mut Results, phase: &str, path: &str, count: usize) {
    let size = || session.manager().page(path).expect("the page is served").body.len();
    let before = session.usage().cpu_seconds();
    let times = (0..count).map(|_| milliseconds(|| _ = size())).collect();
    out.add(phase, "time, median", percentile(times, 50), "ms", Unset);
    out.add(phase, "CPU", (session.usage().cpu_seconds() - before) * 1000.0 / count as f64, "ms", Unset);
    out.add(phase, "size", size() as f64 / 1024.0, "KiB", Unset);
    out.add(phase, "peak memory so far", session.usage().peak_mib(), "MiB", Unset);
}

/// A restarted API server has no history, so it answers 410 to a watch from before the last change.
pub fn relist(session: &mut Session, out: &mut Results) {
    const PHASE: &str = "Relist after 410";
    session.manager().signal("STOP");
    for round in ["1", "2"] {
        session.plane.apply(&objects::namespace("default").label("touched", round));
    }
    session.plane.stop_apiserver();
    session.plane.start_apiserver();
    session.warm_server();
    let before = session.usage().resident_mib();
    session.usage().reset_peak();
    let window = session.window();
    session.manager().signal("CONT");
    let relists = |request: &Request| request.verb == "list" || request.uri.contains("sendInitialEvents=true");
    let cost = session.settle(window, |requests| {
        let relisted = |resource| requests.iter().any(|request| request.resource == resource && relists(request));
        ["pods", "nodes", "nodemetrics"].into_iter().all(relisted)
    });
    out.add(PHASE, "CPU", cost.cpu_seconds, "s", Unset);
    out.add(PHASE, "peak memory over what it held before", session.usage().peak_mib() / before, "x", AtMost(1.5));
    out.add(PHASE, "writes", cost.writes.len() as f64, "", AtMost(0.0));
}

/// As fast as the server takes it. The first tenth is left out, as it fills buffers that then stay.
pub fn churn(session: &mut Session, out: &mut Results) {
    const PHASE: &str = "An hour of pod churn";
    let tenth = Stream::Pods.per_second() * 360;
    let [early, late] = [tenth, tenth * 9].map(|changes| {
        let window = session.window();
        (0..changes).for_each(|_| change_pod(session, None));
        (session.settle(window, |_| true).cpu_seconds, session.usage().resident_mib())
    });
    out.add(PHASE, "CPU", early.0 + late.0, "s", Unset);
    out.add(PHASE, "memory at the end over that after 6 minutes", late.1 / early.1, "x", AtMost(1.1));
}

/// Makes the pod stream's next change. A new pod goes into `quota`, if one is given.
pub fn change_pod(session: &mut Session, quota: Option<&str>) {
    let change = match (session.fleet.change(Stream::Pods, session.pod_changes, Timestamp::now()), quota) {
        (Change::Added(pod), Some(quota)) => Change::Added(pod.label(names::QUOTA_NAME_LABEL, quota)),
        (change, _) => change,
    };
    session.apply(&change);
    session.pod_changes += 1;
}
