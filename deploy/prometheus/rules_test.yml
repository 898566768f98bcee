# promtool test rules rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: two servers give one alert, and a brief spike none
    interval: 1m
    input_series:
      - series: 'thermoledger_critical{id="a",host="n1",instance="s1"}'
        values: 1x10 stale
      - series: 'thermoledger_critical{id="a",host="n1",instance="s2"}'
        values: 1x10 stale
      - series: 'thermoledger_critical{id="b",host="n1"}'
        values: _ 1 stale
    alert_rule_test:
      - eval_time: 3m
        alertname: ThermoledgerCritical
        exp_alerts:
          - exp_labels: {id: a, host: n1, severity: critical}
            exp_annotations: {summary: 'a on n1 is throttling for heat or is past a limit'}
      - {eval_time: 12m, alertname: ThermoledgerCritical, exp_alerts: []}

  - name: open incidents fire by severity, and resolve
    interval: 1m
    input_series:
      - series: 'thermoledger_incident{incident="1",place="n1/gpu0",id="a",host="n1",kind="missing",cause="device",severity="critical",state="open"}'
        values: 1x20 stale
      - series: 'thermoledger_incident{incident="2",place="loop A",scope="loop",kind="zone_drift",cause="inlet",severity="warning",state="open"}'
        values: 1x20 stale
      - series: 'thermoledger_incident{incident="3",place="n2",scope="host",host="n2",kind="fatigue_budget",cause="pace",severity="info",state="open"}'
        values: 1x20 stale
      - series: 'thermoledger_incident{incident="4",place="n3",scope="host",host="n3",kind="missing",cause="host",severity="critical",state="silenced"}'
        values: 1x20 stale
    alert_rule_test:
      - {eval_time: 1m, alertname: ThermoledgerFinding, exp_alerts: []}
      - eval_time: 2m
        alertname: ThermoledgerFinding
        exp_alerts:
          - &missing
            exp_labels: {incident: "1", place: n1/gpu0, id: a, host: n1, kind: missing, cause: device, severity: critical}
            exp_annotations: {summary: 'n1/gpu0: missing (device)'}
      - eval_time: 15m
        alertname: ThermoledgerFinding
        exp_alerts:
          - *missing
          - exp_labels: {incident: "2", place: loop A, scope: loop, kind: zone_drift, cause: inlet, severity: warning}
            exp_annotations: {summary: 'loop A: zone_drift (inlet)'}
          - exp_labels: {incident: "3", place: n2, scope: host, host: n2, kind: fatigue_budget, cause: pace, severity: info}
            exp_annotations: {summary: 'n2: fatigue_budget (pace)'}
      - {eval_time: 22m, alertname: ThermoledgerFinding, exp_alerts: []}

  - name: a guard climbs its rungs
    interval: 1m
    input_series:
      - series: 'thermoledger_guard_state{instance="g",state="warning"}'
        values: 1x11 0x10
      - series: 'thermoledger_guard_state{instance="g",state="critical"}'
        values: 0x11 1 0x9
      - series: 'thermoledger_guard_state{instance="g",state="blind"}'
        values: 0x12 1x9
      - series: 'thermoledger_guard_age_seconds{instance="g"}'
        values: 1x22
      - series: 'thermoledger_guard_age_seconds{instance="hung"}'
        values: 1x11 61+60x10
    alert_rule_test:
      - {eval_time: 9m, alertname: ThermoledgerGuardWarning, exp_alerts: []}
      - eval_time: 10m
        alertname: ThermoledgerGuardWarning
        exp_alerts:
          - exp_labels: {instance: g, state: warning, severity: warning}
            exp_annotations: {summary: 'The guard at g has been warning for 10 minutes'}
      - {eval_time: 11m, alertname: ThermoledgerGuardCritical, exp_alerts: []}
      - eval_time: 12m
        alertname: ThermoledgerGuardCritical
        exp_alerts:
          - exp_labels: {instance: g, state: critical, severity: critical}
            exp_annotations: {summary: 'The guard at g reads a critical temperature'}
      - {eval_time: 13m, alertname: ThermoledgerGuardBlind, exp_alerts: []}
      - eval_time: 15m
        alertname: ThermoledgerGuardBlind
        exp_alerts:
          - exp_labels: {instance: g, state: blind, severity: critical}
            exp_annotations: {summary: 'The guard at g has no fresh readings'}
          - exp_labels: {instance: hung, severity: critical}
            exp_annotations: {summary: 'The guard at hung has no fresh readings'}

  - name: the store fails, and then the server
    interval: 1m
    input_series:
      - series: 'thermoledger_store_up{instance="s"}'
        values: 1 0x9 stale
      - series: 'thermoledger_dropped_readings_total{instance="s"}'
        values: 0x7 50x2 stale
      - series: 'up{job="thermoledger",instance="s"}'
        values: 1x10 0x10
      - series: 'up{job="other",instance="o"}'
        values: 0x20
    alert_rule_test:
      - {eval_time: 5m, alertname: ThermoledgerStoreDown, exp_alerts: []}
      - eval_time: 6m
        alertname: ThermoledgerStoreDown
        exp_alerts:
          - exp_labels: {instance: s, severity: warning}
            exp_annotations: {summary: 's cannot write the ledger'}
      - {eval_time: 7m, alertname: ThermoledgerReadingsLost, exp_alerts: []}
      - eval_time: 9m
        alertname: ThermoledgerReadingsLost
        exp_alerts:
          - exp_labels: {instance: s, severity: critical}
            exp_annotations: {summary: 's is losing readings'}
      - {eval_time: 10m, alertname: ThermoledgerAbsent, exp_alerts: []}
      - eval_time: 17m
        alertname: ThermoledgerAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 'No thermoledger server is being scraped, so its other alerts cannot fire'}
      - {eval_time: 10m, alertname: ThermoledgerTargetDown, exp_alerts: []}
      - eval_time: 17m
        alertname: ThermoledgerTargetDown
        exp_alerts:
          - exp_labels: {job: thermoledger, instance: s, severity: warning}
            exp_annotations: {summary: 'thermoledger at s does not answer'}

  - name: a source stays down while its state changes
    interval: 1m
    input_series:
      - series: 'thermoledger_source_up{source="x",state="hung"}'
        values: 0x5 stale
      - series: 'thermoledger_source_up{source="x",state="lost"}'
        values: _x6 0x10
      - series: 'thermoledger_source_up{source="y",state="ok"}'
        values: 1x16
    alert_rule_test:
      - {eval_time: 9m, alertname: ThermoledgerSourceDown, exp_alerts: []}
      - eval_time: 10m
        alertname: ThermoledgerSourceDown
        exp_alerts:
          - exp_labels: {source: x, severity: warning}
            exp_annotations: {summary: 'x cannot be read'}

  - name: cluster work fails or is capped
    interval: 1m
    input_series:
      - series: 'thermoledger_task_failing{instance="s",task="slurm_drain"}'
        values: 1x30
      - series: 'thermoledger_cluster_nodes{mark="slurm_drain",state="held_back"}'
        values: 2x30
      - series: 'thermoledger_cluster_nodes{mark="slurm_weight",state="held_back"}'
        values: 0x30
      - series: 'thermoledger_cluster_nodes{mark="slurm_weight",state="marked"}'
        values: 5x30
    alert_rule_test:
      - {eval_time: 9m, alertname: ThermoledgerTaskFailing, exp_alerts: []}
      - eval_time: 10m
        alertname: ThermoledgerTaskFailing
        exp_alerts:
          - exp_labels: {instance: s, task: slurm_drain, severity: warning}
            exp_annotations: {summary: 's keeps failing at: slurm_drain'}
      - {eval_time: 29m, alertname: ThermoledgerCapReached, exp_alerts: []}
      - eval_time: 30m
        alertname: ThermoledgerCapReached
        exp_alerts:
          - exp_labels: {mark: slurm_drain, severity: info}
            exp_annotations: {summary: 'The cap keeps slurm_drain off 2 node(s) that call for it'}

  - name: a backend is down only if no router reaches it
    interval: 1m
    input_series:
      - series: 'thermoledger_route_backend_up{backend="b",instance="r1"}'
        values: 0x20
      - series: 'thermoledger_route_backend_up{backend="b",instance="r2"}'
        values: 1x9 0x10
    alert_rule_test:
      - {eval_time: 9m, alertname: ThermoledgerBackendDown, exp_alerts: []}
      - eval_time: 15m
        alertname: ThermoledgerBackendDown
        exp_alerts:
          - exp_labels: {backend: b, severity: warning}
            exp_annotations: {summary: 'b is out of rotation on every router'}
