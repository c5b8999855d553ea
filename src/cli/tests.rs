use std::time::Duration;

use headroom_model::gates::Gate;

use super::*;

fn parse(line: &str) -> Result<Flags, String> {
    Cli::from_arguments(line.split(' ')).map(|cli| cli.flags).map_err(|error| one_line(&error))
}

fn cli(flags: &str) -> Flags {
    parse(&format!("headroom {flags}")).unwrap()
}

#[test]
fn every_flag_of_koord_manager_parses() {
    let cli = cli("--enable-leader-election --metrics-addr=:8080 --health-probe-addr 0 --logtostderr=true \
        --leader-election-namespace=locks --v=4 --feature-gates= --sync-period=0 --config-namespace=settings \
        --enable-pprof=F --pprof-addr=:8090 --leader-elect-resource-lock=leases --kubeconfig= --rest-config-qps -1 \
        --rest-config-burst=7 --namespace= --slo-config-name=slo --node-strategy-name-need-check true \
        --colocation-profile-reconcile-by-default=1 --colocation-profile-reconcile-interval -1s \
        --colocation-profile-force-update-pod-duration=1h30m --colocation-profile-expire-pod-cache-duration=0 \
        --colocation-profile-update-pod-qps=2.5 --colocation-profile-update-pod-qps-burst=3 \
        --pod-enhanced-validator-config-namespace=a --pod-enhanced-validator-config-name=b \
        --pod-enhanced-validator-reconcile-interval=5m --disable-no-deepcopy --vmodule=a=1 --alsologtostderr \
        --stderrthreshold=INFO --log_dir= --log_file= --log_file_max_size=1 --log_backtrace_at= --add_dir_header \
        --one_output --skip_headers --skip_log_headers");
    let options = cli.options();
    assert_eq!((options.slo_config.as_str(), options.enhanced_validator_config.as_str()), ("settings/slo", "a/b"));
    assert_eq!(options.colocation_profile.force_update_pod, Duration::from_secs(5400));
    assert!(options.check_rule_names && options.colocation_profile.reconcile_by_default);
    assert_eq!((cli.operator.rate_limit().per_second.get(), cli.operator.rate_limit().burst.get()), (30, 7));
    assert_eq!((cli.operator.metrics_addr.0[0].port(), cli.operator.health_probe_addr.0.len()), (8080, 0));
}

#[test]
fn the_level_has_gos_spellings_and_the_last_one_wins() {
    for flags in ["-v=4", "-v 4", "-v4", "--v 4", "--v=1 --v=4"] {
        assert_eq!(cli(flags).log.verbosity, 4, "{flags}");
    }
}

#[test]
fn a_word_after_a_switch_is_not_its_value() {
    assert!(cli("--enable-leader-election false").operator.enable_leader_election);
    assert!(!cli("--enable-leader-election=False").operator.enable_leader_election);
}

#[test]
fn repeated_lists_accumulate_and_replace_the_default() {
    let options = cli("--controllers -nodeslo --controllers=* --noderesource-plugins=").options();
    assert!(options.controllers.enables("nodemetric") && !options.controllers.enables("nodeslo"));
    assert!(!options.plugins.enables("BatchResource"));
    let gates = cli("--feature-gates=AllBeta=false --feature-gates WebhookFramework=t,").options().gates;
    assert!(gates.is_on(Gate::WebhookFramework) && !gates.is_on(Gate::PodMutatingWebhook));
}

#[test]
fn a_mistake_gets_one_line_that_names_it() {
    for (line, wanted) in [
        ("headroom --kubeconfg=x", "'--kubeconfg' found; a similar argument exists: '--kubeconfig'"),
        ("headroom --feature-gates=MultiQuotaTrees=true", "did you mean MultiQuotaTree?"),
        ("headroom --feature-gates=MultiQuotaTree", "use MultiQuotaTree=true"),
        ("headroom --metrics-addr=8080", "use HOST:PORT"),
        ("headroom --leader-elect-resource-lock=configmaps", "leases"),
        ("headroom --v=1 expalin node", "did you mean 'explain'?"),
        ("headroom status", "unknown command 'status'"),
        ("headroom --context prod -v 2 shadow", "unknown command 'shadow'"),
        ("/bin/kubectl-headroom --v=1", "requires a subcommand"),
    ] {
        let message = parse(line).unwrap_err();
        assert!(message.contains(wanted) && !message.contains('\n'), "{line}: {message}");
    }
}

#[test]
fn the_gates_and_flags_of_koordinators_main_branch_are_taken() {
    let options = cli("--feature-gates=EnableQuotaAdmissionOnUpdate=true,DisableExtendedResourceSpec=true,DisableDeviceResourceSpec=false \
         --quota-update-max-retries=5 --quota-update-retry-jitter=20ms --quota-update-max-total-jitter=1s \
         --quota-update-conflict-fresh-get")
    .options();
    assert!(
        options.gates.is_on(Gate::DisableExtendedResourceSpec) && !options.gates.is_on(Gate::DisableDeviceResourceSpec)
    );
}

#[test]
fn by_default_a_silent_connection_is_given_up_as_soon_as_client_go_would() {
    let deadlines = cli("--v=0").operator.deadlines();
    assert!(deadlines.idle.max(deadlines.request).as_secs() < 45, "{deadlines:?}");
}
