"""The IR: buffers, accesses, permutes and kernels as immutable values.

Every front end builds a `spec.Spec` of `subjects` and `kernel` launches, and checks them with the
functions of `validate`. `keys` and `options` say how a spec file states them, and `finding` is the
verdict on a claim.
"""
