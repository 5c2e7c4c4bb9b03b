# A second kube-scheduler, which lets the placer choose among the nodes that fit.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
percentageOfNodesToScore: 100
profiles:
  - schedulerName: preheat
    # A pod's own affinities, tolerations and spreading still count.
    plugins:
      multiPoint:
        # Preemption would clear nodes that the placer then refuses.
        disabled: [{ name: NodeResourcesBalancedAllocation }, { name: ImageLocality }, { name: DefaultPreemption }]
      score:
        disabled: [{ name: NodeResourcesFit }]
    pluginConfig:
      - { name: PodTopologySpread, args: { defaultingType: List } }
extenders:
  - urlPrefix: http://127.0.0.1:9093
    filterVerb: filter
    prioritizeVerb: prioritize
    bindVerb: bind
    weight: 5
    nodeCacheCapable: true
    httpTimeout: 15s
    # While the placer is down its pods wait, so that no trust rule is bypassed.
    ignorable: false
