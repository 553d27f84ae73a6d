"""The kernels of TVM's paged KV cache, whose tables no analysis of ranges can make up."""
