# Example Prometheus rules, for boxes that are scraped and for boxes that push. They expect the job to be named trueup,
# so scrape a Pushgateway with `honor_labels: true`.
groups:
  - name: trueup
    rules:
      - alert: TrueupDown
        expr: up{job="trueup"} == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "trueup on {{ $labels.instance }} does not answer; run `systemctl status trueup`"
      # A Pushgateway keeps a box's last report for ever, so nothing else shows that the box has gone.
      - alert: TrueupSilent
        expr: >-
          time() - push_time_seconds{job="trueup"}
          > 2 * (trueup_report_interval_seconds or 0 * push_time_seconds{job="trueup"} + 900)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has not reported for {{ $value | humanizeDuration }}"
      - alert: TrueupNotRunning
        expr: trueup_running == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "What is in force on {{ $labels.instance }} does not work; run `trueup fleet` or `trueup status`"
      # A box that only waits for its window is as it should be.
      - alert: TrueupNotConverged
        expr: >-
          (trueup_converged == 0 and trueup_leader == 1 and trueup_paused == 0)
          unless (
            trueup_stacks_awaiting_window > 0 and trueup_blocking_notices == 0
            unless ignoring (state) trueup_stacks{state=~"failed|rolledBack"} > 0
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} differs from its files; run `trueup status`"
      - alert: TrueupUnhealthy
        expr: trueup_objects_unhealthy > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} objects on {{ $labels.instance }} are not ready; run `trueup status`"
      - alert: TrueupDeletionsHeld
        expr: trueup_deletions_held > 0
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} deletions on {{ $labels.instance }} wait for approval; run `trueup prune`"
      - alert: TrueupSourceFailing
        expr: trueup_source_failing == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot take source {{ $labels.source }}; `trueup status` says why"
      - alert: TrueupBackupOld
        expr: time() - trueup_backup_last_success_timestamp_seconds > 2 * trueup_backup_interval_seconds
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no recent backup; `trueup status` says why"
      - alert: TrueupRepeatedDrift
        expr: increase(trueup_changes_total{action="repaired"}[1h]) > 10
        labels: {severity: warning}
        annotations:
          summary: "Something keeps changing objects on {{ $labels.instance }}; `trueup status` names it"
      - alert: TrueupServiceRestarting
        expr: increase(trueup_service_restarts_total[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.instance }} keeps restarting; run `trueup status`"
      - alert: TrueupDiskFilling
        expr: trueup_disk_free_bytes / trueup_disk_size_bytes < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of the disk of {{ $labels.instance }} is free"
