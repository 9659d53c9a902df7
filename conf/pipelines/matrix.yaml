# A tall matrix, updated ten times. The workers generate the operands, so it needs no data.
# For your own, write for example `A: a.npy`.
name: matrix

source:
  arrays:
    A: {shape: [20000, 500], seed: 1}
    B: {shape: [20000, 500], fill: 0}
    C: {shape: [500, 2], seed: 2, distribution: normal}
    D: {shape: [20000, 2], seed: 3, distribution: normal}

validate:
  checks:
    - {array: A, shape: [null, 500], min: 0, max: 1}
  output:
    checks:
      - {array: B, finite: true}

transform:
  - {op: matrix, assign: B, expr: "D @ C.T + A + B", iterations: 10}

export:
  path: ../../out/matrix
  format: npy
