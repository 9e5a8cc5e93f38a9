"""From a model and its options to something that can be called.

targets         the table of targets, and what one that runs must do
cpu, reference  the targets that run
preparing       the way in: a model, a target's name and keywords
source          the model as it was given, and its digest
tracing         from the source to a core graph
variant         the model under one set of choices
dispatch        which variant serves a call
feeds, dlpack   checks and converts a call's inputs
segments        cuts a graph where NumPy has to take over
notice          says that a build is taking long
builds          native builds, in the cache and in pickles
weight_packs    their weights
fingerprints    what a build depends on, beside the model
compiled_model  what `compile` and `load` return
loaded_library  an exported folder in the place of variants
"""
