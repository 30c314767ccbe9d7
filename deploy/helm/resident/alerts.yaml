# Prometheus alerting rules. They also work outside Kubernetes, for a scrape job called "resident".
groups:
  - name: resident
    rules:
      - alert: ResidentDown
        expr: up{job="resident"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Readers go on, but new ones fail."
      - alert: ResidentDatasetFailing
        expr: resident_dataset_pending{reason!="LOADING",lazy="false"}
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.dataset }} fails with {{ $labels.reason }}. Run `resident doctor`."
      - alert: ResidentDatasetSlow
        expr: resident_dataset_pending{reason="LOADING"}
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.dataset }} has been loading for half an hour. Check its storage."
      - alert: ResidentConfigRefused
        expr: resident_config_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The configuration has a mistake, and a restart would fail. Run `resident doctor`.
      - alert: ResidentOutOfMemory
        expr: increase(resident_request_errors_total{reason="OUT_OF_MEMORY"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A dataset did not fit. The log says what held the memory.
      - alert: ResidentInternalErrors
        expr: >-
          increase(resident_request_errors_total{reason=~"(DRIVER|STATE|SYSTEM)_FAILED"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Calls fail with {{ $labels.reason }}. See the log."
      - alert: ResidentReplicaDamaged
        expr: resident_damaged_replicas > 0
        labels: {severity: critical}
        annotations:
          summary: Readers hold a damaged replica. Restart those that `resident show` lists for it.
      - alert: ResidentPeerDown
        expr: resident_peers{state="down"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Other nodes do not answer, so this may serve old versions. Run `resident doctor`.
      - alert: ResidentKubernetesUnreachable
        expr: resident_kubernetes_connected == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The API server does not answer, so this may serve old versions. See the log.
      - alert: ResidentReloading
        expr: increase(resident_evictions_total{cause=~"idle|reclaimed"}[1h]) > 20
        labels: {severity: info}
        annotations:
          summary: Datasets keep being freed. If they are loaded again, pin them or make room.
