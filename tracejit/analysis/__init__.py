"""Questions about a trace that the recorder, the passes, lowering and gradients share.

An analysis changes nothing, and describes the nodes as they were when it ran.
"""
