"""The two stages that code what the codes miss.

The transform stage (``transform``) quantises it on its principal axes, which suits a target for the RMSE. The
correction stage (``prediction``) predicts and quantises each sample, which bounds every error.
"""
