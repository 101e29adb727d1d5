name: clicks
components:
  clicks:
    use: file.read
    path: ${INPUT:-clicks.jsonl}
    time: {field: ts, max_delay: 10s}
  per_page:
    use: aggregate
    from: clicks
    by: [page]
    window: {tumbling: 1m}
    values: {clicks: count(), revenue: sum(amount)}
  out:
    use: stdout
    from: per_page
