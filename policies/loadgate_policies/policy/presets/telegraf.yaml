# The default policy, from Telegraf's cpu and mem inputs.
apiVersion: loadgate.io/v1
kind: LoadPolicy
metrics:
  cpu:
    # Telegraf reports 0-100. The last line stops answering after 150 s of silence.
    query: |
      1 - avg_over_time(cpu_usage_idle{cpu="cpu-total",$selector}[5m]) / 100
      and time() - timestamp(cpu_usage_idle{cpu="cpu-total",$selector}) < 150
    resource: cpu
    threshold: 70%
    weight: 2.5
    period: 1m
    maxAge: 5m
    window: 5m
  memory:
    query: |
      mem_used_percent{$selector} / 100
      and time() - timestamp(mem_used_percent{$selector}) < 150
    resource: memory
    threshold: 85%
    period: 1m
    maxAge: 5m
    window: 2m
maxWait: 5m
