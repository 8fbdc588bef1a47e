"""Questions about a trace that several passes ask. An analysis changes nothing."""
