# Example Prometheus rules. They expect the scrape job to be named trueup.
groups:
  - name: trueup
    rules:
      - alert: TrueupDown
        expr: up{job="trueup"} == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "trueup on {{ $labels.instance }} does not answer; run `systemctl status trueup`"
      - alert: TrueupNotConverged
        expr: trueup_converged == 0 and trueup_leader == 1 and trueup_paused == 0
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
