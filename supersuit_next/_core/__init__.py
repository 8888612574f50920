"""What runs beside the envs, on every backend: layout, buffers, the stepper and the shard."""
