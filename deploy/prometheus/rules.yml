# After a change, update rules_test.yml and run `promtool test rules rules_test.yml`.
# Every server of a ledger reports the whole fleet, so device rules take the maximum over servers.
groups:
  # Leave this group out if the server sends alerts itself, through [alertmanager].
  # Debt alone raises none: some cards run hot by design.
  - name: thermoledger-incidents
    rules:
      - alert: ThermoledgerFinding
        expr: >-
          max by (incident, place, id, host, scope, kind, cause)
          (thermoledger_incident{severity="critical", state="open"})
        for: 2m
        labels: {severity: critical}
        annotations: &incident
          summary: '{{ $labels.place }}: {{ $labels.kind }} ({{ $labels.cause }})'
      - alert: ThermoledgerFinding
        expr: >-
          max by (incident, place, id, host, scope, kind, cause)
          (thermoledger_incident{severity="warning", state="open"})
        for: 15m
        labels: {severity: warning}
        annotations: *incident
      - alert: ThermoledgerFinding
        expr: >-
          max by (incident, place, id, host, scope, kind, cause)
          (thermoledger_incident{severity="info", state="open"})
        for: 15m
        labels: {severity: info}
        annotations: *incident
      - alert: ThermoledgerCritical
        expr: max by (id, host) (thermoledger_critical)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.id }} on {{ $labels.host }} is throttling for heat or is past a limit'

  - name: thermoledger-guards
    rules:
      - alert: ThermoledgerGuardCritical
        expr: thermoledger_guard_state{state="critical"} == 1
        labels: {severity: critical}
        annotations:
          summary: 'The guard at {{ $labels.instance }} reads a critical temperature'
      - alert: ThermoledgerGuardWarning
        expr: thermoledger_guard_state{state="warning"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The guard at {{ $labels.instance }} has been warning for 10 minutes'
      - alert: ThermoledgerGuardBlind
        expr: thermoledger_guard_state{state="blind"} == 1 or thermoledger_guard_age_seconds > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'The guard at {{ $labels.instance }} has no fresh readings'

  - name: thermoledger-health
    rules:
      - alert: ThermoledgerAbsent
        expr: absent(thermoledger_store_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No thermoledger server is being scraped, so its other alerts cannot fire
      - alert: ThermoledgerTargetDown
        expr: up{job=~".*thermoledger.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.job }} at {{ $labels.instance }} does not answer'
      - alert: ThermoledgerSourceDown
        expr: max by (source) (thermoledger_source_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.source }} cannot be read'
      - alert: ThermoledgerStoreDown
        expr: thermoledger_store_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot write the ledger'
      - alert: ThermoledgerReadingsLost
        expr: increase(thermoledger_dropped_readings_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} is losing readings'
      - alert: ThermoledgerTaskFailing
        expr: thermoledger_task_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} keeps failing at: {{ $labels.task }}'
      - alert: ThermoledgerCapReached
        expr: max by (mark) (thermoledger_cluster_nodes{state="held_back"}) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: 'The cap keeps {{ $labels.mark }} off {{ $value }} node(s) that call for it'
      - alert: ThermoledgerBackendDown
        expr: max by (backend) (thermoledger_route_backend_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.backend }} is out of rotation on every router'
