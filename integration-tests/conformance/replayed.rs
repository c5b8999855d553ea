//! Playing a case through replay: the same actors, on the in-memory cluster and in virtual time.
//!
//! Nothing stands in for the API server here. These cases spell their objects out as a server stores them, and what
//! it would default in a NodeSLO, the controller must write itself.

use std::io::Cursor;

use headroom::{cli::Cli, registry};
use headroom_harness::case::Case;
use headroom_input::Input;
use headroom_model::kind;
use serde_json::json;

pub fn replayed(case: &Case) {
    let [step] = &case.steps[..] else { panic!("a replayed case has one step") };
    assert!(step.actions.is_empty() && !case.webhooks, "a replayed case only starts the controllers");

    let gates = case.gates.iter().map(|(gate, on)| format!("--feature-gates={gate}={on}"));
    let arguments = ["headroom".to_owned()].into_iter().chain(gates).chain(case.args.clone());
    let options = Cli::from_arguments(arguments).expect("the case's flags parse").flags.options();
    let events = case.objects.iter().map(|object| json!({"type": "ADDED", "time": case.now, "object": object}));
    let recording = events.map(|event| format!("{event}\n")).collect::<String>();

    let mut input = Input::new("case", Cursor::new(recording), kind::ALL);
    let cluster = &registry::replay(&options).play(&mut input, &mut ()).expect("the case replays").cluster;
    let stored = kind::ALL
        .iter()
        .flat_map(|&kind| cluster.keys(kind).into_iter().filter_map(move |key| cluster.object(kind, &key.to_string())));
    case.assert_met(&step.shortfalls(&stored.collect::<Vec<_>>()));
}
