# Settings to try on demo.jsonl: lend more of the web nodes, and wait longer for a silent agent.
apiVersion: v1
kind: ConfigMap
metadata:
  name: slo-controller-config
  namespace: koordinator-system
data:
  colocation-config: |
    {
      "enable": true,
      "cpuReclaimThresholdPercent": 75,
      "degradeTimeMinutes": 30,
      "nodeConfigs": [
        {"name": "database", "nodeSelector": {"matchLabels": {"pool": "database"}}, "enable": false},
        {"name": "gpu", "nodeSelector": {"matchLabels": {"pool": "gpu"}}, "cpuReclaimThresholdPercent": 60,
         "cpuCalculatePolicy": "maxUsageRequest", "memoryCalculatePolicy": "request"},
        {"name": "spot", "nodeSelector": {"matchLabels": {"pool": "spot"}},
         "cpuReclaimThresholdPercent": 90, "memoryReclaimThresholdPercent": 85}
      ]
    }
  resource-threshold-config: |
    {"clusterStrategy": {"enable": true}}
