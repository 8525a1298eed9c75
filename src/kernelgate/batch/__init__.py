"""Many evaluations, on the gpus of this machine or of a Ray cluster."""
