"""Plain records of a run's results, and the formats that they are shown in.

`records` has `verify`'s, which the `as_*` modules and `ci` format, and `baseline` compares with an
earlier run's. `fixes` and `traces` have the records and output of `fix` and `trace`.
"""
