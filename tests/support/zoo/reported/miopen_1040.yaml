version: 1
reference: miopen_1040.py:reference
candidate: miopen_1040.py:right
inputs:
  x: {shape: [batch, height, width, channels], normal: {}}
  weight: {shape: [filters, 3, 3, channels], normal: {}}
jitter: {batch: 0.5, height: 0.25, width: 0.25, channels: 0.25}
domain: {smallest: {height: 3, width: 3}}
cases:
  small: {sizes: {batch: 2, height: 8, width: 8, channels: 16, filters: 8}}
