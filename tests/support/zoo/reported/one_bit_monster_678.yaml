version: 1
reference: one_bit_monster_678.py:reference
candidate: one_bit_monster_678.py:right
inputs:
  weight: {shape: [m, k], normal: {}}
  x: {shape: [k], normal: {}}
jitter: {m: 0.25, k: 0.25}
cases:
  small: {sizes: {m: 64, k: 64}}
