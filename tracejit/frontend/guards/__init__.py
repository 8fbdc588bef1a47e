"""Reading what the call did not create, so that each answer joins a guard."""
