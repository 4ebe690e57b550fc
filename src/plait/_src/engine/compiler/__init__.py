"""From a program to a schedule, for any back end. Private.

`pipeline` and then `scheduling` list the passes in order, and `options` has their switches.
"""
