# Every console gives the same figures for the pipeline, so each rule first takes their `max`.
# What to do about each is in the runbook, in docs/operations.md.
groups:
  - name: gridwarden-serving
    rules:
      - alert: GridwardenUnobserved
        expr: absent(gridwarden_kafka_up)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No console is being scraped, so no other rule can fire.

      - alert: GridwardenKafkaAway
        expr: max by (job) (gridwarden_kafka_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Kafka answers no console. Workers will resume by themselves.

      - alert: GridwardenRedisAway
        expr: max by (job) (gridwarden_redis_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Redis answers no console. Workers will resume by themselves.

      - alert: GridwardenNoWorker
        expr: max by (job) (gridwarden_workers) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No worker runs, so no event is being judged.

      - alert: GridwardenShardUnserved
        expr: |
          count by (job, processor) (max by (job, processor, shard) (gridwarden_shard_served) == 0)
          and on (job) gridwarden_workers > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker serves {{ $value }} of the shards of {{ $labels.processor }}."

      - alert: GridwardenFeedSilent
        expr: min by (job) (gridwarden_stream_silent_seconds{stream="readings"}) > 1800
        labels: {severity: critical}
        annotations:
          summary: No reading has been read for over half an hour.

  - name: gridwarden-keeping-up
    rules:
      - alert: GridwardenLagging
        expr: max by (job, processor) (gridwarden_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.processor }} is {{ $value | humanizeDuration }} behind."

      - alert: GridwardenDispatchSlow
        expr: |
          histogram_quantile(0.9, max by (job, le) (
            rate(gridwarden_latency_seconds_bucket{processor="dispatch"}[5m])
          )) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of switching commands wait more than a second for an answer.

      # A shard that reads nothing has nothing to save.
      - alert: GridwardenSnapshotOld
        expr: |
          max by (job, processor) (
            gridwarden_snapshot_age_seconds > 3 * 3600
            and on (job, processor, shard) rate(gridwarden_events_total[15m]) > 0
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.processor }} reads events but saves no state. Is Redis full?"

  - name: gridwarden-data
    rules:
      - alert: GridwardenRejectingEvents
        expr: |
          sum by (job, processor) (
            max by (job, processor, shard, reason) (rate(gridwarden_dead_letters_total[30m]))
          ) > 0.01 * sum by (job, processor) (
            max by (job, processor, shard, stream) (rate(gridwarden_events_total[30m]))
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.processor }} dead-letters over 1% of its events."

      # A reason's series begins at its first letter, which `increase` alone would miss.
      - alert: GridwardenPoisonousRecord
        expr: |
          max by (job, processor) (
            increase(gridwarden_dead_letters_total{reason="poisonous"}[1h]) > 0
            or (
              gridwarden_dead_letters_total{reason="poisonous"}
              unless on (job, processor, shard)
              last_over_time(gridwarden_dead_letters_total{reason="poisonous"}[1d] offset 1h)
            )
          )
        labels: {severity: warning}
        annotations:
          summary: "A record made {{ $labels.processor }} fail. The worker's log has the traceback."

      - alert: GridwardenModelDrifted
        expr: time() - max by (job, model) (gridwarden_model_drift_timestamp_seconds) < 3600
        labels: {severity: info}
        annotations:
          summary: "The rate of errors of the {{ $labels.model }} model has changed."

      - alert: GridwardenCandidateWaiting
        expr: max by (job, model) (gridwarden_model_candidates_ready) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "A better {{ $labels.model }} model waits for approval."
