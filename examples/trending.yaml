# Words that are used at least three times in a minute, and over twice as often as in the minute before.
name: trending
components:
  posts:
    use: file.read
    path: ${INPUT:-posts.jsonl}
    time: {field: ts, max_delay: 10s}
  plain:
    use: map
    from: posts
    set: {text: text.lower()}
    keep: []
  words:
    use: split
    from: plain
    field: text
    into: word
  counts:
    use: aggregate
    from: words
    by: [word]
    window: {tumbling: 1m}
    values: {count: count()}
  earlier:
    use: map
    from: counts
    set: {window_start: window_end, before: count}
    keep: [word]
  both:
    use: join
    from: [counts, earlier]
    by: [word, window_start]
    within: 1m
    kind: left
  rising:
    use: filter
    from: both
    where: size(word) > 3 && count >= 3 && count > 2 * coalesce(before, 0)
  trends:
    use: map
    from: rising
    set: {minute: window_start}
    keep: [word, count, before]
  out:
    use: stdout
    from: trends
