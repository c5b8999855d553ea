//! Watches what the controllers watch, through views that are the recorded text itself. So the stores do for a
//! recording what they do for the controllers: a relist yields the missed deletions, and a heartbeat yields nothing.

use std::{marker::PhantomData, sync::Arc};

use futures::channel::mpsc::UnboundedSender;
use headroom_model::{DecodeError, Key, Kind, Options, Timestamp, View, wire};
use headroom_runtime::{
    Child, Reconciler, Turn, Update, Watch, Wiring,
    cluster::{Only, Scope},
};

use crate::{
    input::{EachView, each_view, format::EventType, slim},
    registry,
};

/// What changed at one moment. The first has every object.
pub struct Moment {
    pub time: Timestamp,
    pub events: Vec<Event>,
}

pub type Event = (EventType, Arc<str>);

#[derive(Debug, PartialEq)]
struct Recorded<V>(Arc<str>, PhantomData<V>);

impl<V: View> View for Recorded<V> {
    const KIND: &'static Kind = V::KIND;
    const FROM_PROTOBUF: Option<wire::FromProtobuf<V::Wire>> = V::FROM_PROTOBUF;
    type Wire = V::Wire;

    fn project(key: &Key, wire: V::Wire) -> Result<Self, DecodeError> {
        Ok(Self(slim::<V>(key, &wire)?.to_string().into(), PhantomData))
    }
}

pub fn child(options: &Options, moments: UnboundedSender<Moment>) -> Child {
    let controllers = registry::controllers(options);
    let scopes = controllers.iter().flat_map(Child::watches).map(Watch::scope).collect();
    let mut watches = Watches { scopes, recorded: Vec::new() };
    each_view(&mut watches);
    let child = Child::reconciler("recorder", move |wiring| {
        let mut feeds = Feeds { wiring, drains: Vec::new() };
        each_view(&mut feeds);
        Recorder { drains: feeds.drains, moments: moments.clone(), opened: false }
    });
    watches.recorded.into_iter().fold(child, Child::wants)
}

struct Watches<'a> {
    scopes: Vec<&'a Scope>,
    recorded: Vec<Watch>,
}

impl EachView for Watches<'_> {
    fn visit<V: View>(&mut self) {
        self.recorded.extend(self.scopes.iter().find(|scope| scope.kind == V::KIND).map(|scope| match &scope.only {
            Some(Only::Named(name)) => {
                Watch::one::<Recorded<V>>(&Key::new(scope.namespace.as_deref().unwrap_or_default(), name))
            }
            _ => Watch::all::<Recorded<V>>(),
        }));
    }
}

type Drain = Box<dyn FnMut(&mut Vec<Event>)>;

struct Feeds<'a> {
    wiring: &'a Wiring<'a>,
    drains: Vec<Drain>,
}

impl EachView for Feeds<'_> {
    fn visit<V: View>(&mut self) {
        let mut feed = self.wiring.feed::<Recorded<V>>();
        self.drains.push(Box::new(move |events| {
            feed.drain(|Update { old, new, .. }| {
                events.extend(match (old, new) {
                    (None, Some(new)) => Some((EventType::Added, new.0.clone())),
                    (Some(_), Some(new)) => Some((EventType::Modified, new.0.clone())),
                    (old, None) => old.as_ref().map(|old| (EventType::Deleted, old.0.clone())),
                });
            });
        }));
    }
}

struct Recorder {
    drains: Vec<Drain>,
    moments: UnboundedSender<Moment>,
    opened: bool,
}

impl Reconciler for Recorder {
    fn observe(&mut self, turn: &mut Turn) {
        let mut events = Vec::new();
        self.drains.iter_mut().for_each(|drain| drain(&mut events));
        if !std::mem::replace(&mut self.opened, true) {
            // A replay takes the opening state to end at the first change.
            events.sort_by_key(|(r#type, _)| *r#type != EventType::Added);
        }
        self.moments.unbounded_send(Moment { time: turn.now(), events }).ok();
    }

    fn reconcile(&mut self, _: &Key, _: &mut Turn) {}
}
