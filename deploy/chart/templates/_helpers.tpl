{{- define "headroom.selector" -}}
app.kubernetes.io/name: headroom
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "headroom.labels" -}}
{{ include "headroom.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the context, a suffix for the name, and a namespace that is empty for a cluster-wide object. */}}
{{- define "headroom.metadata" -}}
{{- $root := index . 0 -}}
name: {{ print $root.Release.Name (index . 1) | quote }}
{{- with index . 2 }}
namespace: {{ . | quote }}
{{- end }}
labels: {{- include "headroom.labels" $root | nindent 2 }}
{{- end }}

{{/* Takes the context and a gate's name. Not empty if the gate is on, by the binary's own rule. */}}
{{- define "headroom.gate" -}}
{{- $gates := (first .).Values.featureGates -}}
{{- $name := last . -}}
{{- $beta := has $name (list "WebhookFramework" "PodMutatingWebhook" "PodValidatingWebhook" "ElasticMutatingWebhook" "ElasticValidatingWebhook") -}}
{{- if dig $name (dig (ternary "AllBeta" "AllAlpha" $beta) $beta $gates) $gates }}on{{ end -}}
{{- end }}

{{- define "headroom.servesWebhooks" -}}
{{- if not .Values.shadow }}{{ include "headroom.gate" (list . "WebhookFramework") }}{{ end -}}
{{- end }}

{{- define "headroom.runsScheduler" -}}
{{- if and (.Values.scheduler).enabled (not .Values.shadow) }}on{{ end -}}
{{- end }}

{{/* What `headroom scheduler-config` prints, with scheduler.config merged over it. */}}
{{- define "headroom.schedulerConfig" -}}
{{- $config := .Files.Get "scheduler-config.yaml" | fromYaml -}}
{{- $_ := set $config.leaderElection "resourceNamespace" .Values.koordinatorNamespace -}}
{{- /* Profiles of the user's own may score in ways that a shortened sample would defeat. */ -}}
{{- if .Values.scheduler.config.profiles }}{{ $_ := set (first $config.extenders) "filterVerb" "filter-whole" }}{{ end -}}
{{- mergeOverwrite $config .Values.scheduler.config | toYaml -}}
{{- end }}

{{- define "headroom.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end }}

{{/* What every pod of ours takes from the values. */}}
{{- define "headroom.podSettings" }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}
