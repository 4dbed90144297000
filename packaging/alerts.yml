# Alert rules for Prometheus. Name this file under rule_files in prometheus.yml.
groups:
  - name: onequeue
    rules:
      - alert: OnequeueDown
        expr: absent(onequeue_ledger_writable)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus gets no metrics from Onequeue."
      - alert: OnequeueStandbySilent
        expr: onequeue_daemons{role="silent"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The daemon on {{ $labels.host }} is silent, so it cannot take over."
      - alert: OnequeueLedgerNotWritable
        expr: onequeue_ledger_writable == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Onequeue cannot write its ledger, so it refuses submits."
      - alert: OnequeueReconcilerStuck
        expr: time() - onequeue_task_last_pass_timestamp_seconds{task="reconciler"} > 900
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Onequeue has not followed its jobs for 15 minutes."
      - alert: OnequeueTaskFailing
        expr: onequeue_task_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The task {{ $labels.task }} keeps panicking."
      - alert: OnequeueClusterUnreachable
        expr: onequeue_cluster_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The cluster {{ $labels.cluster }} does not answer."
      - alert: OnequeueJobsLost
        expr: increase(onequeue_jobs_ended_total{state="lost"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Jobs on {{ $labels.cluster }} have ended with no record of how."
      - alert: OnequeueNodesFailing
        expr: increase(onequeue_jobs_ended_total{state="node_fail"}[1h]) >= 5
        labels: {severity: warning}
        annotations:
          summary: "Several jobs on {{ $labels.cluster }} have lost their nodes."
      - alert: OnequeueLongWaits
        expr: histogram_quantile(0.5, rate(onequeue_job_wait_seconds_bucket[6h])) > 86400
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Most jobs that start on {{ $labels.cluster }} have waited for more than a day."
      - alert: OnequeueBackupOld
        expr: time() - onequeue_last_backup_timestamp_seconds > 2 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The ledger has had no backup for two days."
      - alert: OnequeueNotificationsFailing
        expr: onequeue_undelivered_notifications > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.receiver }} for notifications keeps failing."
