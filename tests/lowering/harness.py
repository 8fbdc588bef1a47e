"""Reading a function's schedule, while it is compared with plain Python."""

from kernels.harness import compare, lowered

from tracejit.lowering.loop_tree import Level, Nest, Region, walk_tree


def checked(function, *args, rtol=0.0):
    """The function's kernel, lowered for 32-byte vectors. Its results must be NumPy's."""
    compare(function, args, rtol=rtol)
    return lowered(function, *args, vector_bytes=32)


def nests(kernel):
    return [item for item in walk_tree(kernel.schedule.tree) if isinstance(item, Nest)]


def on_levels(kernel, transform):
    """The depth and the argument of each such entry for a level of a nest."""
    found = (x for x in kernel.schedule if x.transform is transform and isinstance(x.loop, Level))
    return [(entry.loop.depth, entry.argument) for entry in found]


def on_user_loops(kernel, transform):
    """The depth and the argument of each such entry for a loop of the user's."""
    found = (x for x in kernel.schedule if x.transform is transform and isinstance(x.loop, Region))
    return [(entry.loop.depth, entry.argument) for entry in found]
