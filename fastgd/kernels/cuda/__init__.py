"""CUDA kernels. They use shared memory, not warp shuffles, so the simulator can run them."""
