"""The IR: buffers, accesses, permutes and kernels as immutable values.

Every front end builds a `spec.Spec` of `subjects` and `kernel` launches, and passes it to
`validate.validate`. Each field declares the key that states it in a spec; see `keys`.
"""
