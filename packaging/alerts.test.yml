# Run with: promtool test rules packaging/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: A site with brief or old faults raises no alert
    interval: 1m
    input_series:
      - {series: 'onequeue_ledger_writable', values: '1x120'}
      - {series: 'onequeue_task_last_pass_timestamp_seconds{task="reconciler"}', values: '0+60x120'}
      - {series: 'onequeue_task_up{task="poller"}', values: '1x100 0 1x19'}
      - {series: 'onequeue_cluster_up{cluster="a"}', values: '1x115 0x4'}
      - {series: 'onequeue_jobs_ended_total{cluster="a",state="lost"}', values: '3x120'}
      - {series: 'onequeue_jobs_ended_total{cluster="a",state="node_fail"}', values: '0x100 1x19'}
      - {series: 'onequeue_job_wait_seconds_bucket{cluster="a",le="86400.0"}', values: '0+9x120'}
      - {series: 'onequeue_job_wait_seconds_bucket{cluster="a",le="604800.0"}', values: '0+10x120'}
      - {series: 'onequeue_job_wait_seconds_bucket{cluster="a",le="+Inf"}', values: '0+10x120'}
      - {series: 'onequeue_last_backup_timestamp_seconds', values: '-86400x120'}
      - {series: 'onequeue_undelivered_notifications{receiver="webhook"}', values: '0x110 2x9'}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples: []
  - name: Each lasting fault raises its alert
    interval: 1m
    input_series:
      - {series: 'onequeue_ledger_writable', values: '0x120'}
      - {series: 'onequeue_task_last_pass_timestamp_seconds{task="reconciler"}', values: '0x120'}
      - {series: 'onequeue_task_up{task="poller"}', values: '0x120'}
      - {series: 'onequeue_cluster_up{cluster="a"}', values: '0x120'}
      - {series: 'onequeue_jobs_ended_total{cluster="a",state="lost"}', values: '0x100 1x19'}
      - {series: 'onequeue_jobs_ended_total{cluster="a",state="node_fail"}', values: '0x100 9x19'}
      - {series: 'onequeue_job_wait_seconds_bucket{cluster="a",le="86400.0"}', values: '0+1x120'}
      - {series: 'onequeue_job_wait_seconds_bucket{cluster="a",le="604800.0"}', values: '0+10x120'}
      - {series: 'onequeue_job_wait_seconds_bucket{cluster="a",le="+Inf"}', values: '0+10x120'}
      - {series: 'onequeue_daemons{host="b",role="silent"}', values: '1x120'}
      - {series: 'onequeue_last_backup_timestamp_seconds', values: '-172800x120'}
      - {series: 'onequeue_undelivered_notifications{receiver="webhook"}', values: '2x120'}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="OnequeueLedgerNotWritable"}', value: 1}
          - {labels: '{alertname="OnequeueReconcilerStuck"}', value: 1}
          - {labels: '{alertname="OnequeueTaskFailing"}', value: 1}
          - {labels: '{alertname="OnequeueClusterUnreachable"}', value: 1}
          - {labels: '{alertname="OnequeueJobsLost"}', value: 1}
          - {labels: '{alertname="OnequeueNodesFailing"}', value: 1}
          - {labels: '{alertname="OnequeueLongWaits"}', value: 1}
          - {labels: '{alertname="OnequeueStandbySilent"}', value: 1}
          - {labels: '{alertname="OnequeueBackupOld"}', value: 1}
          - {labels: '{alertname="OnequeueNotificationsFailing"}', value: 1}
  - name: A daemon that is gone raises an alert
    interval: 1m
    input_series: []
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="OnequeueDown"}', value: 1}
