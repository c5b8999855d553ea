rule_files: [alerts.yaml]
tests:
  - name: HeadroomAbsent fires once the last replica is gone, though a shadow remains
    interval: 1m
    input_series:
      - {series: 'headroom_actor_state{instance="a", actor="writer", state="running"}', values: 1x10 stale}
      - {series: 'headroom_actor_state{instance="shadow", actor="writer", state="running"}', values: 1x30}
      - {series: 'headroom_shadow_disagreements{instance="shadow", kind="Node"}', values: 0x30}
    alert_rule_test:
      - {alertname: HeadroomAbsent, eval_time: 10m, exp_alerts: []}
      - alertname: HeadroomAbsent
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No Headroom replica is being scraped."}

  - name: HeadroomNoLeader ignores a standby and a quick handover
    interval: 1m
    input_series:
      - {series: 'koordinator_manager_is_leader{instance="a"}', values: 1x4 0x30}
      - {series: 'koordinator_manager_is_leader{instance="b"}', values: 0x5 1x9 0x20}
    alert_rule_test:
      - {alertname: HeadroomNoLeader, eval_time: 10m, exp_alerts: []}
      - alertname: HeadroomNoLeader
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No replica holds the Lease, so lent amounts no longer follow usage."}

  - name: HeadroomActorDown names the actor that stays down
    interval: 1m
    input_series:
      - {series: 'headroom_actor_state{instance="a", actor="nodeslo", state="running"}', values: 0x30}
      - {series: 'headroom_actor_state{instance="a", actor="writer", state="running"}', values: 1x30}
      - {series: 'headroom_actor_state{instance="a", actor="writer", state="pending"}', values: 0x30}
    alert_rule_test:
      - {alertname: HeadroomActorDown, eval_time: 5m, exp_alerts: []}
      - alertname: HeadroomActorDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, actor: nodeslo}
            exp_annotations: {summary: "nodeslo is not running; /actors gives the reason."}

  - name: HeadroomActorRestarting ignores one restart
    interval: 1m
    input_series:
      - {series: 'headroom_actor_restarts_total{actor="writer"}', values: 0x4 1x15 2+1x10}
    alert_rule_test:
      - {alertname: HeadroomActorRestarting, eval_time: 15m, exp_alerts: []}
      - alertname: HeadroomActorRestarting
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, actor: writer}
            exp_annotations: {summary: "writer keeps restarting; /actors gives its last failure."}

  - name: HeadroomObjectSetAside fires on the first panic
    interval: 1m
    input_series:
      - {series: 'headroom_actor_object_panics_total{actor="nodeslo"}', values: 0x10 1x10}
    alert_rule_test:
      - {alertname: HeadroomObjectSetAside, eval_time: 10m, exp_alerts: []}
      - alertname: HeadroomObjectSetAside
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, actor: nodeslo}
            exp_annotations: {summary: "nodeslo fails on an object, which the log names."}

  - name: HeadroomWatchSilent ignores a kind that is not installed
    interval: 1m
    input_series:
      - {series: 'headroom_watcher_silence_seconds{watcher="pods"}', values: 0+60x30}
      - {series: 'headroom_watcher_silence_seconds{watcher="devices"}', values: 0+60x30}
      - {series: 'headroom_watcher_crd_missing{watcher="pods"}', values: 0x30}
      - {series: 'headroom_watcher_crd_missing{watcher="devices"}', values: 1x30}
    alert_rule_test:
      - {alertname: HeadroomWatchSilent, eval_time: 10m, exp_alerts: []}
      - alertname: HeadroomWatchSilent
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, watcher: pods}
            exp_annotations: {summary: "The API server has said nothing of pods for ten minutes."}

  - name: HeadroomWritesFailing ignores conflicts, Events and patches of what has gone
    interval: 1m
    input_series:
      - {series: 'headroom_writes_total{kind="Node", result="403"}', values: 0+1x30}
      - {series: 'headroom_writes_total{kind="Node", result="409"}', values: 0+1x30}
      - {series: 'headroom_writes_total{kind="Node", result="ok"}', values: 0+1x30}
      - {series: 'headroom_writes_total{kind="Event", result="403"}', values: 0+1x30}
      - {series: 'headroom_writes_total{kind="Node", verb="patch", result="404"}', values: 0+1x30}
      - {series: 'headroom_writes_total{kind="ElasticQuota", verb="create", result="404"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: HeadroomWritesFailing, eval_time: 10m, exp_alerts: []}
      - alertname: HeadroomWritesFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, kind: Node, result: "403"}
            exp_annotations: {summary: "Writes of Node keep failing: 403."}
          - exp_labels: {severity: warning, kind: ElasticQuota, result: "404"}
            exp_annotations: {summary: "Writes of ElasticQuota keep failing: 404."}

  - name: HeadroomLendingWithdrawn counts only nodes that should lend, once
    interval: 1m
    input_series:
      - {series: 'headroom_nodes{instance="a", state="lending"}', values: 95x19 85x30}
      - {series: 'headroom_nodes{instance="a", state="withdrawn"}', values: 5x19 15x30}
      - {series: 'headroom_nodes{instance="a", state="disabled"}', values: 900x50}
      - {series: 'headroom_nodes{instance="b", state="lending"}', values: 95x19 85x30}
      - {series: 'headroom_nodes{instance="b", state="withdrawn"}', values: 5x19 15x30}
      - {series: 'headroom_nodes{instance="b", state="disabled"}', values: 900x50}
    alert_rule_test:
      - {alertname: HeadroomLendingWithdrawn, eval_time: 30m, exp_alerts: []}
      - alertname: HeadroomLendingWithdrawn
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Over a tenth of the nodes lend nothing, for want of a fresh report from koordlet."}

  - name: HeadroomOverrunsFrequent names the resource, and ignores one bad half hour
    interval: 5m
    input_series:
      - {series: 'headroom_checked_node_seconds_total{resource="cpu"}', values: 0+300x200}
      - {series: 'headroom_checked_node_seconds_total{resource="memory"}', values: 0+300x200}
      - {series: 'headroom_overrun_node_seconds_total{resource="cpu"}', values: 0x72 0+60x128}
      - {series: 'headroom_overrun_node_seconds_total{resource="memory"}', values: 0x100 0+300x6 1800x100}
    alert_rule_test:
      - {alertname: HeadroomOverrunsFrequent, eval_time: 8h, exp_alerts: []}
      - alertname: HeadroomOverrunsFrequent
        eval_time: 12h
        exp_alerts:
          - exp_labels: {severity: warning, resource: cpu}
            exp_annotations: {summary: "For over a tenth of the time, nodes lend more cpu than stays free for the next hour."}

  - name: HeadroomRiskAboveStated fires after half a day at over twice the stated risk
    interval: 5m
    input_series:
      - {series: 'headroom_risk_stated_ratio', values: 0.01x200}
      - {series: 'headroom_risk_observed_ratio{resource="cpu"}', values: 0.015x200}
      - {series: 'headroom_risk_observed_ratio{resource="memory"}', values: 0.03x200}
    alert_rule_test:
      - {alertname: HeadroomRiskAboveStated, eval_time: 11h, exp_alerts: []}
      - alertname: HeadroomRiskAboveStated
        eval_time: 13h
        exp_alerts:
          - exp_labels: {severity: warning, resource: memory}
            exp_annotations: {summary: "Nodes overrun on memory over twice as often as overrunRiskPercent states."}

  - name: HeadroomLendingFrozen fires while any node is frozen
    interval: 1m
    input_series:
      - {series: 'headroom_nodes{state="frozen"}', values: 0x10 3x20}
      - {series: 'headroom_nodes{state="lending"}', values: 3x30}
    alert_rule_test:
      - {alertname: HeadroomLendingFrozen, eval_time: 12m, exp_alerts: []}
      - alertname: HeadroomLendingFrozen
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Lent amounts are frozen because the settings cannot be read."}

  - name: HeadroomShadowDisagrees names the kind
    interval: 1m
    input_series:
      - {series: 'headroom_shadow_disagreements{kind="Node"}', values: 2x30}
      - {series: 'headroom_shadow_disagreements{kind="NodeSLO"}', values: 0x30}
    alert_rule_test:
      - {alertname: HeadroomShadowDisagrees, eval_time: 10m, exp_alerts: []}
      - alertname: HeadroomShadowDisagrees
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: info, kind: Node}
            exp_annotations: {summary: "The shadow disagrees with a stored Node, which its log names."}

  - name: HeadroomQuotaFaulty fires once for all replicas
    interval: 1m
    input_series:
      - {series: 'headroom_elastic_quota_faults{instance="a", quota="team/a"}', values: 1x30}
      - {series: 'headroom_elastic_quota_faults{instance="b", quota="team/a"}', values: 1x30}
    alert_rule_test:
      - {alertname: HeadroomQuotaFaulty, eval_time: 5m, exp_alerts: []}
      - alertname: HeadroomQuotaFaulty
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, quota: team/a}
            exp_annotations: {summary: "The quota team/a has a fault; headroom explain quota names it."}

  - name: HeadroomQuotaOverShare ignores a quota that uses exactly its share, and the built-in ones
    interval: 1m
    input_series:
      - {series: 'headroom_elastic_quota_status{name="koordinator-default-quota", resource="cpu", is_parent="false", field="used"}', values: 5x50}
      - {series: 'headroom_elastic_quota_status{name="koordinator-default-quota", resource="cpu", is_parent="false", field="runtime"}', values: 0x50}
      - {series: 'headroom_elastic_quota_status{name="koordinator-system-quota", resource="cpu", is_parent="false", field="used"}', values: 5x50}
      - {series: 'headroom_elastic_quota_status{name="koordinator-system-quota", resource="cpu", is_parent="false", field="runtime"}', values: 0x50}
      - {series: 'headroom_elastic_quota_status{name="a", resource="cpu", is_parent="false", field="used"}', values: 5x50}
      - {series: 'headroom_elastic_quota_status{name="a", resource="cpu", is_parent="false", field="runtime"}', values: 4x50}
      - {series: 'headroom_elastic_quota_status{name="b", resource="cpu", is_parent="false", field="used"}', values: 4x50}
      - {series: 'headroom_elastic_quota_status{name="b", resource="cpu", is_parent="false", field="runtime"}', values: 4x50}
    alert_rule_test:
      - {alertname: HeadroomQuotaOverShare, eval_time: 20m, exp_alerts: []}
      - alertname: HeadroomQuotaOverShare
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: info, name: a, resource: cpu}
            exp_annotations: {summary: "The quota a uses more cpu than its share."}

  - name: HeadroomWebhookPanicking ignores other programs
    interval: 1m
    input_series:
      - {series: 'headroom_actor_state{instance="a", actor="writer", state="running"}', values: 1x20}
      - {series: 'controller_runtime_webhook_panics_total{instance="a"}', values: 0x10 1x10}
      - {series: 'controller_runtime_webhook_panics_total{instance="other"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: HeadroomWebhookPanicking, eval_time: 10m, exp_alerts: []}
      - alertname: HeadroomWebhookPanicking
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "A review ended in a panic; the log names the object."}

  - name: HeadroomCertificateExpiring fires a week ahead
    interval: 1m
    input_series:
      - {series: 'headroom_certificate_expiry_timestamp_seconds', values: 606000x50}
    alert_rule_test:
      - {alertname: HeadroomCertificateExpiring, eval_time: 20m, exp_alerts: []}
      - alertname: HeadroomCertificateExpiring
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The webhooks' certificate ends within a week."}

  - name: HeadroomCertificateNotKept ignores a passing failure
    interval: 1m
    input_series:
      - {series: 'headroom_certificate_failures_total', values: 0 1x20 2+6x30}
    alert_rule_test:
      - {alertname: HeadroomCertificateNotKept, eval_time: 20m, exp_alerts: []}
      - alertname: HeadroomCertificateNotKept
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The certificate or a webhook configuration cannot be kept up; the log says why."}

  - name: HeadroomPodsWaitingForQuota starts after an hour
    interval: 1m
    input_series:
      - {series: 'headroom_quota_gate_longest_wait_seconds{quota="team"}', values: 0+60x80}
    alert_rule_test:
      - {alertname: HeadroomPodsWaitingForQuota, eval_time: 60m, exp_alerts: []}
      - alertname: HeadroomPodsWaitingForQuota
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: info, quota: team}
            exp_annotations: {summary: "A pod has waited for the quota team for over an hour."}

  - name: HeadroomQuotaNotEnforced follows a lost right
    interval: 1m
    input_series:
      - {series: 'headroom_quota_gate_enforcing', values: 1x10 0x10}
    alert_rule_test:
      - {alertname: HeadroomQuotaNotEnforced, eval_time: 10m, exp_alerts: []}
      - alertname: HeadroomQuotaNotEnforced
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "QuotaSchedulingGate is on, but no pod is gated; the log says why."}
