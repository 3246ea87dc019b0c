# Run with `promtool test rules alerts_test.yml`. Each check lists every alert that is firing.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  # A reconcile that hangs, and one that is slow once.
  - interval: 1m
    input_series:
      - {series: 'steadyloop_stuck_keys{controller="hung"}', values: 0 1x20}
      - {series: 'steadyloop_stuck_keys{controller="slow"}', values: 0 1x3 0x16}
    promql_expr_test:
      - expr: &firing count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="SteadyloopKeysStuck", controller="hung"}', value: 1}

  # One key that fails for good, and keys that each fail briefly.
  - interval: 1m
    input_series:
      - {series: 'steadyloop_longest_failing_seconds{controller="broken"}', values: 0+60x20 0}
      - {series: 'steadyloop_longest_failing_seconds{controller="busy"}', values: 5x21}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="SteadyloopKeysFailing", controller="broken"}', value: 1}
      - {expr: *firing, eval_time: 21m, exp_samples: []}
    alert_rule_test:
      - alertname: SteadyloopKeysFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {controller: broken, severity: warning}
            exp_annotations:
              summary: broken has a key that keeps failing
              description: It has been failing for 20m 0s. The live page and the log have its error.

  # An outage, one bad object on a quiet controller, conflicts on a busy one, and no work at all.
  - interval: 1m
    input_series:
      - {series: 'controller_runtime_reconcile_total{controller="down", result="error"}', values: 0+90x30}
      - {series: 'controller_runtime_reconcile_total{controller="down", result="success"}', values: 0+10x30}
      - {series: 'steadyloop_failing_keys{controller="down"}', values: 40x20 0x9}
      - {series: 'controller_runtime_reconcile_total{controller="quiet", result="error"}', values: 0+1x30}
      - {series: 'controller_runtime_reconcile_total{controller="quiet", result="success"}', values: 0x30}
      - {series: 'steadyloop_failing_keys{controller="quiet"}', values: 1x30}
      - {series: 'controller_runtime_reconcile_total{controller="busy", result="error"}', values: 0+90x30}
      - {series: 'controller_runtime_reconcile_total{controller="busy", result="success"}', values: 0+900x30}
      - {series: 'steadyloop_failing_keys{controller="busy"}', values: 9x30}
      - {series: 'controller_runtime_reconcile_total{controller="idle", result="error"}', values: 0x30}
      - {series: 'controller_runtime_reconcile_total{controller="idle", result="success"}', values: 0x30}
      - {series: 'steadyloop_failing_keys{controller="idle"}', values: 0x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SteadyloopControllerFailing", controller="down"}', value: 1}
      - {expr: *firing, eval_time: 22m, exp_samples: []}

  # A queue that falls behind, one that keeps moving, and one that is paused.
  - interval: 1m
    input_series:
      - {series: 'steadyloop_longest_wait_seconds{controller="behind"}', values: 0+60x30 0x270}
      - {series: 'steadyloop_paused{controller="behind"}', values: 0x300}
      - {series: 'steadyloop_longest_wait_seconds{controller="moving"}', values: 200x300}
      - {series: 'steadyloop_paused{controller="moving"}', values: 0x300}
      - {series: 'steadyloop_longest_wait_seconds{controller="paused"}', values: 0+60x300}
      - {series: 'steadyloop_paused{controller="paused"}', values: 1x300}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="SteadyloopControllerBackedUp", controller="behind"}', value: 1}
      - {expr: *firing, eval_time: 239m, exp_samples: []}
      - expr: *firing
        eval_time: 240m
        exp_samples:
          - {labels: '{alertname="SteadyloopControllerLeftPaused", controller="paused"}', value: 1}

  # Durable backlogs at 100 keys a second: an hour of work, a minute of it, and a standby's view of the first.
  - interval: 1m
    input_series:
      - {series: 'workqueue_depth{controller="hour", name="hour"}', values: 360000x20}
      - {series: 'controller_runtime_reconcile_total{controller="hour", result="success"}', values: 0+6000x20}
      - {series: 'steadyloop_longest_wait_seconds{controller="hour"}', values: 25x20}
      - {series: 'steadyloop_paused{controller="hour"}', values: 0x20}
      - {series: 'workqueue_depth{controller="minute", name="minute"}', values: 6000x20}
      - {series: 'controller_runtime_reconcile_total{controller="minute", result="success"}', values: 0+6000x20}
      - {series: 'steadyloop_longest_wait_seconds{controller="minute"}', values: 25x20}
      - {series: 'steadyloop_paused{controller="minute"}', values: 0x20}
      - {series: 'workqueue_depth{controller="standby", name="standby"}', values: 360000x20}
      - {series: 'controller_runtime_reconcile_total{controller="standby", result="success"}', values: 0x20}
      - {series: 'steadyloop_longest_wait_seconds{controller="standby"}', values: 0x20}
      - {series: 'steadyloop_paused{controller="standby"}', values: 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="SteadyloopControllerBackedUp", controller="hour"}', value: 1}

  # Two replicas share a durable backlog of 200 seconds, which would take either of them 400.
  - interval: 1m
    input_series:
      - {series: 'workqueue_depth{controller="shared", name="shared", instance="a"}', values: 40000x20}
      - {series: 'controller_runtime_reconcile_total{controller="shared", result="success", instance="a"}', values: 0+6000x20}
      - {series: 'steadyloop_longest_wait_seconds{controller="shared", instance="a"}', values: 25x20}
      - {series: 'steadyloop_paused{controller="shared", instance="a"}', values: 0x20}
      - {series: 'workqueue_depth{controller="shared", name="shared", instance="b"}', values: 40000x20}
      - {series: 'controller_runtime_reconcile_total{controller="shared", result="success", instance="b"}', values: 0+6000x20}
      - {series: 'steadyloop_longest_wait_seconds{controller="shared", instance="b"}', values: 25x20}
      - {series: 'steadyloop_paused{controller="shared", instance="b"}', values: 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}

  # A source whose error comes and goes, one that hangs, and a short outage.
  - interval: 1m
    input_series:
      - {series: 'steadyloop_failing_sources{controller="flapping"}', values: 1x3 0 1x3 0 1x3}
      - {series: 'steadyloop_failing_sources{controller="recovered"}', values: 1x5 0x8}
      - {series: 'steadyloop_stuck_sources{controller="hung"}', values: 1x13}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="SteadyloopSourceFailing", controller="flapping"}', value: 1}
          - {labels: '{alertname="SteadyloopSourceFailing", controller="hung"}', value: 1}

  # The alert ends as soon after an outage of many sources as after that of one.
  - interval: 1m
    input_series:
      - {series: 'steadyloop_failing_sources{controller="many"}', values: 50x12 0x8}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="SteadyloopSourceFailing", controller="many"}', value: 1}
      - {expr: *firing, eval_time: 16m, exp_samples: []}

  # Lists at the slowest pace that an informer keeps, and 200 informers of one kind that start.
  - interval: 1m
    input_series:
      - {series: 'steadyloop_source_lists_total{source="pods"}', values: 1+4x30}
      - {series: 'steadyloop_source_lists_total{source="secrets"}', values: 0 200x29}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SteadyloopListStorm", source="pods"}', value: 1}

  # Both replicas lose the lock, while another program hands its own over.
  - interval: 1m
    input_series:
      - {series: 'steadyloop_shards_held{name="lock", job="lost", instance="a"}', values: 1 0x10}
      - {series: 'steadyloop_shards_held{name="lock", job="lost", instance="b"}', values: 0x11}
      - {series: 'steadyloop_shards_held{name="lock", job="moved", instance="a"}', values: 1 0x10}
      - {series: 'steadyloop_shards_held{name="lock", job="moved", instance="b"}', values: 0 0 1x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="SteadyloopNoLeader", job="lost", name="lock"}', value: 1}
