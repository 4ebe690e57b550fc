"""From a program to a schedule, for any back end. Private.

`pipeline` lists the passes in order, and `options` their switches.
"""
