# What `headroom scheduler-config --extender-addr=127.0.0.1:9877` prints. A test keeps the two equal.
apiVersion: kubescheduler.config.k8s.io/v1
extenders:
- bindVerb: bind
  filterVerb: filter
  httpTimeout: 2s
  ignorable: true
  nodeCacheCapable: true
  preemptVerb: preempt
  prioritizeVerb: prioritize
  urlPrefix: http://127.0.0.1:9877
  weight: 1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceName: headroom-scheduler
  resourceNamespace: koordinator-system
percentageOfNodesToScore: 100
profiles:
- pluginConfig:
  - args:
      scoringStrategy:
        resources:
        - name: cpu
          weight: 1
        - name: memory
          weight: 1
        - name: kubernetes.io/batch-cpu
          weight: 1
        - name: kubernetes.io/batch-memory
          weight: 1
        type: LeastAllocated
    name: NodeResourcesFit
  plugins:
    multiPoint:
      enabled:
      - name: TaintToleration
        weight: 30
      - name: NodeAffinity
        weight: 20
      - name: PodTopologySpread
        weight: 20
      - name: InterPodAffinity
        weight: 20
      - name: DynamicResources
        weight: 20
      - name: NodeResourcesFit
        weight: 10
      - name: NodeResourcesBalancedAllocation
        weight: 10
      - name: ImageLocality
        weight: 10
  schedulerName: koord-scheduler
