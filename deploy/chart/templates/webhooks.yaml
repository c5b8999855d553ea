{{- define "headroom.hooks" }}
Mutating:
  - {name: mpod-create, gate: PodMutatingWebhook, path: /mutate-pod, group: "", version: v1, resource: pods, operations: [CREATE]}
  - {name: melasticquota, gate: ElasticMutatingWebhook, path: /mutate-scheduling-sigs-k8s-io-v1alpha1-elasticquota, group: scheduling.sigs.k8s.io, version: v1alpha1, resource: elasticquotas, operations: [CREATE, UPDATE]}
  - {name: mnode-status, gate: NodeMutatingWebhook, path: /mutate-node-status, group: "", version: v1, resource: nodes/status, operations: [UPDATE]}
  - {name: mreservation-create, gate: ReservationMutatingWebhook, path: /mutate-reservation, group: scheduling.koordinator.sh, version: v1alpha1, resource: reservations, operations: [CREATE]}
Validating:
  - {name: vpod, gate: PodValidatingWebhook, path: /validate-pod, group: "", version: v1, resource: pods, subresource: resize, operations: [CREATE, UPDATE]}
  - {name: velasticquota, gate: ElasticValidatingWebhook, path: /validate-scheduling-sigs-k8s-io-v1alpha1-elasticquota, group: scheduling.sigs.k8s.io, version: v1alpha1, resource: elasticquotas, operations: [CREATE, UPDATE, DELETE]}
  - {name: vnode, gate: NodeValidatingWebhook, path: /validate-node, group: "", version: v1, resource: nodes, operations: [CREATE, UPDATE]}
  - {name: vconfigmap, gate: ConfigMapValidatingWebhook, path: /validate-configmap, group: "", version: v1, resource: configmaps, operations: [CREATE, UPDATE]}
{{- end }}

{{- /* Takes the context and one of the above. */}}
{{- define "headroom.hook" }}
{{- $root := first . }}
{{- $hook := last . }}
{{- $settings := $root.Values.webhooks }}
name: {{ $hook.name }}.koordinator.sh
admissionReviewVersions: [v1]
sideEffects: {{ if has $hook.name (list "vpod" "velasticquota") }}NoneOnDryRun{{ else }}None{{ end }}
{{- /* Our own pods need nodes, so an outage of ours must never stop a node from joining or reporting. */}}
failurePolicy: {{ if hasPrefix "nodes" $hook.resource }}Ignore{{ else }}{{ $settings.failurePolicy }}{{ end }}
timeoutSeconds: {{ $settings.timeoutSeconds }}
clientConfig:
  service: {namespace: {{ quote $root.Release.Namespace }}, name: {{ $root.Release.Name }}-webhooks, path: {{ $hook.path }}}
rules:
  - {apiGroups: [{{ quote $hook.group }}], apiVersions: [{{ $hook.version }}], resources: [{{ $hook.resource }}{{ with $hook.subresource }}, {{ $hook.resource }}/{{ . }}{{ end }}], operations: {{ toJson $hook.operations }}, scope: "*"}
{{- if and (eq $hook.name "vpod") (dig "QuotaSchedulingGate" false $root.Values.featureGates) }}
{{- /* Headroom need not review its own gate removals. Kubernetes 1.27 drops this field, and sends them. */}}
{{- $account := printf "system:serviceaccount:%s:%s" $root.Release.Namespace $root.Release.Name }}
matchConditions:
  - name: not-our-gate-removal
    expression: >-
      request.userInfo.username != '{{ $account }}' || request.operation != 'UPDATE'
      || !has(oldObject.spec.schedulingGates) || has(object.spec.schedulingGates)
{{- end }}
{{- if has $hook.resource (list "pods" "elasticquotas") }}
namespaceSelector:
  matchExpressions:
    - {key: control-plane, operator: DoesNotExist}
    {{- if eq $hook.resource "pods" }}
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ append $settings.exemptNamespaces $root.Release.Namespace | uniq | toJson }}}
    {{- end }}
{{- else if eq $hook.resource "configmaps" }}
objectSelector:
  matchLabels: {koordinator.sh/configmap-type: slo-controller-config}
{{- end }}
{{- end }}

{{- if include "headroom.servesWebhooks" . }}
apiVersion: v1
kind: Service
metadata: {{- include "headroom.metadata" (list . "-webhooks" .Release.Namespace) | nindent 2 }}
spec:
  selector: {{- include "headroom.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: webhooks}
{{- if not .Values.webhooks.existingSecret }}
---
# Headroom fills it. It is made here so that Headroom needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata: {{- include "headroom.metadata" (list . "-certificates" .Release.Namespace) | nindent 2 }}
{{- end }}
{{- range $type, $hooks := include "headroom.hooks" . | fromYaml }}
{{- $webhooks := list }}
{{- range $hooks }}
{{- if include "headroom.gate" (list $ .gate) }}
{{- $webhooks = append $webhooks (include "headroom.hook" (list $ .) | fromYaml) }}
{{- end }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $type }}WebhookConfiguration
metadata: {{- include "headroom.metadata" (list $ "" "") | nindent 2 }}
  annotations:
    # Helm owns the entries. Otherwise replicas with different gates would each rebuild the list during a rollout.
    headroom/ca-bundle-only: "true"
webhooks: {{- toYaml $webhooks | nindent 2 }}
{{- end }}
{{- end }}
