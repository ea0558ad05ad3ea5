# promtool test rules deploy/prometheus/rules_test.yml
rule_files: [rules.yml]

tests:
  - name: the last console goes
    interval: 1m
    input_series:
      - series: 'gridwarden_kafka_up'
        values: 1x4 stale
    alert_rule_test:
      - {eval_time: 6m, alertname: GridwardenUnobserved, exp_alerts: []}
      - eval_time: 8m
        alertname: GridwardenUnobserved
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No console is being scraped, so no other rule can fire.

  - name: a server is away only when no console reaches it
    interval: 1m
    input_series:
      - series: 'gridwarden_kafka_up{instance="a"}'
        values: 0x10
      - series: 'gridwarden_kafka_up{instance="b"}'
        values: 1x4 0x5
      - series: 'gridwarden_redis_up'
        values: 1 0 1 1 1 0x5
    alert_rule_test:
      - {eval_time: 4m, alertname: GridwardenKafkaAway, exp_alerts: []}
      - eval_time: 7m
        alertname: GridwardenKafkaAway
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Kafka answers no console. Workers will resume by themselves.
      - {eval_time: 2m, alertname: GridwardenRedisAway, exp_alerts: []}
      - eval_time: 7m
        alertname: GridwardenRedisAway
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Redis answers no console. Workers will resume by themselves.

  - name: unserved shards count once, and give way to the lack of any worker
    interval: 1m
    input_series:
      - series: 'gridwarden_workers'
        values: 1x5 0x5
      - series: 'gridwarden_shard_served{processor="meters", shard="0", instance="a"}'
        values: 0x10
      - series: 'gridwarden_shard_served{processor="meters", shard="0", instance="b"}'
        values: 0x10
      - series: 'gridwarden_shard_served{processor="meters", shard="1"}'
        values: 1x5 0x5
    alert_rule_test:
      - {eval_time: 1m, alertname: GridwardenShardUnserved, exp_alerts: []}
      - eval_time: 4m
        alertname: GridwardenShardUnserved
        exp_alerts:
          - exp_labels: {severity: critical, processor: meters}
            exp_annotations:
              summary: No worker serves 1 of the shards of meters.
      - {eval_time: 4m, alertname: GridwardenNoWorker, exp_alerts: []}
      - {eval_time: 9m, alertname: GridwardenShardUnserved, exp_alerts: []}
      - eval_time: 9m
        alertname: GridwardenNoWorker
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No worker runs, so no event is being judged.

  - name: only readings are expected all the time
    interval: 1m
    input_series:
      - series: 'gridwarden_stream_silent_seconds{stream="readings"}'
        values: 0+60x40
      - series: 'gridwarden_stream_silent_seconds{stream="faults"}'
        values: 9000+60x40
    alert_rule_test:
      - {eval_time: 29m, alertname: GridwardenFeedSilent, exp_alerts: []}
      - eval_time: 32m
        alertname: GridwardenFeedSilent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No reading has been read for over half an hour.

  - name: lag must last
    interval: 1m
    input_series:
      - series: 'gridwarden_lag_seconds{processor="meters", shard="0"}'
        values: 0 300 300 0 120x10
    alert_rule_test:
      - {eval_time: 2m, alertname: GridwardenLagging, exp_alerts: []}
      - eval_time: 10m
        alertname: GridwardenLagging
        exp_alerts:
          - exp_labels: {severity: warning, processor: meters}
            exp_annotations:
              summary: meters is 2m 0s behind.

  - name: commands become slow
    interval: 1m
    input_series:
      - series: 'gridwarden_latency_seconds_bucket{processor="dispatch", le="1.0"}'
        values: 0+10x20 200x20
      - series: 'gridwarden_latency_seconds_bucket{processor="dispatch", le="5.0"}'
        values: 0+10x41
      - series: 'gridwarden_latency_seconds_bucket{processor="dispatch", le="+Inf"}'
        values: 0+10x41
    alert_rule_test:
      - {eval_time: 20m, alertname: GridwardenDispatchSlow, exp_alerts: []}
      - eval_time: 40m
        alertname: GridwardenDispatchSlow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over a tenth of switching commands wait more than a second for an answer.

  - name: an idle shard's old snapshot is no fault
    interval: 1m
    input_series:
      - series: 'gridwarden_snapshot_age_seconds{processor="meters", shard="0"}'
        values: 20000+60x30
      - series: 'gridwarden_events_total{processor="meters", shard="0"}'
        values: 0+100x30
      - series: 'gridwarden_snapshot_age_seconds{processor="equipment", shard="0"}'
        values: 20000+60x30
      - series: 'gridwarden_events_total{processor="equipment", shard="0"}'
        values: 7x30
    alert_rule_test:
      - eval_time: 20m
        alertname: GridwardenSnapshotOld
        exp_alerts:
          - exp_labels: {severity: warning, processor: meters}
            exp_annotations:
              summary: meters reads events but saves no state. Is Redis full?

  - name: rejections are judged by their share
    interval: 1m
    input_series:
      - series: 'gridwarden_events_total{processor="meters", shard="0"}'
        values: 0+1000x30
      - series: 'gridwarden_dead_letters_total{processor="meters", shard="0", reason="late"}'
        values: 0+5x30
      - series: 'gridwarden_events_total{processor="regions", shard="0"}'
        values: 0+100x30
      - series: 'gridwarden_dead_letters_total{processor="regions", shard="0", reason="late"}'
        values: 0+5x30
    alert_rule_test:
      - eval_time: 20m
        alertname: GridwardenRejectingEvents
        exp_alerts:
          - exp_labels: {severity: warning, processor: regions}
            exp_annotations:
              summary: regions dead-letters over 1% of its events.

  - name: the first poisonous record is told, and a later one
    interval: 1m
    input_series:
      - series: 'gridwarden_dead_letters_total{processor="meters", shard="0", reason="poisonous"}'
        values: _x5 1x75 2x10
    alert_rule_test:
      - {eval_time: 4m, alertname: GridwardenPoisonousRecord, exp_alerts: []}
      - eval_time: 6m
        alertname: GridwardenPoisonousRecord
        exp_alerts:
          - exp_labels: {severity: warning, processor: meters}
            exp_annotations:
              summary: A record made meters fail. The worker's log has the traceback.
      - {eval_time: 75m, alertname: GridwardenPoisonousRecord, exp_alerts: []}
      - eval_time: 85m
        alertname: GridwardenPoisonousRecord
        exp_alerts:
          - exp_labels: {severity: warning, processor: meters}
            exp_annotations:
              summary: A record made meters fail. The worker's log has the traceback.

  - name: drift is news for an hour, and a candidate after one
    interval: 1m
    input_series:
      - series: 'gridwarden_model_drift_timestamp_seconds{model="cause"}'
        values: 0x70
      - series: 'gridwarden_model_candidates_ready{model="cause"}'
        values: 1x70
    alert_rule_test:
      - eval_time: 30m
        alertname: GridwardenModelDrifted
        exp_alerts:
          - exp_labels: {severity: info, model: cause}
            exp_annotations:
              summary: The rate of errors of the cause model has changed.
      - {eval_time: 65m, alertname: GridwardenModelDrifted, exp_alerts: []}
      - {eval_time: 30m, alertname: GridwardenCandidateWaiting, exp_alerts: []}
      - eval_time: 65m
        alertname: GridwardenCandidateWaiting
        exp_alerts:
          - exp_labels: {severity: info, model: cause}
            exp_annotations:
              summary: A better cause model waits for approval.
