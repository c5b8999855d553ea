{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "headroom.metadata" (list . "" .Release.Namespace) | nindent 2 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "headroom.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      path: /all-metrics
      interval: {{ .Values.podMonitor.interval }}
{{- end }}
