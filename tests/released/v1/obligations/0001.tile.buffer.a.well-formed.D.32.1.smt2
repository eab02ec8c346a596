; layoutsmt obligation of 'buffer.a well-formed (D = 32)' in 'tile.toml'
; decided from constants and bounds, so nothing is left for a solver
(set-logic QF_BV)
(assert false)
(check-sat)
