# Says when a machine's CPU stays above a limit for a whole minute. The metrics are made up here;
# for real ones, put `kafka.read` or `file.read` with `follow: true` in the place of `generate`.
name: alert
components:
  metrics:
    use: generate
    count: 180
    fields:
      ts: timestamp(n / 3 * 10)
      host: "'web-' + string(n % 3)"
      cpu: "host == 'web-2' && n >= 50 && n < 95 ? 91 + n % 6 : 20 + n * 37 % 80"
    time: {field: ts, max_delay: 10s}
  minutes:
    use: aggregate
    from: metrics
    by: [host]
    window: {tumbling: 1m}
    values: {least: min(cpu)}
  hot:
    use: filter
    from: minutes
    where: least > ${LIMIT:-90}
  alerts:
    use: map
    from: hot
    set:
      line: >
        host + ' has been at ' + string(least) + '% CPU or more from ' +
        window_start.formatTime('%H:%M') + ' to ' + window_end.formatTime('%H:%M')
  out:
    use: stdout
    from: alerts
    format: text
