"""Index maps: functions from coordinates to coordinates, as `layout_transform` and concat use."""
