# A batch team: its quota, the profile that puts its pods on lent resources, and one of its jobs.
apiVersion: scheduling.sigs.k8s.io/v1alpha1
kind: ElasticQuota
metadata: {name: etl, namespace: etl}
spec:
  min: {kubernetes.io/batch-cpu: 20k, kubernetes.io/batch-memory: 80Gi}
  max: {kubernetes.io/batch-cpu: 60k, kubernetes.io/batch-memory: 240Gi}
---
apiVersion: v1
kind: Namespace
metadata: {name: etl, labels: {tier: batch}}
---
apiVersion: config.koordinator.sh/v1alpha1
kind: ClusterColocationProfile
metadata: {name: batch}
spec:
  namespaceSelector: {matchLabels: {tier: batch}}
  qosClass: BE
  priorityClassName: koord-batch
  schedulerName: koord-scheduler
---
apiVersion: batch/v1
kind: Job
metadata: {name: nightly, namespace: etl}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: etl
          resources: {requests: {cpu: 16, memory: 32Gi}}
