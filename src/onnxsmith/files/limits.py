"""The sizes past which a model is refused. They are far above those of real models."""

#: Subgraphs and function calls inside one another.
MAX_NESTING = 24
#: Axes of one tensor.
MAX_RANK = 32
#: Nodes of a model, with each call of a function counted as its body.
MAX_NODES = 1_000_000
#: What protobuf can hold in one message.
MAX_PROTO_BYTES = 2**31 - 1
