"""The worker's side of the sandbox.

It runs under the user's interpreter, which may be Python 3.8 with only numpy and one runtime installed. So do the
drivers, and the few other modules of ours that these import. All of them import each other by relative path only.
"""
