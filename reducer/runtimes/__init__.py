"""The worker side of the sandbox.

These modules run under the user's interpreter, which may be Python 3.8 with only numpy and one runtime
installed. They import nothing from the rest of `reducer`, and each other only by relative import.
"""
