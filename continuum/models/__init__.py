"""Models: pressures in, backbone poses out. Importing any of them switches JAX to float64."""

import jax

jax.config.update("jax_enable_x64", True)
# Handing a call to another thread takes longer than most of these calls do. JAX reads this only
# before its first computation.
jax.config.update("jax_cpu_enable_async_dispatch", False)
