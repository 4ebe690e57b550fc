"""A sweep as CUDA C++. A vector is a warp, and each slice of each sequence has a block of one warp."""
