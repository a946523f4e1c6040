"""Whatever a released bp has stored is brought to today's format here, once, as it is loaded.

Each step is a function from one format's JSON to the next's. The steps are frozen: they import none of bp's types, and
write out every value that they add. The rest of bp knows only today's format.
"""
