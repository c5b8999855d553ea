//! The supervised actor that owns the webhook server.

use std::{sync::Arc, time::Duration};

use actix::prelude::*;
use headroom_certificates::Resolver;
use headroom_model::{
    Options,
    gates::Gate,
    views::{colocation_profile::ColocationProfile, namespace::Namespace, priority_class::PriorityClass},
};
use headroom_runtime::{Child, ChildHandle, Dependencies, Stage, Supervised, Wake, Watch};

use crate::{Listening, listen, listen_addresses, pod::RequiredLabels, quota, reporters, settings, webhooks::Webhooks};

pub const NAME: &str = "webhooks";
/// A Service keeps sending requests to a pod for a moment after SIGTERM.
const SHUTDOWN_DELAY: Duration = Duration::from_secs(5);
/// How long a client may take over a handshake, a request's head, or its body.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

/// The server, which listens once the stores for its enabled paths have synced, and the actors that its rules need.
pub fn server(options: &Options) -> Vec<Child> {
    let own = options.clone();
    let server = Child::new(NAME, Stage::Webhooks, move |handle, child_handle, ctx: &mut Context<Server>| {
        let webhooks = Webhooks::new(&Dependencies::new(handle, &child_handle, ctx.address().recipient()), &own);
        let addresses = listen_addresses(own.webhook.host.as_deref(), own.webhook.port);
        let certificate = Arc::new(handle.shared::<Resolver>());
        let listening = listen(webhooks.clone(), own.gates, &handle.metrics, &addresses, certificate, READ_TIMEOUT)
            .map_err(|error| format!("cannot listen on port {}: {error}", own.webhook.port))?;
        tracing::info!(address = %listening.address, "serving the webhooks");
        Ok(Server { webhooks, listening, child_handle })
    });
    with_dependencies(server, options)
}

/// Gives `server` its watches, and adds the actors that its rules need.
pub(crate) fn with_dependencies(mut server: Child, options: &Options) -> Vec<Child> {
    let (is_on, mut children) = (|gate| options.gates.is_on(gate), Vec::new());
    if is_on(Gate::PodMutatingWebhook) || is_on(Gate::ReservationMutatingWebhook) {
        server = server.wants(Watch::all::<ColocationProfile>()).needs(Watch::all::<PriorityClass>());
        children.push(reporters::profiles(options));
    }
    if is_on(Gate::PodMutatingWebhook) {
        server = server.needs(Watch::all::<Namespace>());
    }
    if is_on(Gate::PodValidatingWebhook) && is_on(Gate::EnablePodEnhancedValidator) {
        let rules = Watch::one::<RequiredLabels>(&options.enhanced_validator_config);
        server = server.needs(rules.clone());
        children.push(reporters::required_labels(rules));
    }
    children.push(settings::watches(quota::watches(server, options), options).outliving_restarts());
    children
}

/// Reviews never pass through this actor's mailbox: they are handled on the HTTP server's own thread.
struct Server {
    webhooks: Arc<Webhooks>,
    listening: Listening,
    child_handle: ChildHandle,
}

impl Actor for Server {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(self.listening.ended().into_actor(self).map(|(), _, ctx| ctx.stop()));
        self.child_handle.ready();
    }
}

impl Supervised for Server {
    fn wind_down(&mut self, ctx: &mut Context<Self>) {
        self.listening.drain();
        ctx.run_later(SHUTDOWN_DELAY, |server, _| server.listening.finish());
    }
}

impl Handler<Wake> for Server {
    type Result = ();

    fn handle(&mut self, _: Wake, _: &mut Context<Self>) {
        let _handling = self.child_handle.handling();
        self.webhooks.quotas.observe();
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use headroom_runtime::{ActorStatus, Clock, Handle, Leadership, State, Supervisor, cluster::MemoryCluster};

    use super::*;
    use crate::testing::options;

    async fn running_after(supervisor: &Supervisor, name: &str, restarts: u64) -> ActorStatus {
        for _ in 0..3000 {
            let actors = supervisor.tree().await.unwrap().actors;
            let actor = actors.into_iter().find(|actor| actor.name == name).unwrap();
            if actor.state == State::Running && actor.restarts >= restarts {
                return actor;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        panic!("{name} is not running");
    }

    #[test]
    fn a_standby_keeps_its_port_through_a_watchers_restart_and_takes_it_again_after_its_own() {
        System::new().block_on(async {
            let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
            let mut options = options(&[]);
            options.webhook.port = address.port();
            let handle = Handle::new(Arc::new(MemoryCluster::default()), Clock::default(), Leadership::standing_by());
            let supervisor = Supervisor::start(&handle, server(&options), None, None).unwrap();
            running_after(&supervisor, NAME, 0).await;

            let watcher = "watcher/clustercolocationprofiles";
            assert!(supervisor.run_in(watcher, || panic!("as the test asked")).await);
            running_after(&supervisor, watcher, 1).await;
            assert_eq!(running_after(&supervisor, NAME, 0).await.restarts, 0);
            TcpStream::connect(address).unwrap();

            assert!(supervisor.run_in(NAME, || panic!("as the test asked")).await);
            running_after(&supervisor, NAME, 1).await;
            TcpStream::connect(address).unwrap();
        });
    }
}
