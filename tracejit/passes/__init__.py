"""From a trace to kernels, and from each kernel's nodes to loop nests."""
