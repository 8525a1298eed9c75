version: 1
reference: traccc_1032.py:reference
candidate: traccc_1032.py:right
inputs:
  hits: {shape: [tracks, layers], normal: {}}
jitter: {tracks: 0.25, layers: 0.25}
cases:
  small: {sizes: {tracks: 100, layers: 12}}
