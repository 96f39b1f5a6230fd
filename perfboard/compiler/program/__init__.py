"""Holds the callables that `compile` and torch.compile return, which choose, compile and run the code for each call.

A call's signature is the shapes, strides, types and alignments of its tensors, and the values of its other arguments. A
`Variant` is the code for one signature, or with symbolic sizes for many. A `Binding` is a variant set up for one
signature. Each program has a `VariantCache`, which finds the binding for a call.
"""
