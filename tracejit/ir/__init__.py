"""The trace: values, nodes and regions, with a printer, a verifier and an evaluator."""
