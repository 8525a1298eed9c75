version: 1
reference: timemachine_1214.py:reference
candidate: timemachine_1214.py:right
inputs:
  coordinates: {shape: [all_atoms, 3], normal: {}}
  atoms: {shape: [chosen], dtype: int32, randint: {high: all_atoms}}
jitter: {all_atoms: 0.25, chosen: 0.25}
cases:
  small: {sizes: {all_atoms: 256, chosen: 32}}
