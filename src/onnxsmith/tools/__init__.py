"""The user's verbs.

The modules here make and call a model that is ready to run: `compile`, `load` and the session.
Pickles name them, so they cannot move. The other verbs are in the packages beside them.
"""
