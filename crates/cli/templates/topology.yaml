name: "NAME"
components:
  lines: {use: file.read, path: "${INPUT:-input.txt}"}
  words: {use: split, from: lines, field: line, into: word}
  counts: {use: aggregate, from: words, by: word, values: {count: count()}}
  out: {use: stdout, from: counts}
