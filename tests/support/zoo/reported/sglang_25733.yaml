version: 1
reference: sglang_25733.py:reference
candidate: sglang_25733.py:right
inputs:
  scales: {shape: [rows, groups], uniform: {low: 0.001, high: 1}}
jitter: {rows: 0.25, groups: 0.25}
domain: {multiple_of: {groups: 4}}
cases:
  small: {sizes: {rows: 16, groups: 32}}
