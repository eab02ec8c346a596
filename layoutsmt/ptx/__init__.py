"""The PTX front end: syntax, inlining, the control-flow graph and dataflow. It runs nothing."""
