version: 1
reference: tensorflow_108244.py:reference
candidate: tensorflow_108244.py:right
inputs:
  x: {shape: [pixels, channels], normal: {}}
jitter: {pixels: 0.25, channels: 0.25}
cases:
  small: {sizes: {pixels: 16, channels: 32}}
