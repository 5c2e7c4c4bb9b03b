# This makes KEDA follow Preheat's floor. A trigger of your own handles demand that was not forecast.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: shop
spec:
  scaleTargetRef: { name: shop }
  maxReplicaCount: 20
  # KEDA removes the last pod itself. By default, it would wait five minutes first.
  pollingInterval: 15
  cooldownPeriod: 60
  advanced:
    horizontalPodAutoscalerConfig:
      # By default the HPA doubles at most, and holds a count for five minutes.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 0
          policies: [{ type: Pods, value: 1000, periodSeconds: 15 }]
        scaleDown:
          stabilizationWindowSeconds: 0
          policies: [{ type: Percent, value: 100, periodSeconds: 15 }]
  triggers:
    # A push wakes the first pod at once, without waiting for a poll.
    - type: external-push
      metadata:
        scalerAddress: preheat-scaler.preheat:9092
        service: shop
        concurrency: "10"
        start_time: 20s
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: sum(rate(nginx_ingress_controller_requests{exported_service="shop"}[1m]))
        threshold: "50"
