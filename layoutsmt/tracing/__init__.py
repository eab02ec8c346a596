"""The parts of `trace`: arguments in; verdicts and specs out."""
