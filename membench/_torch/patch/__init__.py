"""`membench.patch`. A swap is a method that is set on one module, in front of its class's.

Nothing here imports transformers: its classes are known by name."""
