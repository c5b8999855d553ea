apiVersion: v1
kind: ConfigMap
metadata:
  name: slo-controller-config
  namespace: koordinator-system
data:
  colocation-config: |
    {
      "enable": true,
      "cpuReclaimTresholdPercent": 70,
      "nodeConfigs": [
        {"name": "web", "nodeSelector": {"matchLabels": {"pool": "web"}}, "degradeTimeMinutes": 0},
        {"name": "web-ssd", "nodeSelector": {"matchLabels": {"pool": "web", "disk": "ssd"}}, "enable": false}
      ]
    }
  cpu-burst-config: |
    {"clusterStrategy": {"policy": "auto",}}
---
apiVersion: scheduling.sigs.k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: web
  namespace: shop
spec:
  min: {cpu: 40, memory: 64Gi}
  max: {cpu: 32, memory: 128Gi}
