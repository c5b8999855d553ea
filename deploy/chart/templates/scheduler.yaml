{{- if include "headroom.runsScheduler" . }}
{{- range list .Capabilities.KubeVersion.Version (toString .Values.scheduler.image.tag) }}
{{- $version := regexFind "^v?1[.][0-9]+" . }}
{{- if and $version (semverCompare "<1.30" $version) }}
{{- fail (printf "scheduler.enabled needs Kubernetes 1.30 or later, not %s: an older kube-scheduler binds no pod while Headroom is down" .) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "headroom.metadata" (list . "-scheduler" .Release.Namespace) | nindent 2 }}
data:
  config.yaml: | {{- include "headroom.schedulerConfig" . | nindent 4 }}

{{- range $suffix, $role := dict "-kube-scheduler" "system:kube-scheduler" "-volume-scheduler" "system:volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "headroom.metadata" (list $ $suffix "") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $.Release.Name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}

{{- include "headroom.grant" (list . "ClusterRole" "-extender" "") }}
rules:
  # An update is what makes the scheduler retry a refused pod.
  - {verbs: [patch], apiGroups: [""], resources: [pods]}

{{- include "headroom.grant" (list . "Role" "-scheduler-lease" .Values.koordinatorNamespace) }}
rules:
  - {verbs: [get, update], apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [headroom-scheduler]}
{{- end }}
