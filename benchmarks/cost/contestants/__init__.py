"""Each contestant is a function from a `Setup` to a run, which returns the answer.

A streamed run hands each piece of text to its caller, as a user interface would need.
"""
