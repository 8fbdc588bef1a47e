"""Questions about a trace that the recorder, the passes, lowering and gradients share.

An analysis changes nothing, and describes the nodes as they were when it ran.

- `alias`: which arrays may share memory. `dependence`: which accesses may meet, and when.
- `invariance`: which values vary in a loop. `fp_flags`: which flags a loop may raise too early.
- `costs`: how long nodes and loops take.
"""
