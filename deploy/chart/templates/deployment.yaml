{{- $webhooks := include "headroom.servesWebhooks" . }}
{{- $scheduler := include "headroom.runsScheduler" . }}
{{- $mounted := .Values.webhooks.existingSecret }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "headroom.metadata" (list . "" .Release.Namespace) | nindent 2 }}
spec:
  replicas: {{ if .Values.shadow }}{{ min 1 .Values.replicas }}{{ else }}{{ .Values.replicas }}{{ end }}
  minReadySeconds: 3
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "headroom.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "headroom.labels" . | nindent 8 }}
      {{- $annotations := .Values.podAnnotations }}
      {{- if $scheduler }}
      {{- /* kube-scheduler reads its configuration only when it starts. */}}
      {{- $annotations = merge (dict "checksum/scheduler-config" (include "headroom.schedulerConfig" . | sha256sum)) $annotations }}
      {{- end }}
      {{- with $annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: headroom
          image: {{ include "headroom.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- if .Values.shadow }}
            - --shadow
            {{- end }}
            - --leader-election-namespace={{ .Values.koordinatorNamespace }}
            - --config-namespace={{ .Values.koordinatorNamespace }}
            - --slo-config-name={{ .Values.sloConfigName }}
            - --pod-enhanced-validator-config-namespace={{ .Values.koordinatorNamespace }}
            {{- if $scheduler }}
            - --extender-addr=127.0.0.1:9877
            {{- end }}
            {{- range $gate, $on := .Values.featureGates }}
            - --feature-gates={{ $gate }}={{ $on }}
            {{- end }}
            {{- if dig "QuotaSchedulingGate" false .Values.featureGates }}
            - --quota-limit={{ (.Values.quotaGate).limit | default "share" }}
            {{- with (.Values.quotaGate).reclaimAfter }}
            - {{ print "--quota-reclaim-after=" . | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if $webhooks }}
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - {name: SERVICE_NAME, value: {{ .Release.Name }}-webhooks}
            - {name: SECRET_NAME, value: {{ .Release.Name }}-certificates}
            - {name: MUTATING_WEBHOOK_NAME, value: {{ quote .Release.Name }}}
            - {name: VALIDATING_WEBHOOK_NAME, value: {{ quote .Release.Name }}}
            - {name: WEBHOOK_CERT_WRITER, value: {{ if $mounted }}external{{ else }}secret{{ end }}}
          volumeMounts:
            - {name: certificates, mountPath: /tmp/koordinator-webhook-certs}
          {{- end }}
          ports:
            - {name: health, containerPort: 8000}
            - {name: metrics, containerPort: 8080}
            {{- if $webhooks }}
            - {name: webhooks, containerPort: 9876}
            {{- end }}
          {{- if $scheduler }}
          # The kubelet starts the next container, the scheduler, only once this hook has ended.
          lifecycle:
            postStart: {exec: {command: [/headroom, wait-for-extender, "--extender-addr=127.0.0.1:9877"]}}
          {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            # /healthz gives the supervisor and the extender ten seconds to answer.
            timeoutSeconds: 15
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
        {{- if $scheduler }}
        - name: kube-scheduler
          {{- /* A managed cluster's version has a suffix, such as -eks-1234, that the image's tag lacks. */}}
          {{- $version := regexFind "^v[0-9]+[.][0-9]+[.][0-9]+" .Capabilities.KubeVersion.Version }}
          {{- $tag := .Values.scheduler.image.tag | default $version }}
          image: {{ printf "%s:%s" .Values.scheduler.image.repository $tag | quote }}
          command:
            - kube-scheduler
            - --config=/etc/kube-scheduler/config.yaml
            - --secure-port=0
            {{- /* It makes a logger for each node that is filtered. A later version may refuse to start with it
            off, and any refuses gates both with and without the prefix kube:. */}}
            {{- if and (regexMatch "^v?1[.]3[0-8][.]" $tag) (not (contains "feature-gates" (toJson .Values.scheduler.extraArgs))) }}
            - --feature-gates=ContextualLogging=false
            {{- end }}
          args: {{ toJson .Values.scheduler.extraArgs }}
          volumeMounts:
            - {name: scheduler-config, mountPath: /etc/kube-scheduler, readOnly: true}
          resources: {{ toJson .Values.scheduler.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
        {{- end }}
      {{- if or $webhooks $scheduler }}
      volumes:
      {{- end }}
      {{- if $webhooks }}
        - name: certificates
          {{- if $mounted }}
          secret: {secretName: {{ quote $mounted }}, defaultMode: 288} # 0440
          {{- else }}
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
          {{- end }}
      {{- end }}
      {{- if $scheduler }}
        - name: scheduler-config
          configMap: {name: {{ .Release.Name }}-scheduler}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "headroom.selector" . | nindent 14 }}
      {{- include "headroom.podSettings" . | nindent 6 }}
{{- if not .Values.shadow }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "headroom.metadata" (list . "" .Release.Namespace) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "headroom.selector" . | nindent 6 }}
{{- end }}
