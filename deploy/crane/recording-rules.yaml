# The six series that a crane-scheduler policy names, on its 0-100 scale.
# Each long window reads the recorded 5-minute series, not every core's raw samples.
groups:
  - name: loadgate-crane
    rules:
      - record: cpu_usage_avg_5m
        expr: |
          100 * (1 - sum without (cpu, mode) (rate(node_cpu_seconds_total{mode="idle"}[5m]))
            / sum without (cpu, mode) (rate(node_cpu_seconds_total[5m])))
          and time() - max without (cpu, mode) (timestamp(node_cpu_seconds_total{mode="idle"})) < 150
      - record: mem_usage_avg_5m
        expr: |
          100 * (1 - avg_over_time(node_memory_MemAvailable_bytes[5m]) / avg_over_time(node_memory_MemTotal_bytes[5m]))
          and time() - timestamp(node_memory_MemAvailable_bytes) < 150
      # "and" ends a maximum when its node's exporter falls silent.
      - record: cpu_usage_max_avg_1h
        expr: max_over_time(cpu_usage_avg_5m[1h]) and cpu_usage_avg_5m
      - record: mem_usage_max_avg_1h
        expr: max_over_time(mem_usage_avg_5m[1h]) and mem_usage_avg_5m
      - record: cpu_usage_max_avg_1d
        expr: max_over_time(cpu_usage_avg_5m[1d]) and cpu_usage_avg_5m
      - record: mem_usage_max_avg_1d
        expr: max_over_time(mem_usage_avg_5m[1d]) and mem_usage_avg_5m
