"""Recording the operations that stay in Python, and what they can observe or change."""
