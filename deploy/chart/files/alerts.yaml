groups:
  - name: preheat
    rules:
      - alert: PreheatCallsFailing
        expr: sum by (function, reason) (rate(preheat_call_errors_total{reason!~"unauthorized|rate-limited|bad-.*|slow-caller"}[5m])) > 0
        for: 10m
        labels: { severity: critical }
        annotations: { summary: "Calls to {{ $labels.function }} fail with {{ $labels.reason }}." }
      - alert: PreheatStartsFailing
        expr: max by (function) (preheat_starts_failing) == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.function }} fails to start. Run `preheat status` to see the cause." }
      - alert: PreheatReloadRefused
        expr: preheat_reload_refused == 1
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "The config file was refused, so the gateway could not start with it. Run `preheat check`." }
      - alert: PreheatStorageDown
        expr: preheat_storage_up == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} cannot write to its database, so pre-warming has paused." }
      - alert: PreheatNoScaler
        expr: absent(preheat_scaler_leader == 1)
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "No scaler is the leader, so nothing is pre-warmed and floors stay as they are." }
      - alert: PreheatNoDemand
        expr: preheat_scaler_demand_up == 0 and preheat_scaler_leader == 1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "The scaler is receiving no demand data. Run `preheat status` to see the cause." }
      - alert: PreheatPlatformDown
        expr: preheat_scaler_platforms_up == 0 and preheat_scaler_leader == 1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "The scaler cannot set floors. Run `preheat status` to see the cause." }
