# Scrape /all-metrics. Every replica computes the same figures, so rules take the maximum over replicas, not the sum.
groups:
  - name: headroom-actors
    rules:
      - alert: HeadroomAbsent
        # A shadow writes nothing, so it does not count.
        expr: absent(headroom_actor_state unless on (job, instance) headroom_shadow_disagreements)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Headroom replica is being scraped.
      - alert: HeadroomNoLeader
        expr: max(koordinator_manager_is_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica holds the Lease, so lent amounts no longer follow usage.
      - alert: HeadroomActorDown
        expr: max by (instance, actor) (headroom_actor_state{state="running"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.actor }} is not running; /actors gives the reason."
      - alert: HeadroomActorRestarting
        expr: increase(headroom_actor_restarts_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.actor }} keeps restarting; /actors gives its last failure."
      - alert: HeadroomObjectSetAside
        expr: increase(headroom_actor_object_panics_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.actor }} fails on an object, which the log names."
      - alert: HeadroomWatchSilent
        expr: headroom_watcher_silence_seconds > 600 and headroom_watcher_crd_missing == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The API server has said nothing of {{ $labels.watcher }} for ten minutes."
      - alert: HeadroomWritesFailing
        # A 404 usually means that the object has just gone. For a create, its namespace or CRD is missing.
        expr: >-
          sum by (kind, result) (
            rate(headroom_writes_total{result!~"ok|404|409", kind!="Event"}[10m])
            or rate(headroom_writes_total{result="404", verb="create", kind!="Event"}[10m])
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Writes of {{ $labels.kind }} keep failing: {{ $labels.result }}."

  - name: headroom-lending
    rules:
      - alert: HeadroomLendingWithdrawn
        expr: max(headroom_nodes{state="withdrawn"}) / max(sum by (instance) (headroom_nodes{state!="disabled"})) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the nodes lend nothing, for want of a fresh report from koordlet.
      - alert: HeadroomLendingFrozen
        expr: max(headroom_nodes{state="frozen"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Lent amounts are frozen because the settings cannot be read.
      - alert: HeadroomOverrunsFrequent
        expr: >-
          max by (resource) (increase(headroom_overrun_node_seconds_total[6h]) / increase(headroom_checked_node_seconds_total[6h])) > 0.1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "For over a tenth of the time, nodes lend more {{ $labels.resource }} than stays free for the next hour."
      - alert: HeadroomRiskAboveStated
        expr: max by (resource) (headroom_risk_observed_ratio) > 2 * scalar(max(headroom_risk_stated_ratio))
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: "Nodes overrun on {{ $labels.resource }} over twice as often as overrunRiskPercent states."
      - alert: HeadroomShadowDisagrees
        expr: max by (kind) (headroom_shadow_disagreements) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "The shadow disagrees with a stored {{ $labels.kind }}, which its log names."

  - name: headroom-quota
    rules:
      - alert: HeadroomQuotaFaulty
        expr: max by (quota) (headroom_elastic_quota_faults) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The quota {{ $labels.quota }} has a fault; headroom explain quota names it."
      - alert: HeadroomQuotaOverShare
        # The built-in quotas are given no share.
        expr: >-
          max by (name, resource) (headroom_elastic_quota_status{field="used", is_parent="false", name!~"koordinator-(root|system|default)-quota"})
          > max by (name, resource) (headroom_elastic_quota_status{field="runtime", is_parent="false"})
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "The quota {{ $labels.name }} uses more {{ $labels.resource }} than its share."
      - alert: HeadroomPodsWaitingForQuota
        expr: max by (quota) (headroom_quota_gate_longest_wait_seconds) > 3600
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "A pod has waited for the quota {{ $labels.quota }} for over an hour."
      - alert: HeadroomQuotaNotEnforced
        expr: headroom_quota_gate_enforcing == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: QuotaSchedulingGate is on, but no pod is gated; the log says why.

  - name: headroom-webhooks
    rules:
      - alert: HeadroomWebhookPanicking
        # Other programs export this name too.
        expr: increase(controller_runtime_webhook_panics_total[15m]) > 0 and on (job, instance) headroom_actor_state
        labels: {severity: warning}
        annotations:
          summary: A review ended in a panic; the log names the object.
      - alert: HeadroomCertificateExpiring
        expr: headroom_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The webhooks' certificate ends within a week.
      - alert: HeadroomCertificateNotKept
        expr: rate(headroom_certificate_failures_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The certificate or a webhook configuration cannot be kept up; the log says why.
