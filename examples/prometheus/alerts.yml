# Alerts for any program that serves steadyloop's /metrics. docs/metrics.md describes them.
# Each reads a steadyloop_ series, so none fires for a Go controller in the same Prometheus.
groups:
  - name: steadyloop
    rules:
      - alert: SteadyloopKeysStuck
        expr: steadyloop_stuck_keys > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.controller }} has reconciles that do not end"
          description: "Stuck keys: {{ $value }}. Each holds a worker. Look for a call with no time-out."

      # The age of one key's failure. A busy controller nearly always has some key that has just failed.
      - alert: SteadyloopKeysFailing
        expr: steadyloop_longest_failing_seconds > 15 * 60
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.controller }} has a key that keeps failing"
          description: "It has been failing for {{ $value | humanizeDuration }}. The live page and the log have its error."

      # The count of keys keeps one bad object from paging anyone.
      - alert: SteadyloopControllerFailing
        expr: sum without (result) (rate(controller_runtime_reconcile_total{result="error"}[30m])) / sum without (result) (rate(controller_runtime_reconcile_total[30m])) > 0.5 and steadyloop_failing_keys >= 5
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Most reconciles of {{ $labels.controller }} fail"
          description: "{{ $value | humanizePercentage }} of them failed in the last 30 minutes. Check what it depends on."

      # A wait, and not a depth: a deep queue that moves is healthy. A durable source holds only the head
      # of its backlog in memory, so the second term estimates the wait from the depth, which every
      # replica reports whole, and the rate of all replicas.
      - alert: SteadyloopControllerBackedUp
        expr: (steadyloop_longest_wait_seconds > 5 * 60 or sum without (name) (workqueue_depth) / on (cluster, namespace, job, controller) group_left() (sum by (cluster, namespace, job, controller) (rate(controller_runtime_reconcile_total[5m])) > 0) > 5 * 60 and steadyloop_longest_wait_seconds > 0) and steadyloop_paused == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.controller }} does not keep up with its queue"
          description: "Keys wait {{ $value | humanizeDuration }} for a worker. Look for stuck keys, slow reconciles or the client's rate limit."

      - alert: SteadyloopControllerLeftPaused
        expr: steadyloop_paused == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.controller }} has been paused for hours"
          description: "It reconciles nothing until it is resumed."

      # A source's error is cleared for a moment by each call that succeeds, so this takes the share of time.
      - alert: SteadyloopSourceFailing
        expr: avg_over_time((steadyloop_failing_sources > bool 0)[5m:30s]) > 0.5 or steadyloop_stuck_sources > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A source of {{ $labels.controller }} is failing or stuck"
          description: "The controller may miss changes. /readyz names the source."

      # The wait is longer than the window, so the lists of a start or of one outage's end pass.
      - alert: SteadyloopListStorm
        expr: rate(steadyloop_source_lists_total[5m]) * 60 > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} is listed again and again"
          description: '{{ $value | printf "%.1f" }} lists a minute. Its lists fail, its watches expire, or writes keep ending in doubt.'

      # Replicas of one election must agree on these labels. Add any that tell your installations apart.
      - alert: SteadyloopNoLeader
        expr: sum by (cluster, namespace, job, name) (steadyloop_shards_held) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica leads {{ $labels.name }}"
          description: "Nothing under this election is reconciled. Check that the replicas can reach the lock."
