"""The IR: buffers, accesses, permutes and kernels as immutable values.

Every front end builds a `spec.Spec` of `subjects` and `kernel` launches, and passes it to
`validate.validate`. `keys` lists how a spec file states them.
"""
