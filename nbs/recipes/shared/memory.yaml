# For every method that keeps exemplars.
rules:
  - when: {scale: paper}
    source: every paper with a memory
    set: {replays: 1}
  - when: {data: digits}
    source: ours, since 2,000 exemplars would be all of the digits
    set: {memory: 200}
